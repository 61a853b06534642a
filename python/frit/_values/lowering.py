"""What the translations of PyTorch's and Paddle's ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from frit import _ops as ops
from frit._core import DType, Error
from frit._support.dtypes import FLOATING
from frit._values import Size, Value, apply, same, size_arithmetic, unwrap
from frit._values.indexing import along, from_start
from frit._values.trace import active

# The product for a group with fewer channels would leave most of a register tile empty.
LEAST_CHANNELS = 16


def need(condition: object, otherwise: str) -> None:
    """Leaves the op to its framework unless the condition holds."""
    if not condition:
        raise Error(otherwise)


def compute_dtype(dtype: DType) -> DType:
    return DType.f32 if dtype in (DType.f16, DType.bf16) else dtype


def widen(x: Value) -> Value:
    return ops.cast(x, compute_dtype(x.dtype))


def with_gradient_of(x: Value, value: Value) -> Value:
    """`value`, where the framework's gradient is not frit's but that of `x`."""
    result: Value = apply("straight_through", x, value) if x.dtype in FLOATING else value
    return result


def require_sizes(sizes: Sequence[Size], wanted: Sequence[Size]) -> None:
    """Each call checks what cannot be proved."""
    need(len(sizes) == len(wanted), "its tensors differ in rank")
    for a, b in zip(sizes, wanted, strict=True):
        if not same(a, b):
            active("a lowering").graph.require_equal(unwrap(a), unwrap(b))


def window(x: Value, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    result: Value = apply("window", x, axis, start, length, step)
    return result


def check_convolution(dtype: DType, groups: Any, channels: Sequence[Size]) -> None:
    """Leaves a convolution to its framework where that is faster, or rounds less. `channels` are
    those of one group, in and out."""
    is_narrow = any(isinstance(count, int) and count < LEAST_CHANNELS for count in channels)
    is_depthwise = all(same(count, 1) for count in channels)
    need(active("a convolution").is_for_cpu and dtype in (DType.f32, DType.f64), "a convolution")
    need(same(groups, 1) or is_depthwise or not is_narrow, "a convolution")


def position(x: Value, axis: int, at: Size) -> Size:
    size = x.shape[axis]
    return (size + at if at < 0 else at) if isinstance(at, int) else from_start(at, size)


def replaced(x: Value, part: Value, axis: int, start: Size) -> Value:
    end = start + part.shape[axis]
    pieces = window(x, axis, 0, start), part, window(x, axis, end, x.shape[axis] - end)
    return ops.concat([ops.cast(piece, x.dtype) for piece in pieces], axis)


def start_of_slice(size: Size, start: Any) -> Size:
    """Python's, which counts from the end if it is negative, and lies within the axis."""
    if isinstance(start, int | None):
        start = start or 0
        return size_arithmetic(*(("max", size + start, 0) if start < 0 else ("min", size, start)))
    return size_arithmetic("min", size_arithmetic("max", from_start(start, size), 0), size)


class Assignment(NamedTuple):
    """Values to put at some places of a tensor. As a scatter it can take that tensor's memory, and
    so costs only what it touches. A join copies it all, but fuses with its neighbours."""

    places: list[Value]
    values: Value
    merge: str | None = None
    is_slice: bool = False
    """Whether the places are all different, and known to be in range."""

    @classmethod
    def of_all(cls, values: Value) -> Assignment:
        places = [along(size, at, values.ndim) for at, size in enumerate(values.shape)]
        return cls(places, values, is_slice=True)

    def through_slice(self, axis: int, start: Size, length: Size, step: int = 1) -> Assignment:
        """The same, in the tensor that ours is a slice of."""
        places, everywhere = list(self.places), ops.full((), True)
        if not self.is_slice:
            places[axis] = apply("take_at", ops.arange(length), [places[axis]], everywhere)
        places[axis] = places[axis] * step + start
        return self._replace(places=places)

    def through_select(self, axis: int, at: Size) -> Assignment:
        """The same, in the tensor that ours is one element of an axis of."""
        place = ops.full((), 0, DType.i64) + at
        return self._replace(places=[*self.places[:axis], place, *self.places[axis:]])

    def into(self, x: Value) -> Value:
        base = widen(x) if self.merge else x
        values, everywhere = ops.cast(self.values, base.dtype), ops.full((), True)
        result = apply("put_at", base, self.places, everywhere, values, self.merge, self.is_slice)
        return ops.cast(result, x.dtype)


def with_slice(x: Value, part: Value, axis: int, start: Any, end: Any, step: int) -> Value:
    """`x`, with `part` in place of Python's `start:end:step` along an axis."""
    require_sizes(part.shape, ops.slice(x, axis, start, end, step).shape)
    first = start_of_slice(x.shape[axis], start)
    if step == 1:
        return replaced(x, part, axis, first)
    return Assignment.of_all(part).through_slice(axis, first, part.shape[axis], step).into(x)
