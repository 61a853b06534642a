"""Products that feed further products, written as plain PyTorch, with their gradients."""

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import frit
from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import TITLES, Section, figure, table, times
from bench.programs.either import LARGEST_DIFFERENCE, difference

Function = Callable[..., Tensor]


def offsets(q: Tensor) -> Tensor:
    at = torch.arange(q.shape[-2])
    return at.unsqueeze(1) - at


def attend(change: Callable[..., Tensor]) -> Function:
    def attention(q: Tensor, k: Tensor, v: Tensor, *more: Tensor) -> Tensor:
        return torch.softmax(change(q @ k.mT / 8, offsets(q), *more), -1) @ v

    return attention


def windowed(scores: Tensor, behind: Tensor) -> Tensor:
    return torch.where((behind >= 0) & (behind < 256), 20 * torch.tanh(scores / 20), -torch.inf)


def swiglu(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return (functional.silu(x @ gate.T / 16) * (x @ up.T)) @ down.T + x


def lora(x: Tensor, frozen: Tensor, down: Tensor, up: Tensor) -> Tensor:
    return x @ frozen.detach().T + 2 * (x @ down.T @ up.T)


@dataclass(frozen=True)
class Chain:
    function: Function
    shapes: list[tuple[int, ...]]
    fused: Function | None = None


SDPA = functional.scaled_dot_product_attention
CHAINS = {
    "short": Chain(attend(lambda s, _: s), [(16, 12, 100, 64)] * 3, SDPA),
    "causal": Chain(
        attend(lambda s, behind: s.masked_fill(behind < 0, -torch.inf)),
        [(1, 12, 2000, 64)] * 3,
        functools.partial(SDPA, is_causal=True),
    ),
    "capped_window": Chain(attend(windowed), [(1, 8, 2000, 64)] * 3),
    "learned_bias": Chain(
        attend(lambda s, behind, bias: s + bias[:, behind.clamp(-64, 63) + 64]),
        [*[(4, 8, 500, 64)] * 3, (8, 128)],
    ),
    "gated_mlp": Chain(swiglu, [(4, 500, 576), (1536, 576), (1536, 576), (576, 1536)]),
    "low_rank": Chain(lora, [(4, 500, 768), (768, 768), (8, 768), (768, 8)]),
}


def steps_of(chain: Chain, contestants: list[str]) -> dict[str, Callable[[], list[Tensor]]]:
    torch._dynamo.reset()
    inputs = [(torch.randn(shape) / 2).requires_grad_() for shape in chain.shapes]
    cotangent = torch.randn(chain.shapes[0])
    makers: dict[str, Callable[[], Any]] = {
        "compile": lambda: torch.compile(chain.function, backend="frit", dynamic=True),
        "eager": lambda: chain.function,
        "inductor": lambda: torch.compile(chain.function, dynamic=True),
    }
    functions = {name: makers[name]() for name in contestants} | {"fused": chain.fused}

    def step(function: Function) -> list[Tensor]:
        y = function(*inputs)
        found: Any = torch.autograd.grad(y, inputs, cotangent, allow_unused=True)
        return [y, *(x for x in found if x is not None)]

    return {name: functools.partial(step, f) for name, f in functions.items() if f is not None}


def peak_megabytes(length: int) -> float:
    def causal(q: Any, k: Any, v: Any) -> Any:
        at = frit.arange(q.shape[-2])
        scores = q @ frit.transpose(k, -1, -2) / 8
        return frit.softmax(frit.where(at[:, None] < at, -torch.inf, scores), -1) @ v

    jitted = frit.jit(causal)
    inputs = [torch.randn(1, 12, length, 64, requires_grad=True) for _ in range(3)]
    torch.autograd.grad(jitted(*inputs), inputs, inputs[0].detach())
    return jitted.stats.peak_bytes / 1e6


def run(options: Options) -> Section:
    section, rows, gains = Section(), [], []
    for name in options.workloads_among(CHAINS):
        steps = steps_of(CHAINS[name], ["compile", "eager", *options.among("inductor")])
        if not difference(steps["compile"](), steps["eager"]()) < LARGEST_DIFFERENCE:
            section.problems.append(f"{name} differs from eager")
        race = Race(steps)
        race.run(2 * options.seconds, options.rounds)
        ms = section.data[name] = race.ms()
        gains.append(min(time for who, time in ms.items() if who != "compile") / ms["compile"])
        row = {"Program": name, "Speed-up": times(gains[-1])}
        rows.append(row | {TITLES.get(who, "ATen's fused op"): figure(ms[who]) for who in ms})
    peaks = section.data["peak_mb"] = {length: peak_megabytes(length) for length in (2048, 8192)}
    section.blocks = [
        "Milliseconds for a step, with every size symbolic. The speed-up is over the fastest peer, "
        f"and its geometric mean is {times(statistics.geometric_mean(gains))}.",
        table(rows),
        "Beside its inputs, a step of causal attention with 12 heads holds "
        + " and ".join(f"{figure(mb)} MB at {length:,} tokens" for length, mb in peaks.items())
        + ".",
    ]
    return section
