"""Reductions and scans."""

import math
from collections.abc import Callable
from typing import Any

from torch import fx

from frit import _ops as ops
from frit._core import DType
from frit._torch.lowering.table import Role, Type, aten, lowers, real
from frit._values import Value, apply, same
from frit._values.lowering import need, widen, with_gradient_of


def reduction(function: Callable[..., Value], *targets: Any) -> None:
    @lowers(*targets, role=Role.REDUCTION)
    def lowering(
        out: Type, x: Value, axes: Any = None, keep: bool = False, dtype: Any = None
    ) -> Value:
        return function(x if dtype is None else ops.cast(x, out.dtype), axes, keep)


def logical(function: Callable[..., Value]) -> Callable[..., Value]:
    # Here alone, an empty list of axes means none rather than all.
    return lambda x, axes, keep: x != 0 if axes == [] else function(x, axes, keep)


reduction(ops.sum, aten.sum.default, aten.sum.dim_IntList)
reduction(ops.prod, aten.prod.default, aten.prod.dim_int)
reduction(ops.max, aten.amax, aten.max.default)
reduction(ops.min, aten.amin, aten.min.default)
reduction(ops.argmax, aten.argmax)
reduction(ops.argmin, aten.argmin)
reduction(ops.logsumexp, aten.logsumexp.default)
reduction(logical(ops.any), aten.any.default, aten.any.dim, aten.any.dims)
reduction(logical(ops.all), aten.all.default, aten.all.dim, aten.all.dims)


@lowers(aten.mean.default, aten.mean.dim, role=Role.REDUCTION)
def mean(out: Type, x: Value, axes: Any = None, keep: bool = False, dtype: Any = None) -> Value:
    """Unlike a sum, it does not round the elements to a half `dtype` first."""
    return ops.mean(real(x, out), axes, keep)


def first_of(x: Value, value: Value, at: Value, axis: int) -> list[Value]:
    """Ties do not share the gradient here. It goes to the place that is returned."""
    shape = [1 if other == axis % x.ndim else size for other, size in enumerate(x.shape)]
    picked = ops.gather(x, axis, at.reshape(shape)) if x.ndim else x
    return [with_gradient_of(picked.reshape(value.shape), value), at]


@lowers(aten.max.dim, role=Role.REDUCTION)
def max_along(out: list[Type], x: Value, axis: int, keep: bool) -> list[Value]:
    return first_of(x, ops.max(x, axis, keep), ops.argmax(x, axis, keep), axis)


@lowers(aten.min.dim, role=Role.REDUCTION)
def min_along(out: list[Type], x: Value, axis: int, keep: bool) -> list[Value]:
    return first_of(x, ops.min(x, axis, keep), ops.argmin(x, axis, keep), axis)


def root(squares: Value) -> Value:
    """A norm has no gradient at 0, where a square root's is infinite."""
    return with_gradient_of(ops.sqrt(ops.where(squares == 0, 1, squares)), ops.sqrt(squares))


@lowers(aten.var.correction, role=Role.REDUCTION)
def var(out: Any, x: Value, axes: Any, correction: float | None, keepdim: bool) -> Value:
    return ops.var(
        widen(x), axes, keepdims=keepdim, correction=1 if correction is None else correction
    )


def squarable(x: Value) -> Value:
    """A standard deviation may be in range where its square is not."""
    return x if x.dtype == DType.f16 else ops.cast(x, DType.f64)


@lowers(aten.std.correction, role=Role.REDUCTION)
def std(out: Type, x: Value, axes: Any, **options: Any) -> Value:
    return root(var(out, squarable(x), axes, **options))


@lowers(aten.var_mean.correction, role=Role.REDUCTION)
def var_mean(out: list[Type], x: Value, axes: Any, **options: Any) -> list[Value]:
    along = axes if axes and x.ndim else range(x.ndim)
    center, _ = apply("moments", widen(x), along)
    return [var(out, x, axes, **options), center.reshape(out[1].shape)]


@lowers(aten.std_mean.correction, role=Role.REDUCTION)
def std_mean(out: list[Type], x: Value, axes: Any, **options: Any) -> list[Value]:
    variance, center = var_mean(out, squarable(x), axes, **options)
    return [root(variance), center]


@lowers(aten.linalg_vector_norm, role=Role.REDUCTION)
def vector_norm(out: Type, x: Value, order: float, axes: Any, keep: bool, dtype: Any) -> Value:
    need(order in (1, 2, math.inf), "its order is not 1, 2 or infinity")
    x = real(x, out)
    if order == 2 and not same(math.prod(x.shape), math.prod(out.shape)):
        return root(ops.sum(x * x, axes, keep))
    return (ops.max if order == math.inf else ops.sum)(abs(x), axes, keep)


def is_unstable_sort(node: fx.Node) -> bool:
    return node.target in (aten.sort.default, aten.sort.stable) and not node.kwargs.get("stable")


def check_sort(node: fx.Node) -> None:
    """CUB's radix sort is faster on CUDA, and an unstable sort's order of ties is ATen's own."""
    need(node.all_input_nodes[0].meta["val"].is_cpu, "a sort")
    gives_indices = any(user.args[1:] != (0,) and user.users for user in node.users)
    need(not (gives_indices and is_unstable_sort(node)), "the indices of an unstable sort")


@lowers(aten.sort.default, role=Role.REDUCTION, check=check_sort)
def sort(out: list[Type], x: Value, axis: int, descending: bool) -> list[Value]:
    return list(ops.sort(x, axis, descending))


@lowers(aten.sort.stable, role=Role.REDUCTION, check=check_sort)
def stable_sort(
    out: list[Type], x: Value, *, stable: Any, dim: int, descending: bool
) -> list[Value]:
    return list(ops.sort(x, dim, descending))


@lowers(aten.cummax.default, role=Role.REDUCTION)
def cummax(out: list[Type], x: Value, axis: int) -> list[Value]:
    return list(ops.cummax(x, axis))


@lowers(aten.cummin.default, role=Role.REDUCTION)
def cummin(out: list[Type], x: Value, axis: int) -> list[Value]:
    return list(ops.cummin(x, axis))


@lowers(aten.cumsum.default, role=Role.REDUCTION)
def cumsum(out: Type, x: Value, axis: int, dtype: Any) -> Value:
    return ops.cumsum(ops.cast(x, out.dtype), axis)
