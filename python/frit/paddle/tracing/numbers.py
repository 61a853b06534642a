"""Makes the placeholder for a size act like the `int` that it is in dynamic mode, or refuse."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import paddle
from paddle.jit.dy2static.convert_operators import convert_assert

from frit.paddle.tracing.trees import Value, is_value

ARITHMETIC = {
    "add",
    "subtract",
    "multiply",
    "floor_divide",
    "remainder",
    "scale",
    "minimum",
    "maximum",
}

stored_shape = paddle.pir.Value.shape


class Size(list[Any]):
    """A shape with a placeholder for each size that may change."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Size(found) if isinstance(index, slice) else found

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, list | tuple) or len(other) != len(self):
            return False
        same = list(map(operator.eq, self, other))
        if any(x is False for x in same):
            return False
        flags = [x for x in same if is_value(x)]
        return functools.reduce(paddle.logical_and, flags) if flags else True

    def __ne__(self, other: object) -> Any:
        same = self == other
        return paddle.logical_not(same) if is_value(same) else not same

    def numel(self) -> Any:
        return functools.reduce(operator.mul, self, 1)


def shape_of(x: Value) -> Any:
    sizes = stored_shape.__get__(x)
    if min(sizes, default=0) >= 0 or not x.is_dense_tensor_type():
        return sizes
    every = paddle.shape(x)
    found = Size(every[at] if size < 0 else size for at, size in enumerate(sizes))
    for size in filter(is_value, found):
        size.get_defining_op().set_bool_attr("is_size", True)
    return found


def is_size(x: Any) -> bool:
    """Whether it is an `int` in dynamic mode: an item of a shape, or arithmetic on those."""
    found, stack, seen = False, [x], set()
    while stack:
        if not is_value(x := stack.pop()) or (op := x.get_defining_op()) is None:
            return False
        name = op.name().removeprefix("pd_op.")
        if op.has_attr("is_size"):
            found = True
        elif name in ARITHMETIC and x.dtype == paddle.int64 and op.id() not in seen:
            seen.add(op.id())
            stack += op.operands_source()
        elif name != "full" and op.id() not in seen:
            return False
    return found


def power(plain: Callable[[Any, Any], Any], reflected: bool, x: Value, other: Any) -> Value:
    """Python gives a float for a negative power of an `int`."""
    base, exponent = (other, x) if reflected else (x, other)
    if is_size(exponent) and (type(base) is int or is_size(base)):
        convert_assert(exponent >= 0)
    elif type(exponent) is int and exponent < 0 and is_size(base):
        x = x.astype("float32")
    return plain(x, other)


def either(takes_first: bool, plain: Callable[..., Any], first: Any, second: Any) -> Any:
    """Python's `or`, which takes the first operand if that is true, or its `and`.

    Paddle's own gives only whether the result is true.
    """
    if not is_value(a := first()):
        return a if bool(a) == takes_first else second()
    b = second()
    if a.dtype == paddle.bool and (type(b) is bool or (is_value(b) and b.dtype == paddle.bool)):
        return plain(lambda: a, lambda: b)
    if type(b) is int or (type(b) is float and a.is_floating_point()):
        b = paddle.full_like(a, b) if a.dtype != paddle.bool else b
    if not is_value(b) or (a.dtype, a.ndim) != (b.dtype, b.ndim):
        raise ValueError("the operands of `and` or `or` are of different kinds")
    return paddle.where(a.astype("bool"), *((a, b) if takes_first else (b, a)))


def of_sizes(plain: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    """Python's function of numbers, some of which may be placeholders for sizes."""

    def function(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        if kwargs or not any(map(is_size, items)):
            return plain(*args, **kwargs)
        if not all(is_size(x) or type(x) is int for x in items):
            return plain(*args)
        return traced([x if is_value(x) else paddle.full([], x, "int64") for x in items])

    return function
