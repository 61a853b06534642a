"""A call of a compiled program as one node of Paddle's autograd."""

import sys
from collections.abc import Sequence
from typing import Any

import paddle

from frit._core import Error
from frit._support.programs import Forward, Programs, Unused


class Call:
    """What the backward pass needs. It holds no output, since each of those holds it."""

    def __init__(self, programs: Programs, forward: Forward, reach: Sequence[int]) -> None:
        outputs, saved, self.kept = forward
        self.programs, self.reach = programs, reach
        own = set(map(id, outputs))
        self.saved = [x.detach() if id(x) in own else x for x in saved]
        self.versions = versions_of(self.saved)
        self.types = [(y.shape, y.dtype, y.place) for y in outputs] if programs.several else []

    def gradients(self, cotangents: Sequence[Any], count: int) -> list[Any]:
        if paddle.is_grad_enabled():
            raise Error(
                "Paddle cannot differentiate compiled code twice, as create_graph=True asks: run "
                "this part in dynamic mode, or nest frit.grad in a jitted function"
            )
        if versions_of(self.saved) != self.versions:
            raise Error(
                "a tensor that the backward pass needs has been changed in place since the forward "
                "pass: change a clone of it instead"
            )
        reached = 0
        for dy, sources in zip(cotangents, self.reach, strict=True):
            reached |= 0 if dy is None else sources
        if not reached:
            return [None] * count
        given = list(cotangents)
        for at, (shape, dtype, place) in enumerate(self.types):
            if given[at] is None and self.programs.floating[at]:
                # Nothing reads its elements.
                given[at] = Unused(paddle._C_ops.empty(shape, dtype, place))
        found = self.programs.backward(self.kept, self.saved, given)
        return [dx if reached >> at & 1 else None for at, dx in enumerate(found)]


def versions_of(saved: list[Any]) -> list[int]:
    return [getattr(x, "inplace_version", 0) for x in saved]


class Once:
    """A hook that stops a second backward pass, for which Paddle would use a freed `PyLayer`."""

    is_used = False

    def __call__(self, cotangent: Any) -> None:
        if self.is_used:
            raise Error(
                "Paddle can go backward through compiled code only once, even with "
                "retain_graph=True: add the losses and call backward once, or call the function "
                "again"
            )


class Anchor(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A tensor that leads to all sources, and passes nothing on."""

    @staticmethod
    def forward(ctx: Any, *sources: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.count = len(sources)
        return paddle._C_ops.empty([0], paddle.float32, sources[0].place)

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[None, ...]:
        return (None,) * int(ctx.count)


class Compiled(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A `PyLayer` may not give a gradient that `paddle.grad` did not ask for, and is not told which
    those are. But of a list Paddle looks only at the first tensor, so an `Anchor` leads it."""

    @staticmethod
    def forward(ctx: Any, given: dict[str, Any], sources: list[Any]) -> tuple[Any, ...]:
        ctx.call, ctx.once, ctx.count = given["call"], given["once"], len(sources)
        outputs = given.pop("outputs")
        ctx.set_materialize_grads(False)
        if constant := [y for y, reach in zip(outputs, ctx.call.reach, strict=True) if not reach]:
            ctx.mark_non_differentiable(*constant)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        has_anchor = ctx.count > 1
        found = ctx.call.gradients(cotangents, ctx.count - has_anchor)
        # `paddle.grad` runs a copy of the node, and leaves the original whole. It is our caller's
        # caller, since the engine between has no frames.
        ctx.once.is_used |= sys._getframe(2).f_code.co_name != "grad"
        return ([None] * has_anchor + found,)


def record(
    programs: Programs, forward: Forward, sources: list[Any], reach: Sequence[int] | None = None
) -> list[Any]:
    """The outputs of the forward call, whose gradients now go to the sources.

    For each output, `reach` has a bit for each source that it depends on; by default all of them.
    """
    if reach is None:
        reach = [(1 << len(sources)) - 1 if x else 0 for x in programs.floating]
    once = Once()
    given = {"call": Call(programs, forward, reach), "once": once, "outputs": forward[0]}
    done = Compiled.apply(given, [Anchor.apply(*sources), *sources] if sources[1:] else sources)
    outputs = list(done) if isinstance(done, tuple) else [done]
    for y, bits in zip(outputs, reach, strict=True):
        if bits:
            y._register_grad_hook(once)
    return outputs
