"""What the translations of PyTorch's and Paddle's ops share."""

from collections.abc import Sequence
from typing import Any

from frit import _ops as ops
from frit._core import DType, Error
from frit._values import Size, Value, apply, same, size_arithmetic, unwrap
from frit._values.indexing import along, from_start
from frit._values.trace import active


def need(condition: object, otherwise: str) -> None:
    """Leaves the op to its framework unless the condition holds."""
    if not condition:
        raise Error(otherwise)


def compute_dtype(dtype: DType) -> DType:
    return DType.f32 if dtype in (DType.f16, DType.bf16) else dtype


def widen(x: Value) -> Value:
    return ops.cast(x, compute_dtype(x.dtype))


def require_sizes(sizes: Sequence[Size], wanted: Sequence[Size]) -> None:
    """Each call checks what cannot be proved."""
    need(len(sizes) == len(wanted), "its tensors differ in rank")
    for a, b in zip(sizes, wanted, strict=True):
        if not same(a, b):
            active("a lowering").graph.require_equal(unwrap(a), unwrap(b))


def window(x: Value, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    result: Value = apply("window", x, axis, start, length, step)
    return result


def position(x: Value, axis: int, at: Size) -> Size:
    size = x.shape[axis]
    return (size + at if at < 0 else at) if isinstance(at, int) else from_start(at, size)


def replaced(x: Value, part: Value, axis: int, start: Size) -> Value:
    end = start + part.shape[axis]
    pieces = window(x, axis, 0, start), part, window(x, axis, end, x.shape[axis] - end)
    return ops.concat([ops.cast(piece, x.dtype) for piece in pieces], axis)


def with_slice(
    x: Value, part: Value, axis: int, start: Any, end: Any, step: int, scatters: bool = False
) -> Value:
    """`x`, with `part` in place of Python's `start:end:step` along an axis.

    A join fuses with its neighbours. A scatter does not, but can take the memory of `x`.
    """
    require_sizes(part.shape, ops.slice(x, axis, start, end, step).shape)
    size, start = x.shape[axis], 0 if start is None else start
    if isinstance(start, int):
        clamped = ("max", size + start, 0) if start < 0 else ("min", size, start)
        start = size_arithmetic(*clamped)
    else:
        start = size_arithmetic("min", size_arithmetic("max", from_start(start, size), 0), size)
    if step == 1 and not scatters:
        return replaced(x, part, axis, start)
    places = [along(n, at, x.ndim) for at, n in enumerate(part.shape)]
    places[axis] = places[axis] * step + start
    everywhere, values = ops.full((), True), ops.cast(part, x.dtype)
    result: Value = apply("put_at", x, places, everywhere, values, None, True)
    return result
