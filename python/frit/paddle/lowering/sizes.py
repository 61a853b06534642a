"""Sizes, which Paddle carries as small tensors, and frit as symbols.

Such a tensor is `Known`: its elements are at hand one by one. An op that only moves or combines
them gives another, with no work left for the call.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import FLOATING
from frit._values import Dim, Size, Value, size_arithmetic
from frit._values.indexing import selected
from frit._values.lowering import need
from frit.paddle.lowering.table import dtype_of
from frit.paddle.program import Node

Item = int | Dim | Value
"""A value has no axes."""

INTEGERS = (DType.i32, DType.i64)
MOST_ITEMS = 16
# Every dtype that a `Known` may have holds these exactly, but for the halves.
LARGEST_FLOAT = 2**24


class Known(NamedTuple):
    """Whole numbers, even if the dtype is floating."""

    dtype: DType
    items: tuple[Item, ...]
    is_vector: bool

    @property
    def are_sizes(self) -> bool:
        return self.dtype in INTEGERS and not any(isinstance(x, Value) for x in self.items)


def as_tensor(x: Any) -> Any:
    if isinstance(x, list):
        return [as_tensor(item) for item in x]
    if not isinstance(x, Known):
        return x
    parts = [
        ops.cast(item, x.dtype) if isinstance(item, Value) else ops.full((), item, x.dtype)
        for item in x.items
    ]
    if not x.is_vector:
        return parts[0]
    return ops.stack(parts) if parts else ops.full((0,), 0, x.dtype)


def items_of(setting: Any) -> list[Item]:
    """Of a number, a tensor, or a list of those."""
    if isinstance(setting, list):
        return [item for x in setting for item in items_of(x)]
    if isinstance(setting, Known):
        return list(setting.items)
    if not isinstance(setting, Value):
        return [int(setting)]
    need(setting.dtype in INTEGERS and setting.ndim <= 1, "a size is no integer")
    if setting.ndim == 0:
        return [setting]
    (count,) = setting.shape
    need(isinstance(count, int), "the number of its sizes is not known")
    return [selected(setting, 0, at) for at in range(operator.index(count))]


def sizes_of(setting: Any) -> list[Size]:
    """If one that comes from data turns out to be negative, the call fails."""
    return [ops.to_size(x) if isinstance(x, Value) else x for x in items_of(setting)]


def fixed_list(setting: Any) -> list[int]:
    items = items_of(setting)
    need(all(isinstance(x, int) for x in items), "an axis or a count is computed")
    return list(map(operator.index, items))


def fixed(setting: Any) -> int:
    (number,) = fixed_list(setting)
    return number


def scalar(setting: Any, dtype: DType) -> Any:
    """A number as it is, or else a tensor of one element, which gets no gradient."""
    if isinstance(setting, Known | Value):
        return ops.stop_gradient(ops.cast(as_tensor(setting).reshape(()), dtype))
    return setting if dtype in FLOATING else int(setting)


ON_SIZES: dict[str, Callable[..., Known | None]] = {}
"""They take what a lowering does, and give None where it must do the work."""


def on_sizes(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        ON_SIZES.update(dict.fromkeys(names, function))
        return function

    return register


def constants(out: Node, shape: Any, numbers: list[Any]) -> Known | None:
    dtype = dtype_of(out)
    largest = {DType.i64: 2**62, DType.i32: 2**31 - 1}.get(dtype, LARGEST_FLOAT)
    if (
        dtype not in (*INTEGERS, DType.f32, DType.f64)
        or len(shape) > 1
        or len(numbers) > MOST_ITEMS
    ):
        return None
    if not all(abs(x) <= largest and str(float(x)) == str(float(int(x))) for x in numbers):
        return None
    return Known(dtype, tuple(map(int, numbers)), len(shape) == 1)


@on_sizes("full")
def full(out: Node, shape: list[int], number: Any, *rest: Any) -> Known | None:
    return constants(out, shape, [number] * min(math.prod(shape), MOST_ITEMS + 1))


@on_sizes("full_int_array")
def full_int_array(out: Node, numbers: list[int], *rest: Any) -> Known | None:
    return constants(out, [len(numbers)], numbers)


@on_sizes("assign_value")
def assign_value(out: Node, old: Any, shape: Any, dtype: Any, numbers: Any, place: Any) -> Any:
    return constants(out, shape, numbers)


@on_sizes("sizes")
def sizes(out: Node, outline: Value) -> Known:
    return Known(DType.i64, outline.shape[1:], True)


@on_sizes("assign", "stop")
def assign(out: Node, x: Any) -> Known | None:
    return x if isinstance(x, Known) else None


@on_sizes("cast")
def cast(out: Node, x: Any, dtype: Any) -> Known | None:
    wanted = dtype_of(out)
    if not isinstance(x, Known) or wanted not in (*INTEGERS, DType.f32, DType.f64):
        return None
    is_exact = wanted == DType.i64 or all(
        isinstance(n, Dim) or (isinstance(n, int) and abs(n) <= LARGEST_FLOAT) for n in x.items
    )
    return (
        x._replace(dtype=wanted)
        if is_exact and (x.dtype in INTEGERS or wanted == x.dtype)
        else None
    )


@on_sizes("reshape", "squeeze", "unsqueeze", "flatten")
def reshape(out: Node, x: Any, *rest: Any) -> Known | None:
    assert out.type is not None
    if not isinstance(x, Known) or out.type.shape not in ((), (len(x.items),)):
        return None
    return (
        x._replace(is_vector=bool(out.type.shape)) if out.type.shape or len(x.items) == 1 else None
    )


@on_sizes("stack", "concat")
def join(out: Node, parts: list[Any], axis: Any) -> Known | None:
    """Also of data, so that a -1 beside it stays known."""
    assert out.type is not None
    is_small = len(out.type.shape) == 1 and 0 <= out.type.shape[0] <= MOST_ITEMS
    if not is_small or dtype_of(out) not in INTEGERS:
        return None
    if any(isinstance(x, Value) and not all(isinstance(n, int) for n in x.shape) for x in parts):
        return None
    return Known(dtype_of(out), tuple(items_of(parts)), True)


@on_sizes("slice")
def pick(out: Node, x: Any, axes: Any, starts: Any, ends: Any, flags: Any, dropped: Any) -> Any:
    if not isinstance(x, Known) or len(axes) != 1:
        return None
    (start,), (end,) = items_of(starts), items_of(ends)
    if not (isinstance(start, int) and isinstance(end, int)):
        return None
    items = x.items[start:end]
    return None if dropped and len(items) != 1 else Known(x.dtype, items, not dropped)


def are_sizes(*arguments: Any) -> bool:
    return all(isinstance(x, Known) and x.are_sizes for x in arguments)


SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "floor_divide": "//", "remainder": "%"}
SIGNS |= {"maximum": "max", "minimum": "min"}


@on_sizes(*SIGNS)
def arithmetic(out: Node, a: Any, b: Any) -> Known | None:
    if not are_sizes(a, b) or {len(a.items), len(b.items)} - {1, max(len(a.items), len(b.items))}:
        return None
    sign, count = SIGNS[out.op.removesuffix("_")], max(len(a.items), len(b.items))
    if sign in ("//", "%") and any(isinstance(n, int) and n <= 0 for n in b.items):
        return None
    if any(isinstance(n, int) and abs(n) > LARGEST_FLOAT for n in (*a.items, *b.items)):
        return None
    pairs = zip(*(x.items * (count // len(x.items)) for x in (a, b)), strict=True)
    items = tuple(size_arithmetic(sign, *pair) for pair in pairs)
    return Known(dtype_of(out), items, a.is_vector or b.is_vector)


@on_sizes("scale")
def scale(out: Node, x: Any, factor: Any, bias: Any, bias_is_last: bool) -> Known | None:
    numbers = factor, bias
    if not are_sizes(x) or not all(
        isinstance(n, int | float) and abs(n) <= LARGEST_FLOAT for n in numbers
    ):
        return None
    a, b = map(int, numbers)
    items = tuple(n * a + b if bias_is_last else (n + b) * a for n in x.items)
    return Known(x.dtype, items, x.is_vector)


@on_sizes("prod")
def product(out: Node, x: Any, *rest: Any) -> Known | None:
    assert out.type is not None
    return (
        Known(dtype_of(out), (math.prod(x.items),), bool(out.type.shape)) if are_sizes(x) else None
    )
