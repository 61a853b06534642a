"""Views, and the ops that only move elements."""

from collections.abc import Sequence
from typing import Any

from frit import _ops as ops
from frit._torch.lowering.table import Role, Type, aten, lowers, pullback
from frit._values import Size, Value, same, size_arithmetic
from frit._values.indexing import selected
from frit._values.lowering import (
    position,
    replaced,
    require_sizes,
    window,
    with_slice,
)


@lowers(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze, role=Role.VIEW)
@lowers(aten.alias, role=Role.VIEW)
def reshape(out: Type, x: Value, *sizes: Any) -> Value:
    return x.reshape(out.shape)


@lowers(aten.detach, role=Role.VIEW)
def detach(out: Type, x: Value) -> Value:
    return ops.stop_gradient(x)


@lowers(aten.expand, role=Role.VIEW)
def expand(out: Type, x: Value, sizes: Any, implicit: bool) -> Value:
    return ops.broadcast_to(x, out.shape)


@lowers(aten.permute, role=Role.VIEW)
def permute(out: Type, x: Value, axes: Sequence[int]) -> Value:
    return x.permute(axes)


@lowers(aten.t, aten.transpose.int, role=Role.VIEW)
def transpose(out: Type, x: Value, a: int = 0, b: int = -1) -> Value:
    return ops.transpose(x, a, b)


def sliced(x: Value, shape: Sequence[Size], axis: int, start: Any, end: Any, step: int) -> Value:
    """A slice whose shape PyTorch has worked out, which spares frit the clamping of its bounds."""
    if not isinstance(start, int | None):
        return ops.slice(x, axis, start, end, step)
    if start is None or same(shape[axis], 0):
        start = 0
    elif start < 0:
        start = size_arithmetic("max", x.shape[axis] + start, 0)
    elif not isinstance(shape[axis], int) and not same(shape[axis] + start, x.shape[axis]):
        start = size_arithmetic("min", x.shape[axis], start)
    return window(x, axis, start, shape[axis], step)


@lowers(aten.slice.Tensor, role=Role.VIEW)
def slice_of(out: Type, x: Value, axis: int, start: Any, end: Any, step: int) -> Value:
    return sliced(x, out.shape, axis, start, end, step)


@lowers(aten.select.int, role=Role.VIEW)
def select(out: Type, x: Value, axis: int, at: Size) -> Value:
    return selected(x, axis, position(x, axis, at))


@lowers(aten.split.Tensor, aten.split_with_sizes, aten.unsafe_split.Tensor, role=Role.VIEW)
def split(out: list[Type], x: Value, sizes: Any, axis: int) -> list[Value]:
    return ops.split(x, [piece.shape[axis] for piece in out], axis)


@lowers(aten.unbind.int, role=Role.VIEW)
def unbind(out: list[Type], x: Value, axis: int) -> list[Value]:
    return [selected(x, axis, at) for at in range(len(out))]


@lowers(aten.slice_backward)
def slice_backward(out: Type, dy: Value, sizes: Any, axis: int, *bounds: Any) -> Value:
    zeros = ops.full(out.shape, 0, out.dtype)
    return pullback(lambda x: sliced(x, dy.shape, axis, *bounds), zeros, dy)


@lowers(aten.select_backward)
def select_backward(out: Type, dy: Value, sizes: Any, axis: int, at: Size) -> Value:
    return select_scatter(out, ops.full(out.shape, 0, out.dtype), dy, axis, at)


@lowers(aten.slice_scatter)
def slice_scatter(
    out: Type, x: Value, part: Value, axis: int, start: Any, end: Any, step: int
) -> Value:
    return with_slice(x, part, axis, start, end, step)


@lowers(aten.select_scatter)
def select_scatter(out: Type, x: Value, part: Value, axis: int, at: Size) -> Value:
    return replaced(x, ops.unsqueeze(part, axis), axis, position(x, axis, at))


@lowers(aten.cat.default)
def cat(out: Type, parts: Sequence[Value], axis: int) -> Value:
    # PyTorch lets an empty vector join tensors of any rank.
    for x in (x for x in parts if x.ndim != len(out.shape)):
        require_sizes(x.shape, [0])
    return ops.concat([ops.cast(x, out.dtype) for x in parts if x.ndim == len(out.shape)], axis)


@lowers(aten.stack)
def stack(out: Type, parts: Sequence[Value], axis: int) -> Value:
    return ops.stack([ops.cast(x, out.dtype) for x in parts], axis)


@lowers(aten.flip)
def flip(out: Type, x: Value, axes: Sequence[int]) -> Value:
    return ops.flip(x, axes) if axes else x


@lowers(aten.roll)
def roll(out: Type, x: Value, shifts: Sequence[Size], axes: Sequence[int]) -> Value:
    return ops.roll(x, shifts, axes)


@lowers(aten.repeat)
def repeat(out: Type, x: Value, repeats: Sequence[Size]) -> Value:
    return ops.tile(x, repeats)


@lowers(aten.constant_pad_nd)
def constant_pad(out: Type, x: Value, widths: Sequence[Size], value: Any) -> Value:
    return ops.pad(x, widths, "constant", value)


@lowers(aten.tril)
def tril(out: Type, x: Value, diagonal: Size) -> Value:
    return ops.tril(x, diagonal)


@lowers(aten.triu)
def triu(out: Type, x: Value, diagonal: Size) -> Value:
    return ops.triu(x, diagonal)
