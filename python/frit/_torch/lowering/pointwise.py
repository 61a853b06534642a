"""Elementwise ops, activations and their backward ops."""

import math
from collections.abc import Callable
from typing import Any

import torch

from frit import _ops as ops
from frit._core import DType
from frit._dtypes import DTYPE_NAMED, FLOATING
from frit._torch.lowering.table import (
    Type,
    aten,
    compute_dtype,
    lowers,
    need,
    prims,
    pullback,
    real,
)
from frit._values import Value, same

LARGEST = {
    dtype: torch.finfo(getattr(torch, name)).max
    for name, dtype in DTYPE_NAMED.items()
    if dtype in FLOATING
}


def alike(function: Callable[..., Value], *targets: Any) -> None:
    """For an op whose arguments and type promotion are PyTorch's."""

    @lowers(*targets)
    def lowering(out: Type, *args: Any, **kwargs: Any) -> Value:
        tensors = [x for x in args if isinstance(x, Value) and not x._weak]
        if out.dtype in FLOATING and not any(x.dtype in FLOATING for x in tensors):
            # PyTorch's default dtype need not be f32.
            args = tuple(real(x, out) if isinstance(x, Value) else x for x in args)
        return function(*args, **kwargs)


def formula(function: Callable[..., Value], *targets: Any) -> None:
    """For several steps on operands of the result's dtype. Half types round only at the end."""

    @lowers(*targets)
    def lowering(out: Type, *args: Any, **kwargs: Any) -> Value:
        dtype = compute_dtype(out.dtype)
        return function(
            *(ops.cast(x, dtype) if isinstance(x, Value) else x for x in args), **kwargs
        )


for name in """
    neg abs sign reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil trunc isnan
    isinf logical_not bitwise_not mul div true_divide floor_divide pow remainder fmod minimum
    maximum clamp copysign eq ne lt le gt ge logical_and logical_or logical_xor bitwise_and
    bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift sigmoid silu relu leaky_relu gelu
    softplus hardswish
""".split():  # noqa: SIM905
    alike(getattr(ops, name), getattr(aten, name))

alike(ops.round, aten.round.default)
alike(ops.sign, aten.sgn)
alike(ops.maximum, aten.max.other)
alike(ops.minimum, aten.min.other)
alike(ops.bitwise_left_shift, aten.__lshift__)
alike(ops.bitwise_right_shift, aten.__rshift__)
alike(lambda x, low: ops.clamp(x, low, None), aten.clamp_min)
alike(lambda x, high: ops.clamp(x, None, high), aten.clamp_max)


@lowers(aten.where.self)
def where(out: Type, condition: Value, a: Value, b: Value) -> Value:
    return ops.where(condition, a, b)


@lowers(aten.masked_fill)
def masked_fill(out: Type, x: Value, mask: Value, value: Any) -> Value:
    return ops.masked_fill(x, mask, value)


def scaled_sum(out: Type, sign: Callable[..., Value], a: Any, b: Any, alpha: Any) -> Value:
    dtype = compute_dtype(out.dtype)
    unscaled = isinstance(alpha, int | float) and alpha == 1
    if out.dtype == DType.f64 or not unscaled:
        a, b = (ops.cast(x, dtype) if isinstance(x, Value) else x for x in (a, b))
    return sign(a, b if unscaled else b * alpha)


@lowers(aten.add)
def add(out: Type, a: Any, b: Any, alpha: Any) -> Value:
    return scaled_sum(out, ops.add, a, b, alpha)


@lowers(aten.sub)
def sub(out: Type, a: Any, b: Any, alpha: Any) -> Value:
    return scaled_sum(out, ops.sub, a, b, alpha)


@lowers(aten.rsub)
def rsub(out: Type, a: Any, b: Any, alpha: Any) -> Value:
    return scaled_sum(out, ops.sub, b, a, alpha)


@lowers(aten.clone, aten.lift_fresh_copy, aten._to_copy, prims.convert_element_type)
def copy_of(out: Type, x: Value, *dtype: Any, pin_memory: bool = False, **options: Any) -> Value:
    need(not pin_memory, "frit does not pin memory")
    return x


def lerp(a: Value, b: Value, weight: Any) -> Any:
    near_a = abs(weight) < 0.5
    from_a, from_b = a + weight * (b - a), b - (b - a) * (1 - weight)
    if isinstance(near_a, bool):
        return from_a if near_a else from_b
    return ops.where(near_a, from_a, from_b)


def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return ops.where(x <= 0, ops.expm1(x * input_scale) * (alpha * scale), x * scale)


def elu_backward(
    dy: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    below = x + alpha * scale if is_result else ops.exp(x * input_scale) * (alpha * scale)
    return dy * ops.where(x <= 0, below * input_scale, scale)


def xlogy(x: Any, y: Any) -> Value:
    """Either may be a number."""
    like = x if isinstance(x, Value) else y
    x, y = (v if isinstance(v, Value) else ops.full((), v, like.dtype) for v in (x, y))
    return ops.where((x == 0) & (y == y), 0, x * ops.log(y))


@lowers(aten.nan_to_num)
def nan_to_num(out: Type, x: Value, nan: Any, highest: Any, lowest: Any) -> Value:
    if x.dtype not in FLOATING:
        return x
    largest = LARGEST[x.dtype]
    y = ops.where(x == math.inf, largest if highest is None else highest, x)
    y = ops.where(x == -math.inf, -largest if lowest is None else lowest, y)
    return ops.where(ops.isnan(x), 0 if nan is None else nan, y)


@lowers(aten.log_sigmoid_forward)
def log_sigmoid(out: list[Type], x: Value) -> list[Value]:
    x = real(x, out[0])
    small = ops.exp(-abs(x))
    # Only the CPU's ATen keeps that for its backward pass.
    kept = ops.full(out[1].shape, 0) if any(same(n, 0) for n in out[1].shape) else small
    return [ops.minimum(x, 0) - ops.log1p(small), kept]


@lowers(aten.log_sigmoid_backward)
def log_sigmoid_backward(out: Type, dy: Value, x: Value, kept: Value) -> Value:
    return real(dy, out) * ops.sigmoid(-real(x, out))


@lowers(aten._prelu_kernel_backward)
def prelu_backward(out: list[Type], dy: Value, x: Value, slope: Value) -> list[Value]:
    return [ops.where(x > 0, dy, dy * slope), ops.where(x > 0, 0, dy * x)]


def glu(x: Value, axis: int) -> Value:
    a, b = ops.split(x, [x.shape[axis] // 2] * 2, axis)
    return a * ops.sigmoid(b)


formula(glu, aten.glu)
formula(xlogy, aten.xlogy)
formula(lambda x, slope: ops.where(x > 0, x, x * slope), aten._prelu_kernel)
formula(lambda x, alpha: elu(x, alpha, 1, 1 / alpha), aten.celu)
formula(lerp, aten.lerp)
formula(elu, aten.elu)
formula(elu_backward, aten.elu_backward)
formula(lambda x, a, b, value: x + value * a * b, aten.addcmul)
formula(lambda x, a, b, value: x + value * a / b, aten.addcdiv)
formula(lambda x: ops.log(x) / math.log(2), aten.log2)
formula(lambda x: ops.log(x) / math.log(10), aten.log10)
formula(lambda x: ops.pow(2.0, x), aten.exp2)
formula(lambda x: x - ops.trunc(x), aten.frac)
formula(ops.clamp, aten.hardtanh)
formula(lambda x: ops.clamp(x + 3, 0, 6) / 6, aten.hardsigmoid)
formula(lambda x: x * ops.tanh(ops.softplus(x)), aten.mish)
formula(lambda x, limit, value: ops.where(x <= limit, value, x), aten.threshold)

formula(lambda dy, x, limit: ops.where(x <= limit, 0, dy), aten.threshold_backward)
formula(lambda dy, y: dy * (1 - y) * y, aten.sigmoid_backward)
formula(lambda dy, y: dy * (1 - y * y), aten.tanh_backward)
formula(lambda dy, mask, scale: dy * mask * scale, aten.native_dropout_backward)
formula(lambda dy, x, slope, _: ops.where(x > 0, dy, dy * slope), aten.leaky_relu_backward)
formula(lambda dy, x: ops.where((x > -3) & (x < 3), dy / 6, 0), aten.hardsigmoid_backward)
formula(lambda dy, x, low, high: ops.where((x <= low) | (x >= high), 0, dy), aten.hardtanh_backward)


def backward_of(function: Callable[..., Value], target: Any) -> None:
    formula(lambda dy, x, *a, **k: pullback(lambda x: function(x, *a, **k), x, dy), target)


backward_of(glu, aten.glu_backward)
backward_of(ops.gelu, aten.gelu_backward)
backward_of(ops.silu, aten.silu_backward)
backward_of(ops.softplus, aten.softplus_backward)
backward_of(ops.hardswish, aten.hardswish_backward)
backward_of(lambda x: x * ops.tanh(ops.softplus(x)), aten.mish_backward)
