"""NumPy's indexing, as ops."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from frit import _ops as ops
from frit._core import DType, Error
from frit._support.dtypes import FLOATING
from frit._values import (
    Dim,
    Size,
    Value,
    apply,
    as_value,
    same,
    size_arithmetic,
    strong,
    unwrap,
)
from frit._values.trace import active


def subscript(x: Value, index: Any) -> Value:
    items = [normalized(item) for item in (index if isinstance(index, tuple) else (index,))]
    covered = sum(axes_covered(item) for item in items)
    if covered > x.ndim:
        raise IndexError(f"{covered} indices are too many for {x!r}")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    # Beside an array, NumPy counts an integer as one, which decides where the new axes go.
    arrays = any(isinstance(item, Value) for item in items)

    indices: list[Value | None] = []
    axis = 0
    for item in items:
        if item is Ellipsis:
            indices += [None] * (x.ndim - axis - covered)
            axis = x.ndim - covered
            continue
        covered -= axes_covered(item)
        if item is None:
            x = ops.unsqueeze(x, axis)
        elif isinstance(item, slice):
            x = sliced(x, axis, item)
        elif arrays:
            indices.append(as_value(item))
            axis += axes_covered(item)
            continue
        else:
            x = selected(x, axis, from_start(item, x.shape[axis]))
            continue
        indices.append(None)
        axis += 1
    return gathered(x, indices) if arrays else x


def normalized(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice | Dim):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, list | tuple | range):
        traced = any(isinstance(part, Value | Dim) for part in item)
        item = (
            ops.stack([strong(as_value(part)) for part in item])
            if traced
            else np.array(item, None if item else np.int64)
        )
    value = as_value(item)
    if value.dtype in FLOATING or (value.dtype == DType.boolean and value.ndim == 0):
        raise IndexError(f"an index must hold integers, or be a mask with an axis, got {value!r}")
    return value


def axes_covered(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, Value) and item.dtype == DType.boolean else 1


def from_start(at: Size, size: Size) -> Size:
    """A negative position counts from the end. One that is out of range stays so."""
    minus_one_if_negative = size_arithmetic("max", size_arithmetic("min", at, 0), -1)
    return at - size * minus_one_if_negative


def selected(x: Value, axis: int, at: Size) -> Value:
    return ops.squeeze(apply("window", x, axis, at, 1), axis)


def sliced(x: Value, axis: int, part: slice) -> Value:
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
    if isinstance(start, Value) or isinstance(stop, Value):
        raise Error("a slice's bounds must be sizes: frit.to_size makes one of a traced integer")
    if step > 0:
        return x if part == slice(None) else ops.slice(x, axis, start, stop, step)
    if step == 0:
        raise ValueError("a slice's step cannot be zero")
    start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    return ops.slice(ops.flip(x, axis), axis, start, stop, -step)


def along(size: Size, axis: int, rank: int) -> Value:
    """The positions along one axis of a tensor of `rank` axes."""
    return ops.arange(size).reshape([size if at == axis else 1 for at in range(rank)])


def require_mask_fits(x: Value, axis: int, mask: Value) -> None:
    for size, wanted in zip(mask.shape, x.shape[axis : axis + mask.ndim], strict=True):
        if not same(size, wanted):
            active("indexing").graph.require_equal(unwrap(size), unwrap(wanted))


def coordinates(x: Value, indices: Sequence[Value | None]) -> list[Value]:
    """An i64 index for each axis of `x`. Together they broadcast to the shape of `x[indices]`.

    `None` stands for a whole axis, and a mask for as many axes as it has.
    """
    by_axis: list[Value | None] = []
    for index in indices:
        if index is None:
            by_axis.append(None)
        elif index.dtype == DType.boolean:
            require_mask_fits(x, len(by_axis), index)
            places = ops.nonzero(index)
            by_axis += [selected(places, 1, at) for at in range(index.ndim)]
        else:
            # One below -size stays as it is, so that the error shows the user's value.
            size, index = x.shape[len(by_axis)], ops.cast(index, DType.i64)
            by_axis.append(ops.where((index < 0) & (index >= -size), index + size, index))
    by_axis += [None] * (x.ndim - len(by_axis))

    given = {axis: index for axis, index in enumerate(by_axis) if index is not None}
    depth = max(index.ndim for index in given.values())
    first = min(given) if max(given) - min(given) < len(given) else 0
    rank = x.ndim - len(given) + depth
    free = iter([*range(first), *range(first + depth, rank)])
    return [
        along(size, next(free), rank)
        if index is None
        else index.reshape(*index.shape, *[1] * (rank - first - depth))
        for size, index in zip(x.shape, by_axis, strict=True)
    ]


def leading_mask(indices: Sequence[Value | None]) -> Value | None:
    """The first index, if it is a mask and no other one is given."""
    first, *rest = indices
    alone = all(index is None for index in rest)
    return first if alone and first is not None and first.dtype == DType.boolean else None


def gathered(x: Value, indices: Sequence[Value | None]) -> Value:
    """`x[indices]`, with indices as `coordinates` takes them."""
    mask = leading_mask(indices)
    if mask is not None and not same(width := math.prod(rest := x.shape[mask.ndim :]), 0):
        require_mask_fits(x, 0, mask)
        flat = ops.masked_select(x, mask.reshape(*mask.shape, *[1] * len(rest)) if rest else mask)
        return flat.reshape(flat.shape[0] // width, *rest)
    result: Value = apply("take_at", x, coordinates(x, indices), ops.full((), True))
    return result
