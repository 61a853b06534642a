"""Elementwise ops, and those that make a tensor from numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import FLOATING
from frit._values import Value
from frit._values.lowering import need, require_sizes, widen
from frit.paddle.lowering.sizes import MOST_ITEMS, Known, fixed, scalar, sizes_of
from frit.paddle.lowering.table import Role, dtype_of, lowers, real
from frit.paddle.program import Node


def between(x: Value, low: float, high: float) -> Value:
    """A clamp that has no gradient at its bounds."""
    return ops.where(x <= low, low, ops.where(x >= high, high, x))


def softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return ops.softplus(x, beta, threshold)


def log_sigmoid(x: Value) -> Value:
    return -ops.softplus(-x, 1.0, 40.0)


def selu(x: Value, scale: float, alpha: float) -> Value:
    return scale * ops.elu(x, alpha)


# By Paddle's name. They take a floating tensor, and then the op's settings.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(ops, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt")},
    **{name: getattr(ops, name) for name in ("sin", "cos", "tanh", "erf", "floor", "ceil")},
    **{name: getattr(ops, name) for name in ("sigmoid", "silu", "reciprocal", "hardswish", "elu")},
    "log2": ops.log2,
    "log10": lambda x: ops.log(x) * (1 / math.log(10)),
    "swish": ops.silu,
    "softplus": softplus,
    "logsigmoid": log_sigmoid,
    "selu": selu,
    "mish": lambda x, threshold: x * ops.tanh(softplus(x, 1.0, threshold)),
    "gelu": lambda x, approximate: ops.gelu(x, "tanh" if approximate else "none"),
    # It gives 0 for NaN.
    "relu": lambda x: ops.where(x > 0, x, 0),
    "leaky_relu": lambda x, slope: ops.where(x < 0, x * slope, x),
    "relu6": lambda x: between(x, 0, 6),
    "hardtanh": between,
    "hardsigmoid": lambda x, slope, offset: between(x * slope + offset, 0, 1),
    "sign": lambda x: ops.where(ops.isnan(x), ops.stop_gradient(x), ops.sign(x)),
}


@lowers(*FUNCTIONS)
def function(out: Node, x: Value, *settings: Any) -> Value:
    return FUNCTIONS[out.op.removesuffix("_")](real(x), *settings)


@lowers("round")
def round_to(out: Node, x: Value, decimals: int) -> Value:
    need(decimals == 0, "it rounds to decimals")
    return ops.round(real(x))


UNARY: dict[str, Callable[[Value], Value]] = {
    # Its gradient at 0 is 0, even of an infinite cotangent.
    "abs": lambda x: ops.where(x == 0, 0, abs(x)) if x.dtype in FLOATING else abs(x),
    "square": lambda x: x * x,
    "logical_not": ops.logical_not,
    "bitwise_not": ops.bitwise_not,
    "isnan": ops.isnan,
    "isinf": ops.isinf,
    "isfinite": lambda x: ~(ops.isnan(x) | ops.isinf(x)),
    "assign": ops.clone,
}


@lowers(*UNARY)
def unary(out: Node, x: Value) -> Value:
    return UNARY[out.op.removesuffix("_")](x)


BINARY: dict[str, Callable[[Value, Value], Value]] = {
    **{name: getattr(ops, name) for name in ("add", "maximum", "minimum", "remainder")},
    **{name: getattr(ops, name) for name in ("logical_and", "logical_or", "logical_xor")},
    **{name: getattr(ops, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "subtract": ops.sub,
    "multiply": ops.mul,
    "divide": lambda a, b: real(a) / real(b),
    "floor_divide": ops.floor_divide,
    "elementwise_pow": lambda a, b: ops.pow(real(a), real(b)),
    "equal": ops.eq,
    "not_equal": ops.ne,
    "less_than": ops.lt,
    "less_equal": ops.le,
    "greater_than": ops.gt,
    "greater_equal": ops.ge,
}


@lowers(*BINARY)
def binary(out: Node, a: Value, b: Value) -> Value:
    need(a.dtype == b.dtype, "its tensors differ in dtype")
    return BINARY[out.op.removesuffix("_")](a, b)


@lowers("add_n")
def add_all(out: Node, terms: list[Value]) -> Value:
    for x in terms:
        require_sizes(x.shape, terms[0].shape)
    return functools.reduce(ops.add, map(widen, terms))


@lowers("pow")
def power(out: Node, x: Value, exponent: Any) -> Value:
    return ops.pow(real(x), scalar(exponent, x.dtype))


@lowers("scale")
def scale(out: Node, x: Value, factor: Any, bias: Any, bias_is_last: bool) -> Value:
    need(x.dtype != DType.boolean, "it scales truth values")
    a, b = scalar(factor, widen(x).dtype), scalar(bias, widen(x).dtype)
    return ops.add(widen(x) * a, b) if bias_is_last else ops.mul(widen(x) + b, a)


@lowers("increment")
def increment(out: Node, x: Value, step: float) -> Value:
    return ops.add(x, scalar(step, x.dtype))


@lowers("clip")
def clip(out: Node, x: Value, low: Any, high: Any) -> Value:
    """It has a gradient at its bounds."""
    low, high = scalar(low, x.dtype), scalar(high, x.dtype)
    if x.dtype not in FLOATING:
        return ops.clamp(x, low, high)
    return ops.where(x < low, low, ops.where(x > high, high, x))


@lowers("cast")
def cast(out: Node, x: Value, dtype: Any) -> Value:
    return x


@lowers("stop", role=Role.VIEW)
def stop(out: Node, x: Value) -> Value:
    """Its argument is inert."""
    return x


@lowers("where")
def where(out: Node, condition: Value, a: Value, b: Value) -> Value:
    need(a.dtype == b.dtype, "its tensors differ in dtype")
    return ops.where(condition, a, b)


@lowers("masked_fill")
def masked_fill(out: Node, x: Value, mask: Value, value: Value) -> Value:
    need(not out.arguments[2].needs_gradient, "Paddle has its own gradient for the value")
    return ops.where(mask, ops.cast(value, x.dtype), x)


@lowers("prelu")
def prelu(out: Node, x: Value, slope: Value, layout: str, mode: str) -> Value:
    need(mode in ("all", "channel"), "it has a slope for each element")
    ones = x.ndim - 2 if mode == "channel" and layout != "NHWC" else 0
    slope = slope.reshape(()) if mode == "all" else slope.reshape(-1, *[1] * ones)
    return ops.where(x > 0, x, real(x) * slope)


@lowers("swiglu")
def swiglu(out: Node, x: Value, y: Value | None) -> Value:
    return ops.swiglu(x) if y is None else ops.silu(real(x)) * y


@lowers("dropout")
def dropout(out: Node, x: Value, seed: Any, p: Any, is_test: bool, mode: str, *rest: Any) -> Value:
    need(is_test, "random numbers")
    return x if mode == "upscale_in_train" else x * (1 - scalar(p, x.dtype))


def filled(out: Node, shape: Any, value: Any) -> Value:
    dtype = dtype_of(out)
    if isinstance(value, Known | Value):
        return ops.broadcast_to(scalar(value, dtype), shape)
    return ops.full(shape, bool(value) if dtype == DType.boolean else scalar(value, dtype), dtype)


@lowers("full")
def full(out: Node, shape: Any, value: Any, *rest: Any) -> Value:
    return filled(out, sizes_of(shape), value)


@lowers("full_with_tensor")
def full_with_tensor(out: Node, value: Value, shape: Any, dtype: Any) -> Value:
    return ops.broadcast_to(ops.cast(value.reshape(()), dtype_of(out)), sizes_of(shape))


@lowers("full_like")
def full_like(out: Node, x: Value, value: Any, *rest: Any) -> Value:
    return filled(out, x.shape, value)


@lowers("full_batch_size_like")
def full_for_batch(out: Node, x: Value, shape: list[int], *rest: Any) -> Value:
    _, value, source, target, _ = rest
    return filled(
        out, [x.shape[source] if at == target else n for at, n in enumerate(shape)], value
    )


@lowers("assign_value")
def assign_value(out: Node, old: Value, shape: Any, dtype: Any, numbers: Any, place: Any) -> Value:
    need(0 < len(numbers) <= MOST_ITEMS, "it is a table of constants")
    return ops.stack([filled(out, (), number) for number in numbers]).reshape(shape)


@lowers("outline")
def outline(out: Node, x: Value) -> Value:
    return ops.full((0, *x.shape), False)


@lowers("arange")
def arange(out: Node, *given: Any) -> Value:
    bounds = given[:3]
    need(
        all(isinstance(x, Known) or x.dtype not in FLOATING for x in bounds),
        "its steps are not whole",
    )
    (start,), (end,) = (sizes_of(x if isinstance(x, Known) else x.reshape(())) for x in bounds[:2])
    return ops.arange(start, end, fixed(bounds[2]))
