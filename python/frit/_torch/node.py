"""A region with frit's own gradients, as one node of PyTorch's autograd."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from frit import _core
from frit._torch.cotangents import is_plain
from frit._torch.lazy import materialized

Pull = Callable[[list[Any]], list[Tensor]]


@dataclass
class Differentiated:
    step: _core.Step
    sources: Sequence[int]
    gradients: Sequence[int]
    """For each source, which of the step's gradients it gets."""
    reach: Sequence[int]
    """For each output, a bit for each source that its gradient flows to."""
    exposed: Sequence[int]
    """The outputs that the caller may change before the backward pass."""

    def record(self, done: Any, arguments: Sequence[Any]) -> Any:
        """Takes what the step's forward pass gave for these arguments."""
        sources = [arguments[at] for at in self.sources]
        return RegionFunction.apply(self, (*done, Anchor.apply(*sources)), *sources)


class Anchor(torch.autograd.Function):
    """A tensor that leads to all the sources, and keeps none of them alive."""

    @staticmethod
    def forward(ctx: Any, *sources: Tensor) -> Tensor:
        return torch.empty(0, device="cpu")


class RegionFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, region: Differentiated, done: Any, *sources: Tensor) -> tuple[Any, ...]:
        outputs, saved, ctx.call, ctx.anchor = done
        ctx.region, ctx.numbers = region, {}
        exposed = {id(outputs[at]) for at in region.exposed}
        for at, x in enumerate(saved):
            if not isinstance(x, Tensor):
                ctx.numbers[at], saved[at] = x, None
            elif id(x) in exposed or x.is_inference():
                saved[at] = x.clone()
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        if not all(region.reach):
            pairs = zip(outputs, region.reach, strict=True)
            ctx.mark_non_differentiable(*[y for y, reach in pairs if not reach])
        return tuple(outputs)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        region: Differentiated = ctx.region
        given = [dy if bits else None for dy, bits in zip(cotangents, region.reach, strict=True)]
        present = [dy is not None for dy in given]
        reached = functools.reduce(operator.or_, itertools.compress(region.reach, present), 0)
        if not reached:
            return (None,) * (2 + len(region.sources))
        saved = list(ctx.saved_tensors)
        for at, number in ctx.numbers.items():
            saved[at] = number

        def pull(plain: list[Any], is_last: bool = False) -> list[Tensor]:
            return region.step.backward(ctx.call, saved, list(map(materialized, plain)), is_last)

        found: Sequence[Tensor]
        if all(map(is_plain, given)):
            found = pull(given, not torch._C._autograd._get_current_graph_task_keep_graph())
        else:
            with torch.no_grad():
                found = pull_any(pull, given)
        if torch.is_grad_enabled() and not torch._C._are_functorch_transforms_active():
            found = Once.apply(found, ctx.anchor, *given)
        found = [found[at] for at in region.gradients]
        return None, None, *[dx if reached >> at & 1 else None for at, dx in enumerate(found)]


class Once(torch.autograd.Function):
    """Gradients that refuse to be differentiated, instead of passing for constants."""

    @staticmethod
    def forward(ctx: Any, gradients: Sequence[Tensor], *causes: Any) -> tuple[Tensor, ...]:
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        raise RuntimeError(
            "torch.compile does not support double backward: run this part in eager PyTorch"
        )


# The backward pass is a linear map, and as an op on one vector PyTorch can batch it, or hand it to
# a tensor subclass.
maps: dict[int, Callable[[Tensor], Tensor]] = {}


@torch.library.custom_op("frit::linear_map", mutates_args=())
def linear_map(x: Tensor, key: int) -> Tensor:
    return maps[key](x)


@linear_map.register_vmap
def one_at_a_time(info: Any, axes: Any, x: Tensor, key: int) -> tuple[Tensor, int]:
    return torch.stack([linear_map(row, key) for row in x.unbind(axes[0])]), 0


def joined(tensors: Sequence[Tensor]) -> Tensor:
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors))
    return torch.cat([x.reshape(-1).to(dtype) for x in tensors])


def parted(vector: Tensor, types: Sequence[tuple[torch.Size, torch.dtype]]) -> list[Tensor]:
    pieces = vector.split([shape.numel() for shape, _ in types])
    return [x.reshape(shape).to(dtype) for x, (shape, dtype) in zip(pieces, types, strict=True)]


def pull_any(pull: Pull, cotangents: list[Any]) -> list[Tensor]:
    """For cotangents that are sparse, batched or of a subclass."""
    given = [x if x.layout == torch.strided else x.to_dense() for x in cotangents if x is not None]
    types = [(x.shape, x.dtype) for x in given]
    found: list[tuple[torch.Size, torch.dtype]] = []

    def pull_vector(vector: Tensor) -> Tensor:
        rest = iter(parted(vector, types))
        gradients = pull([None if x is None else next(rest) for x in cotangents])
        found[:] = [(x.shape, x.dtype) for x in gradients]
        return joined(gradients)

    maps[key := id(pull_vector)] = pull_vector
    try:
        return parted(linear_map(joined(given), key), found)
    finally:
        del maps[key]
