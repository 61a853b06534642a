"""Programs that change tensors in place or write scattered places, under `torch.compile`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Section, figure, table, times
from bench.programs.either import LARGEST_DIFFERENCE, difference

Problem = tuple[Callable[..., Any], list[Any]]


def cache_write(cache: Tensor, at: Tensor, key: Tensor) -> Tensor:
    cache.index_copy_(2, at, key)
    return key * 2


def decode(keys: Tensor, values: Tensor, at: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    keys[:, :, at], values[:, :, at] = k, v
    seen = torch.arange(keys.shape[2]) <= at
    return functional.scaled_dot_product_attention(q, keys, values, seen[None])


def recurrence(x: Tensor) -> Tensor:
    out, h = torch.empty_like(x), torch.zeros_like(x[0])
    for t in range(48):
        out[t] = h = torch.tanh(h + x[t])
    return out


def optimizer(kind: Any, **settings: Any) -> Problem:
    weights = [torch.nn.Parameter(torch.randn(1024, 512)) for _ in range(6)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    made = kind(weights, foreach=True, **settings)
    made.step()

    def step(made: Any) -> Any:
        made.step()
        return made.param_groups[0]["params"][0]

    return step, [made]


def normals(count: int, *shape: int, dtype: torch.dtype = torch.float32) -> list[Tensor]:
    return [torch.randn(shape, dtype=dtype) for _ in range(count)]


AT = torch.tensor([7])
PROBLEMS: dict[str, Callable[[], Problem]] = {
    "a token into a 32 MB cache": lambda: (
        cache_write,
        [torch.zeros(2, 16, 4096, 64), AT, torch.randn(2, 16, 1, 64)],
    ),
    "two caches, and attention": lambda: (
        decode,
        [*normals(2, 2, 16, 2048, 64), AT, *normals(3, 2, 16, 1, 64)],
    ),
    "48 rows of a buffer": lambda: (recurrence, normals(1, 48, 64, 512)),
    "AdamW, `foreach`": lambda: optimizer(torch.optim.AdamW),
    "SGD with momentum, `foreach`": lambda: optimizer(torch.optim.SGD, momentum=0.9),
    "`scatter_add` into 1,000 bins": lambda: (
        lambda bins, index, x: bins.scatter_add(0, index, x),
        [torch.zeros(1000), torch.randint(1000, (2_000_000,)), torch.randn(2_000_000)],
    ),
    "concat of unlike rows": lambda: (
        lambda a, b: torch.cat([a * 2, b + 1], -1),
        [torch.randn(4096, 700), torch.randn(4096, 324)],
    ),
    "the same work, with no concat": lambda: (lambda a: a * 2, normals(1, 4096, 1024)),
    "f64 `sin`": lambda: (torch.sin, normals(1, 1 << 21, dtype=torch.float64)),
    "f64 `pow`": lambda: (lambda x, y: x.abs() ** y, normals(2, 1 << 21, dtype=torch.float64)),
}


def steps_of(name: str) -> dict[str, Callable[[], Any]]:
    steps: dict[str, Callable[[], Any]] = {}
    for contestant in "compile", "eager":
        torch.manual_seed(0)
        function, inputs = PROBLEMS[name]()
        if contestant == "compile":
            function = torch.compile(function, backend="frit", dynamic=True)
        steps[contestant] = functools.partial(function, *inputs)
    return steps


def run(options: Options) -> Section:
    section, rows = Section(), []
    for name in options.workloads_among(PROBLEMS):
        torch._dynamo.reset()
        steps = steps_of(name)
        if not difference([steps["compile"]()], [steps["eager"]()]) < LARGEST_DIFFERENCE:
            section.problems.append(f"{name} differs from eager")
        race = Race(steps)
        race.run(options.seconds, options.rounds)
        ms = section.data[name] = race.ms()
        row = {"Program": name, "frit": figure(ms["compile"]), "Eager": figure(ms["eager"])}
        rows.append(row | {"Speed-up": times(ms["eager"] / ms["compile"])})
    section.blocks = ["Milliseconds, under `torch.compile` with dynamic sizes.", table(rows)]
    return section
