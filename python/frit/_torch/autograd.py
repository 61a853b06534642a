"""A jitted function as one node of PyTorch's autograd."""

from typing import Any

import torch

from frit._support.programs import Forward, Programs, Unused
from frit._torch.lazy import materialized


class JittedFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, programs: Programs, sources: tuple[int, ...], done: Forward, *leaves: Any
    ) -> tuple[Any, ...]:
        outputs, saved, ctx.kept = done
        ctx.programs, ctx.sources = programs, sources
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in saved))
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in saved]
        if programs.several:
            ctx.set_materialize_grads(False)
            ctx.types = [(y.shape, y.dtype, y.device) for y in outputs]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "PyTorch cannot differentiate a jitted function twice: nest frit.grad inside it"
            )
        programs: Programs = ctx.programs
        saved = [b if a is None else a for a, b in zip(ctx.saved_tensors, ctx.others, strict=True)]
        given = [materialized(dy) for dy in cotangents]
        if programs.several:
            if all(dy is None for dy in given):
                return (None,) * len(ctx.needs_input_grad)
            for at, (shape, dtype, device) in enumerate(ctx.types):
                if given[at] is None and programs.floating[at]:
                    given[at] = Unused(torch.zeros(shape, dtype=dtype, device=device))
        found = programs.backward(ctx.kept, saved, given)
        by_leaf = dict(zip(ctx.sources, found, strict=True))
        needed = ctx.needs_input_grad[3:]
        return None, None, None, *(by_leaf.get(at) if x else None for at, x in enumerate(needed))
