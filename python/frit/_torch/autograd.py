"""A jitted function as one node of PyTorch's autograd."""

from typing import Any

import torch

from frit._core import Inputs
from frit._jit import Compiled
from frit._torch.lazy import materialized


class JittedFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, compiled: Compiled, sources: tuple[int, ...], inputs: Inputs, *leaves: Any
    ) -> tuple[Any, ...]:
        outputs, saved, ctx.kept = compiled.forward(sources, inputs)
        ctx.compiled, ctx.sources = compiled, sources
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in saved))
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in saved]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "PyTorch cannot differentiate a jitted function twice: nest frit.grad inside it"
            )
        compiled: Compiled = ctx.compiled
        saved = [b if a is None else a for a, b in zip(ctx.saved_tensors, ctx.others, strict=True)]
        found = compiled.backward(ctx.kept, saved, [materialized(dy) for dy in cotangents])
        by_leaf = dict(zip(ctx.sources, found, strict=True))
        return None, None, None, *map(by_leaf.get, range(len(compiled.names)))
