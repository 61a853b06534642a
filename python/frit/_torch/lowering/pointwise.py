"""Elementwise ops, activations and their backward ops."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import inductor_prims
from torch.utils._python_dispatch import _disable_current_modes

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import DTYPE_NAMED, FLOATING
from frit._torch.lowering.table import Type, aten, lowers, prims, pullback, real
from frit._values import Dim, Value, as_value, same
from frit._values.lowering import compute_dtype, need, with_gradient_of

TORCH_DTYPES = {dtype: getattr(torch, name) for name, dtype in DTYPE_NAMED.items()}


def is_tensor(x: Any) -> bool:
    return isinstance(x, Value) and not x._weak


def promoted(x: Any, out: Type) -> Any:
    """ATen brings every tensor to the result's dtype, even a 0-d one that does not fit."""
    return ops.cast(x, out.dtype) if is_tensor(x) else x


def alike(function: Callable[..., Value], *targets: Any) -> None:
    """For an op whose arguments are PyTorch's, and that works in its result's dtype."""

    @lowers(*targets)
    def lowering(out: Type, *args: Any, **kwargs: Any) -> Value:
        return function(*(promoted(x, out) for x in args), **kwargs)


def scaling(function: Callable[..., Value], *targets: Any) -> None:
    """For a product or quotient, whose kernel reads a 0-d second operand in the dtype it has."""

    @lowers(*targets)
    def lowering(out: Type, a: Any, b: Any, **kwargs: Any) -> Value:
        whole = is_tensor(b) and b.ndim == 0 and out.dtype in FLOATING
        return function(promoted(a, out), real(b, out) if whole else promoted(b, out), **kwargs)


def predicate(function: Callable[..., Value], *targets: Any) -> None:
    @lowers(*targets)
    def lowering(out: Type, *args: Any) -> Value:
        return function(*args)


def specimen(x: Any) -> Any:
    """Something that PyTorch promotes as it does `x`."""
    if is_tensor(x):
        return torch.empty([1] * x.ndim, dtype=TORCH_DTYPES[x.dtype], device="meta")
    if isinstance(x, Value):
        return 0.0 if x.dtype in FLOATING else False if x.dtype == DType.boolean else 0
    return 0 if isinstance(x, Dim) else x


def comparison(function: Callable[..., Value], *targets: Any) -> None:
    """ATen wraps a number to the tensor's dtype, where frit's own ops compare by value."""

    @lowers(*targets)
    def lowering(out: Type, a: Any, b: Any) -> Value:
        with _disable_current_modes():
            common = torch.result_type(specimen(a), specimen(b))
        dtype = DTYPE_NAMED.get(str(common).removeprefix("torch."), DType.i32)
        return function(*(ops.cast(as_value(x), dtype) for x in (a, b)))


def operand(x: Any, out: Type) -> Any:
    """`x` in the dtype that the result is computed in. Beside integers, so is a number."""
    if isinstance(x, Value) or (out.dtype not in FLOATING and isinstance(x, int | float | Dim)):
        return ops.cast(as_value(x), compute_dtype(out.dtype))
    return x


def formula(function: Callable[..., Value], *targets: Any) -> None:
    """For several steps on operands of the result's dtype. Half types round only at the end."""

    @lowers(*targets)
    def lowering(out: Type, *args: Any, **kwargs: Any) -> Value:
        options = {name: operand(x, out) for name, x in kwargs.items()}
        return function(*(operand(x, out) for x in args), **options)


for kind, names in {
    alike: """
        neg abs sign reciprocal sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil trunc
        bitwise_not pow remainder fmod minimum maximum copysign bitwise_and bitwise_or
        bitwise_xor bitwise_left_shift bitwise_right_shift sigmoid silu relu leaky_relu gelu
        softplus hardswish
    """,
    scaling: "mul div true_divide floor_divide",
    predicate: "isnan isinf logical_not logical_and logical_or logical_xor",
    comparison: "eq ne lt le gt ge",
}.items():
    for name in names.split():
        kind(getattr(ops, name), getattr(aten, name))

alike(ops.round, aten.round.default)
alike(ops.sign, aten.sgn)
alike(ops.maximum, aten.max.other)
alike(ops.minimum, aten.min.other)
alike(ops.bitwise_left_shift, aten.__lshift__)
alike(ops.bitwise_right_shift, aten.__rshift__)


@functools.cache
def has_slope_at_bounds() -> bool:
    """An older PyTorch passes a gradient through a clamp where its input equals a bound."""
    with _disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        zero = torch.zeros((), device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(zero.clamp(min=0), zero)[0] == 1)


def clamp(x: Value, low: Any, high: Any) -> Value:
    y = ops.clamp(x, low, high)
    if not has_slope_at_bounds():
        return y
    return with_gradient_of(ops.where(y == x, x, y), y)


alike(clamp, aten.clamp)
alike(lambda x, low: clamp(x, low, None), aten.clamp_min)
alike(lambda x, high: clamp(x, None, high), aten.clamp_max)


@lowers(aten.where.self)
def where(out: Type, condition: Value, a: Value, b: Value) -> Value:
    return ops.where(condition, a, b)


@lowers(aten.masked_fill)
def masked_fill(out: Type, x: Value, mask: Value, value: Any) -> Value:
    return ops.masked_fill(x, mask, value)


def scaled_sum(out: Type, sign: Callable[..., Value], a: Any, b: Any, alpha: Any) -> Value:
    a, b = promoted(a, out), promoted(b, out)
    if isinstance(alpha, int | float) and alpha == 1:
        return sign(a, b)
    return sign(operand(a, out), operand(b, out) * operand(alpha, out))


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
    # The branch that is not taken must have a finite slope.
    below = ops.expm1(ops.where(x <= 0, x, 0) * input_scale)
    return ops.where(x <= 0, below * (alpha * scale), x * scale)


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
    largest = torch.finfo(TORCH_DTYPES[x.dtype]).max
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


def log10(x: Value) -> Value:
    """In f64, so that it rounds to a whole number at each power of ten."""
    need(x.dtype != DType.f64, "in f64 only ATen's is exact at the powers of ten")
    return ops.log(ops.cast(x, DType.f64)) * (1 / math.log(10))


@lowers(aten.hardtanh)
def hardtanh(out: Type, x: Value, low: Any, high: Any) -> Value:
    if x.dtype not in FLOATING:
        low, high = (int(bound) if isinstance(bound, float) else bound for bound in (low, high))
    return between(x, low, high)


def between(x: Value, low: Any, high: Any) -> Value:
    """As a clamp, but with no gradient at the bounds themselves."""
    return with_gradient_of(ops.where((x <= low) | (x >= high), 0, x), ops.clamp(x, low, high))


def mish_slope(x: Value) -> Value:
    gate = ops.tanh(ops.softplus(x))
    return gate + x * ops.sigmoid(x) * (1 - gate * gate)


def mish(x: Value) -> Value:
    """The chain rule would multiply a huge x by its cotangent first, and overflow."""
    return with_gradient_of(x * ops.stop_gradient(mish_slope(x)), x * ops.tanh(ops.softplus(x)))


formula(glu, aten.glu)
formula(xlogy, aten.xlogy)
formula(lambda x, slope: ops.where(x > 0, x, x * slope), aten._prelu_kernel)
formula(lambda x, alpha: elu(x, alpha, 1, 1 / alpha), aten.celu)
formula(lerp, aten.lerp)
formula(elu, aten.elu)
formula(elu_backward, aten.elu_backward)
formula(lambda x, a, b, value: x + value * a * b, aten.addcmul)
formula(lambda a, b, c: a * b + c, inductor_prims.fma)
formula(lambda x, a, b, value: x + value * a / b, aten.addcdiv)
formula(ops.log2, aten.log2)
formula(log10, aten.log10)
formula(ops.atan2, aten.atan2)
formula(lambda x: ops.pow(2.0, x), aten.exp2)
formula(lambda x: x - ops.trunc(x), aten.frac)
formula(lambda x: (between(x, -3, 3) + 3) / 6, aten.hardsigmoid)
formula(mish, aten.mish)
formula(lambda x, limit, value: ops.where(x <= limit, value, x), aten.threshold)

formula(lambda dy, x, limit: ops.where(x <= limit, 0, dy), aten.threshold_backward)
formula(lambda dy, x: dy * mish_slope(x), aten.mish_backward)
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
