"""Reductions, scans and matrix products."""

import math
from collections.abc import Callable
from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import FLOATING
from frit._values import Value
from frit._values.lowering import need, require_sizes
from frit.paddle.lowering.sizes import fixed, fixed_list
from frit.paddle.lowering.table import Role, dtype_of, lowers, real
from frit.paddle.program import Node

REDUCTIONS: dict[str, Callable[..., Value]] = {
    "mean": lambda x, *rest: ops.mean(real(x), *rest),
    "max": ops.max,
    "amax": ops.max,
    "min": ops.min,
    "amin": ops.min,
    "any": ops.any,
    "all": ops.all,
    "prod": ops.prod,
    "logsumexp": lambda x, *rest: ops.logsumexp(real(x), *rest),
}


@lowers(*REDUCTIONS, role=Role.REDUCTION)
def reduction(out: Node, x: Value, axis: Any, keepdim: bool, of_all: bool = False) -> Value:
    return REDUCTIONS[out.op](x, None if of_all else fixed_list(axis) or None, keepdim)


@lowers("sum", role=Role.REDUCTION)
def total(out: Node, x: Value, axis: Any, dtype: Any, keepdim: bool) -> Value:
    return ops.sum(ops.cast(x, dtype_of(out)), fixed_list(axis) or None, keepdim)


@lowers("mean_all", role=Role.REDUCTION)
def mean_all(out: Node, x: Value) -> Value:
    return ops.mean(real(x))


@lowers("squared_l2_norm", role=Role.REDUCTION)
def squared_norm(out: Node, x: Value) -> Value:
    return ops.sum(real(x) * real(x)).reshape(1)


@lowers("p_norm", role=Role.REDUCTION)
def norm(out: Node, x: Value, order: float, axis: int, _: Any, keepdim: bool, flat: bool) -> Value:
    need(order in (1, 2), "its order is neither 1 nor 2")
    axes = None if flat else axis
    if order == 1:
        return ops.sum(abs(real(x)), axes, keepdim)
    squares = ops.sum(real(x) * real(x), axes, keepdim)
    # The gradient of a zero vector is zero.
    return ops.where(squares == 0, 0, ops.sqrt(ops.where(squares == 0, 1, squares)))


@lowers("argmax", "argmin", role=Role.REDUCTION)
def extreme(out: Node, x: Value, axis: Any, keepdims: bool, flat: bool, dtype: Any) -> Value:
    is_max = out.op == "argmax"
    if x.dtype in FLOATING:
        # Paddle passes over NaN.
        x = ops.where(ops.isnan(x), -math.inf if is_max else math.inf, x)
    return (ops.argmax if is_max else ops.argmin)(x, None if flat else fixed(axis), keepdims)


@lowers("cumsum", role=Role.REDUCTION)
def cumsum(out: Node, x: Value, axis: Any, flat: bool, exclusive: bool, reverse: bool) -> Value:
    need(
        not exclusive and not reverse and x.dtype != DType.boolean, "it is not a plain running sum"
    )
    return ops.cumsum(x.reshape(-1), 0) if flat else ops.cumsum(x, fixed(axis))


def factor(x: Value, transposed: bool = False) -> Value:
    need(x.dtype in FLOATING, "its tensors are not floating")
    return ops.transpose(x, -1, -2) if transposed and x.ndim > 1 else x


@lowers("matmul", "mv", role=Role.REDUCTION)
def matmul(out: Node, a: Value, b: Value, flip_a: bool = False, flip_b: bool = False) -> Value:
    return ops.matmul(factor(a, flip_a), factor(b, flip_b))


@lowers("bmm", role=Role.REDUCTION)
def bmm(out: Node, a: Value, b: Value) -> Value:
    return ops.bmm(factor(a), factor(b))


@lowers("linear_v2", role=Role.REDUCTION)
def linear(out: Node, x: Value, weight: Value, bias: Value, transposed: bool) -> Value:
    return ops.matmul(factor(x), factor(weight, transposed)) + bias


@lowers("dot", role=Role.REDUCTION)
def dot(out: Node, a: Value, b: Value) -> Value:
    require_sizes(a.shape, b.shape)
    return ops.sum(real(a) * real(b), -1)
