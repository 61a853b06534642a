"""The ops that only move elements."""

import math
from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._values import Size, Value, same, size_arithmetic
from frit._values.indexing import selected, sliced
from frit._values.lowering import (
    Assignment,
    need,
    position,
    require_sizes,
    start_of_slice,
    window,
    with_slice,
)
from frit.paddle.lowering.sizes import Item, fixed, fixed_list, items_of, scalar, sizes_of
from frit.paddle.lowering.table import Role, lowers
from frit.paddle.program import Node

# A bound at least this far out stands for a missing one.
ENDLESS = 2**31 - 1


def is_number(size: Item, number: int) -> bool:
    return isinstance(size, int) and size == number


@lowers("reshape", role=Role.VIEW)
def reshape(out: Node, x: Value, shape: Any) -> Value:
    sizes = sizes_of(shape)
    if any(is_number(size, 0) for size in sizes):
        # Of an empty tensor, 0 is a size like any other.
        kept = [at for at, size in enumerate(sizes) if is_number(size, 0)]
        need(max(kept) < x.ndim, "its tensor is empty")
        require_sizes([size_arithmetic("min", math.prod(x.shape), 1)], [1])
        sizes = [x.shape[at] if at in kept else size for at, size in enumerate(sizes)]
    return x.reshape(sizes)


@lowers("squeeze", role=Role.VIEW)
def squeeze(out: Node, x: Value, axis: Any) -> Value:
    """An axis that is not 1 stays. The call checks that each is as it was in the first."""
    named = {at % max(x.ndim, 1) for at in fixed_list(axis)}
    example = out.arguments[0].example
    kept = []
    for at, size in enumerate(x.shape):
        if named and at not in named:
            kept.append(size)
        elif same(size, 1) or (
            example[at] == 1 if example else named and not isinstance(size, int)
        ):
            require_sizes([size], [1])
        else:
            distance = size_arithmetic("max", size - 1, 1 - size)
            require_sizes([size_arithmetic("min", distance, 1)], [1])
            kept.append(size)
    return x.reshape(kept)


@lowers("unsqueeze", role=Role.VIEW)
def unsqueeze(out: Node, x: Value, axis: Any) -> Value:
    # With several axes, each counts in the result of those before it.
    for at in fixed_list(axis):
        x = ops.unsqueeze(x, at)
    return x


@lowers("flatten", role=Role.VIEW)
def flatten(out: Node, x: Value, start: int, stop: int) -> Value:
    return ops.flatten(x, start, stop) if x.ndim else x.reshape(1)


@lowers("transpose")
def transpose(out: Node, x: Value, axes: list[int]) -> Value:
    return x.permute(axes)


def from_start(index: Value, size: Size) -> Value:
    """A negative index counts from the end. One that is out of range stays so."""
    index = ops.cast(index, DType.i64)
    return ops.where((index < 0) & (index >= -size), index + size, index)


def bound(x: Value, axis: int, at: Item) -> Size | None:
    """Of a slice with a positive step."""
    if isinstance(at, Value):
        return ops.to_size(ops.clamp(from_start(at, x.shape[axis]), 0, None))
    return None if isinstance(at, int) and at >= ENDLESS else at


def forward_slice(x: Value, axis: int, start: Item, end: Item, step: int = 1) -> Value:
    first = bound(x, axis, start)
    return ops.slice(x, axis, x.shape[axis] if first is None else first, bound(x, axis, end), step)


@lowers("slice")
def slice_of(
    out: Node, x: Value, axes: list[int], starts: Any, ends: Any, flags: Any, dropped: list[int]
) -> Value:
    for axis, start, end in zip(axes, items_of(starts), items_of(ends), strict=True):
        if axis not in dropped:
            x = forward_slice(x, axis, start, end)
        elif isinstance(start, Value):
            x = ops.index_select(x, axis, from_start(start, x.shape[axis]).reshape(1))
        else:
            x = window(x, axis, position(x, axis, start), 1)
    return ops.squeeze(x, dropped) if dropped else x


@lowers("strided_slice")
def strided_slice(
    out: Node, x: Value, axes: list[int], starts: Any, ends: Any, steps: Any
) -> Value:
    bounds = zip(axes, items_of(starts), items_of(ends), fixed_list(steps), strict=True)
    for axis, start, end, step in bounds:
        if step > 0:
            x = forward_slice(x, axis, start, end, step)
            continue
        first, last = fixed_list([start, end])
        part = slice(None if first >= ENDLESS else first, None if last <= -ENDLESS else last, step)
        x = sliced(x, axis, part)
    return x


@lowers("set_value_with_tensor")
def assign_part(out: Node, x: Value, value: Value, starts: Any, ends: Any, *rest: Any) -> Value:
    steps, axes, dropped, added = fixed_list(rest[0]), *rest[1:4]
    need(not added and min(steps, default=1) > 0, "its index has None or a negative step")
    layers, whole = [], x
    # One of many, or one to a caller's tensor, must not copy all that it leaves as it is.
    scatters = out.arguments[0].op.startswith(("input", "set_value"))
    for axis, start, end, step in zip(axes, items_of(starts), items_of(ends), steps, strict=True):
        if axis in dropped:
            is_data = isinstance(start, Value)
            at = from_start(start, x.shape[axis]) if isinstance(start, Value) else start
            first: Any = ops.to_size(at) if is_data else position(x, axis, sizes_of([at])[0])
            last, part = first + 1, window(x, axis, first, 1)
        else:
            first, last = bound(x, axis, start), bound(x, axis, end)
            first = x.shape[axis] if first is None else first
            part = ops.slice(x, axis, first, last, step)
        layers.append((x, axis, first, last, step))
        scatters |= isinstance(start, Value)
        x = part
    shape = [size for at, size in enumerate(x.shape) if at not in dropped]
    if (spare := value.ndim - len(shape)) > 0:
        value = ops.squeeze(value, list(range(spare)))
    x = ops.broadcast_to(ops.cast(value, x.dtype), shape).reshape(x.shape)
    if not scatters:
        for outer, *where in reversed(layers):
            x = with_slice(outer, x, *where)
        return x
    assignment = Assignment.of_all(x)
    for outer, axis, first, _, step in layers:
        first = start_of_slice(outer.shape[axis], first)
        assignment = assignment.through_slice(axis, first, x.shape[axis], step)
    return assignment.into(whole)


@lowers("set_value")
def assign_number(out: Node, x: Value, *rest: Any) -> Value:
    *index, _, numbers = rest
    need(len(numbers) == 1, "it assigns a table of constants")
    number = bool(numbers[0]) if x.dtype == DType.boolean else scalar(numbers[0], x.dtype)
    return assign_part(out, x, ops.full((), number, x.dtype), *index)


@lowers("concat")
def concat(out: Node, parts: list[Value], axis: Any) -> Value:
    return ops.concat(parts, fixed(axis))


@lowers("stack")
def stack(out: Node, parts: list[Value], axis: int) -> Value:
    return ops.stack(parts, axis)


@lowers("split")
def split(out: Node, x: Value, sections: Any, axis: Any) -> list[Value]:
    at, sizes = fixed(axis), sizes_of(sections)
    rest = x.shape[at] - sum(size for size in sizes if not is_number(size, -1))
    return ops.split(x, [rest if is_number(size, -1) else size for size in sizes], at)


@lowers("split_with_num")
def split_evenly(out: Node, x: Value, count: int, axis: Any) -> list[Value]:
    at = fixed(axis)
    return ops.split(x, [x.shape[at] // count] * count, at)


@lowers("unbind", "unstack")
def unbind(out: Node, x: Value, axis: int, count: int = 0) -> list[Value]:
    size = x.shape[axis]
    count = size if isinstance(size, int) else count
    need(count > 0, "the number of its results is not known")
    require_sizes([size], [count])
    return [selected(x, axis % x.ndim, at) for at in range(count)]


@lowers("expand")
def expand(out: Node, x: Value, shape: Any) -> Value:
    return ops.expand(x, sizes_of(shape))


@lowers("expand_as")
def expand_as(out: Node, x: Value, other: Value | None, shape: list[int]) -> Value:
    return ops.expand(x, shape) if other is None else ops.expand_as(x, other)


@lowers("tile")
def tile(out: Node, x: Value, repeats: Any) -> Value:
    return ops.tile(x, sizes_of(repeats))


@lowers("meshgrid")
def meshgrid(out: Node, vectors: list[Value]) -> list[Value]:
    vectors = [x.reshape(1) if x.ndim == 0 else x for x in vectors]
    shape = [x.shape[0] for x in vectors]
    lines = [x.reshape(x.shape[0], *[1] * (len(shape) - 1 - at)) for at, x in enumerate(vectors)]
    return [ops.broadcast_to(x, shape) for x in lines]


@lowers("flip")
def flip(out: Node, x: Value, axes: list[int]) -> Value:
    return ops.flip(x, axes) if axes else x


@lowers("roll")
def roll(out: Node, x: Value, shifts: Any, axes: list[int]) -> Value:
    # No size is negative, but a shift that comes from data may be.
    periods = [x.shape[axis] for axis in axes] or [math.prod(x.shape)]
    turns = [
        shift % size_arithmetic("max", period, 1) if isinstance(shift, Value) else shift
        for shift, period in zip(items_of(shifts), periods, strict=True)
    ]
    return ops.roll(x, [ops.to_size(n) if isinstance(n, Value) else n for n in turns], axes or None)


@lowers("pad")
def pad(out: Node, x: Value, widths: list[int], value: Any) -> Value:
    need(isinstance(value, int | float), "its value is computed")
    backward = [n for at in reversed(range(x.ndim)) for n in widths[2 * at : 2 * at + 2]]
    return ops.pad(x, backward, "constant", scalar(value, x.dtype))


@lowers("pad3d")
def pad_space(out: Node, x: Value, widths: Any, mode: str, value: float, layout: str) -> Value:
    need(mode == "constant", f"it pads by {mode}")
    channels = [0, 0] if layout == "NDHWC" else []
    return ops.pad(x, channels + sizes_of(widths), mode, scalar(value, x.dtype))


@lowers("tril", "triu")
def triangle(out: Node, x: Value, diagonal: int) -> Value:
    return (ops.tril if out.op.startswith("tril") else ops.triu)(x, diagonal)


@lowers("nearest_interp")
def repeat_pixels(out: Node, x: Value, *rest: Any) -> Value:
    *computed, layout, _, _, _, scales, _, align_corners, _ = rest
    # Paddle multiplies by a rounded reciprocal, which is exact only for these.
    is_plain = len(scales) == 2 and all(scale in (1, 2, 4, 8, 16, 32) for scale in scales)
    is_plain &= layout == "NCHW" and not align_corners and all(x is None for x in computed)
    need(is_plain, "it does not enlarge by a power of two")
    (n, c, h, w), (down, across) = x.shape, map(int, scales)
    repeated = ops.broadcast_to(x.reshape(n, c, h, 1, w, 1), (n, c, h, down, w, across))
    return repeated.reshape(n, c, h * down, w * across)
