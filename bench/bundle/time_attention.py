"""Checks and times one attention block in bf16: frit's backend and its four rivals."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from bench.bundle.timing import prepared
from bench.bundle.turns import Contestant, Figures, compete, parse_options
from bench.programs.accuracy import DTYPES
from bench.programs.attention import ATTENTION, Function
from bench.programs.steps import Problem, compiled, converted

DEPTHS = (64, 128)
LENGTH, HEADS = 4096, 8


def flex(name: str, length: int, device: str) -> Function:
    block = ATTENTION[name]
    mask = None
    if (keeps := block.keeps) is not None:
        mask = create_block_mask(
            lambda b, h, i, j: keeps(i - j), None, None, length, length, device
        )

    def attention(q: Tensor, k: Tensor, v: Tensor, *more: Tensor) -> Any:
        def change(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return block.change(score, h, i - j, *more)

        return flex_attention(q, k, v, change, mask, scale=1 / 8)

    return compiled(attention, dynamic=False, fullgraph=True)


def flash(name: str) -> Function:
    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return ATTENTION[name].fused(q, k, v)

    return attention


def contestants_for(name: str, depth: int, device: str) -> dict[str, Contestant]:
    block, (dtype, tolerance) = ATTENTION[name], DTYPES["bf16"]
    length = 48 if device == "cpu" else LENGTH

    @functools.cache
    def problem() -> Problem:
        shapes = [(2, HEADS, length, depth)] * 3 + [(HEADS, 128)] * block.has_table
        inputs = [(torch.randn(shape, device=device) / 2).requires_grad_() for shape in shapes]
        return Problem(f"{name} {depth}", block, [converted(x, dtype) for x in inputs])

    def prepare(way: str, make: Callable[[], Function]) -> Callable[[], Figures]:
        return prepared(problem(), way, make(), device, tolerance)

    def whole(*inputs: Tensor) -> Tensor:
        return block(*inputs)

    makers: dict[str, Callable[[], Function]] = {
        "frit": lambda: compiled(whole, backend="frit", dynamic=True, fullgraph=True),
        "eager": lambda: block,
    }
    if block.is_fusable:
        makers["flash"] = lambda: flash(name)
    # FlexAttention has no backward pass on the CPU.
    if device != "cpu":
        makers["flex"] = lambda: flex(name, length, device)
    makers["inductor"] = lambda: compiled(whole, dynamic=False, fullgraph=True)
    return {way: functools.partial(prepare, way, make) for way, make in makers.items()}


def main() -> None:
    options = parse_options(__doc__, ATTENTION)
    by_depth = {depth: contestants_for(options.name, depth, options.device) for depth in DEPTHS}
    contestants = {
        f"{options.name} {depth} {way}": by_depth[depth][way]
        for way in by_depth[DEPTHS[0]]
        for depth in DEPTHS
    }
    compete(contestants, options, torch.cuda.empty_cache)


if __name__ == "__main__":
    main()
