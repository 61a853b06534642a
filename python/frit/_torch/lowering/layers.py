"""Softmax, norms and losses. Each reaches frit whole, forward and backward."""

import math
from collections.abc import Sequence
from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._torch.lowering.table import Role, Type, aten, lowers, pullback, real
from frit._values import Size, Value, apply, same
from frit._values.lowering import need, widen

REDUCTIONS = ("none", "mean", "sum")


@lowers(aten._softmax, role=Role.REDUCTION)
def softmax(out: Type, x: Value, axis: int, to_float: bool) -> Value:
    return ops.softmax(real(x, out), axis)


@lowers(aten._safe_softmax, role=Role.REDUCTION)
def safe_softmax(out: Type, x: Value, axis: int, dtype: Any) -> Value:
    result: Value = apply("safe_softmax", real(x, out), axis)
    return result


@lowers(aten._log_softmax, role=Role.REDUCTION)
def log_softmax(out: Type, x: Value, axis: int, to_float: bool) -> Value:
    return ops.log_softmax(real(x, out), axis)


@lowers(aten._softmax_backward_data, role=Role.REDUCTION)
def softmax_backward(out: Type, dy: Value, y: Value, axis: int, dtype: Any) -> Value:
    dy, y = widen(dy), widen(y)
    return y * (dy - ops.sum(dy * y, axis, True))


@lowers(aten._log_softmax_backward_data, role=Role.REDUCTION)
def log_softmax_backward(out: Type, dy: Value, y: Value, axis: int, dtype: Any) -> Value:
    return widen(dy) - ops.exp(widen(y)) * ops.sum(widen(dy), axis, True)


@lowers(aten.nll_loss_forward, aten.nll_loss2d_forward, role=Role.REDUCTION)
def nll_loss(
    out: list[Type], x: Value, target: Value, weight: Value | None, reduction: int, ignored: int
) -> list[Value]:
    loss = ops.nll_loss(x, target, weight, ignored, REDUCTIONS[reduction])
    minus_ones = ops.full(x.shape, -1, widen(x).dtype)
    total = ops.nll_loss(minus_ones, target, weight, ignored, "sum")
    return [loss, total if reduction or x.ndim == 1 else ops.zeros_like(total)]


@lowers(aten.cross_entropy_loss, role=Role.REDUCTION)
def cross_entropy(
    out: Type, x: Value, target: Value, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Value:
    return ops.cross_entropy(x, target, weight, ignored, REDUCTIONS[reduction], smoothing)


@lowers(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    out: Type,
    dy: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    total: Value,
) -> Value:
    how = REDUCTIONS[reduction]
    return pullback(lambda x: ops.nll_loss(x, target, weight, ignored, how), x, dy)


@lowers(aten.mse_loss, role=Role.REDUCTION)
def mse_loss(out: Type, x: Value, target: Value, reduction: int) -> Value:
    return ops.mse_loss(x, target, REDUCTIONS[reduction])


@lowers(aten.mse_loss_backward)
def mse_loss_backward(out: Type, dy: Value, x: Value, target: Value, reduction: int) -> Value:
    return unreduced(2 * (real(x, out) - real(target, out)), dy, reduction)


def reduced(losses: Value, reduction: int) -> Value:
    how = REDUCTIONS[reduction]
    return losses if how == "none" else ops.mean(losses) if how == "mean" else ops.sum(losses)


def unreduced(slopes: Value, dy: Value, reduction: int) -> Value:
    scaled = slopes * widen(dy)
    return scaled / math.prod(slopes.shape) if REDUCTIONS[reduction] == "mean" else scaled


@lowers(aten.huber_loss, role=Role.REDUCTION)
def huber_loss(out: Type, x: Value, target: Value, reduction: int, delta: float) -> Value:
    d = abs(real(x, out) - real(target, out))
    near = ops.where(d < delta, d, 0)
    return reduced(ops.where(d < delta, 0.5 * near * near, delta * (d - 0.5 * delta)), reduction)


@lowers(aten.huber_loss_backward)
def huber_loss_backward(
    out: Type, dy: Value, x: Value, target: Value, reduction: int, delta: float
) -> Value:
    return unreduced(ops.clamp(real(x, out) - real(target, out), -delta, delta), dy, reduction)


@lowers(aten.smooth_l1_loss, role=Role.REDUCTION)
def smooth_l1_loss(out: Type, x: Value, target: Value, reduction: int, beta: float) -> Value:
    need(beta > 0, "its beta is zero")
    d = abs(real(x, out) - real(target, out))
    near = ops.where(d < beta, d, 0)
    return reduced(ops.where(d < beta, 0.5 * near * near / beta, d - 0.5 * beta), reduction)


@lowers(aten.smooth_l1_loss_backward)
def smooth_l1_loss_backward(
    out: Type, dy: Value, x: Value, target: Value, reduction: int, beta: float
) -> Value:
    need(beta > 0, "its beta is zero")
    return unreduced(ops.clamp((real(x, out) - real(target, out)) / beta, -1, 1), dy, reduction)


@lowers(aten.binary_cross_entropy_with_logits, role=Role.REDUCTION)
def binary_cross_entropy(
    out: Type, x: Value, target: Value, weight: Any, pos_weight: Any, reduction: int
) -> Value:
    how = REDUCTIONS[reduction]
    return ops.binary_cross_entropy_with_logits(x, target, weight, how, pos_weight)


class Rows:
    """The elements of `x` that a norm treats together, and parameters that broadcast over `x`."""

    def __init__(self, x: Value, axes: Sequence[int], parameter_shape: Sequence[Size]) -> None:
        self.x, self.axes, self.parameter_shape = widen(x), axes, parameter_shape
        self.count = math.prod(x.shape[axis] for axis in axes)
        self.shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]

    def mean(self, v: Value) -> Value:
        return ops.sum(v, self.axes, True) / self.count

    def moments(self) -> tuple[Value, Value]:
        mean, squares = apply("moments", self.x, self.axes)
        return mean, squares / self.count

    def statistic(self, v: Value) -> Value:
        return ops.cast(v, self.x.dtype).reshape(self.shape)

    def parameter(self, p: Value) -> Value:
        return ops.cast(p, self.x.dtype).reshape(self.parameter_shape)

    def backward(
        self, dy: Value, mean: Value, rstd: Value, weight: Value | None, *, fixed: bool = False
    ) -> list[Value]:
        """The gradients of x, the weight and the bias. `fixed` statistics do not depend on x."""
        dy, rstd = ops.cast(dy, self.x.dtype).reshape(self.x.shape), self.statistic(rstd)
        unit = (self.x - self.statistic(mean)) * rstd

        def weighted(v: Value) -> Value:
            return v if weight is None else v * self.parameter(weight)

        # Along some of a row's axes the parameters are constant, and so come out of the sums.
        constant = [axis for axis in self.axes if same(self.parameter_shape[axis], 1)]
        varying = [axis for axis in self.axes if axis not in constant]
        aligned, plain = (ops.sum(v, constant, True) if constant else v for v in (dy * unit, dy))

        def finished(v: Value) -> Value:
            return (ops.sum(v, varying, True) if varying else v) / self.count

        dunit = weighted(dy)
        if not fixed:
            along_unit = weighted(aligned) if constant else dunit * unit
            dunit = dunit - unit * finished(along_unit) - finished(weighted(plain))
        sums = [ops.sum_to_shape(terms, self.parameter_shape) for terms in (aligned, plain)]
        return [dunit * rstd, *sums]


def shaped(out: Sequence[Type | None], values: Sequence[Value]) -> list[Value | None]:
    return [wanted and v.reshape(wanted.shape) for wanted, v in zip(out, values, strict=True)]


def last_axes(x: Value, count: int) -> Rows:
    first = x.ndim - count
    return Rows(x, range(first, x.ndim), [*[1] * first, *x.shape[first:]])


def groups_of(x: Value, batch: Size, channels: Size, places: Size, groups: int) -> Rows:
    """The places keep their own axes, since they may lie in memory in any order."""
    split, rest = (groups, channels // groups), x.shape[2:]
    return Rows(
        x.reshape(batch, *split, *rest), range(2, x.ndim + 1), (1, *split, *[1] * len(rest))
    )


def channels_of(x: Value) -> Rows:
    return Rows(x, (0, *range(2, x.ndim)), (1, x.shape[1], *[1] * (x.ndim - 2)))


def statistics_of(rows: Rows, eps: float) -> list[Value]:
    """They are nodes that the norm's result has too."""
    mean, variance = rows.moments()
    return [mean, ops.rsqrt(variance + eps)]


def normalized(out: Any, y: Value, rows: Rows, eps: float) -> list[Value | None]:
    return shaped(out, [y, *map(ops.stop_gradient, statistics_of(rows, eps))])


@lowers(aten.native_layer_norm, role=Role.REDUCTION)
def layer_norm(out: Any, x: Value, last: Any, weight: Any, bias: Any, eps: float) -> Any:
    y = ops.layer_norm(x, x.shape[x.ndim - len(last) :], weight, bias, eps)
    return normalized(out, y, last_axes(x, len(last)), eps)


@lowers(aten.native_layer_norm_backward, role=Role.REDUCTION)
def layer_norm_backward(
    out: Any, dy: Value, x: Value, last: Any, mean: Value, rstd: Value, weight: Any, *rest: Any
) -> Any:
    return shaped(out, last_axes(x, len(last)).backward(dy, mean, rstd, weight))


@lowers(aten._fused_rms_norm, role=Role.REDUCTION)
def rms_norm(out: Any, x: Value, last: Any, weight: Any, eps: float | None) -> Any:
    rows = last_axes(x, len(last))
    if eps is None:
        eps = 2.0**-52 if x.dtype == DType.f64 else 2.0**-23
    rstd = ops.rsqrt(rows.mean(rows.x * rows.x) + eps)
    return shaped(
        out, [ops.rms_norm(x, x.shape[x.ndim - len(last) :], weight, eps), ops.stop_gradient(rstd)]
    )


@lowers(aten._fused_rms_norm_backward, role=Role.REDUCTION)
def rms_norm_backward(
    out: Any, dy: Value, x: Value, last: Any, rstd: Value, weight: Any, wanted: Any
) -> Any:
    rows = last_axes(x, len(last))
    dy, rstd = ops.cast(dy, rows.x.dtype), rows.statistic(rstd)
    unit = rows.x * rstd
    dunit = dy if weight is None else dy * rows.parameter(weight)
    dx = (dunit - unit * rows.mean(dunit * unit)) * rstd
    return shaped(out, [dx, ops.sum_to_shape(dy * unit, rows.parameter_shape)])


@lowers(aten.native_group_norm, role=Role.REDUCTION)
def group_norm(out: Any, x: Value, weight: Any, bias: Any, *rest: Any) -> Any:
    """Unlike the other norms', its statistics have gradients."""
    y = ops.group_norm(x, rest[3], weight, bias, rest[4])
    return shaped(out, [y, *statistics_of(groups_of(x, *rest[:4]), rest[4])])


@lowers(aten.native_group_norm_backward, role=Role.REDUCTION)
def group_norm_backward(
    out: Any, dy: Value, x: Value, mean: Value, rstd: Value, weight: Any, *rest: Any
) -> Any:
    return shaped(out, groups_of(x, *rest[:4]).backward(dy, mean, rstd, weight))


@lowers(aten._native_batch_norm_legit.no_stats, role=Role.REDUCTION)
def batch_norm_alone(
    out: Any, x: Value, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    need(training, "it has no statistics to use")
    return normalized(
        out, ops.batch_norm(x, None, None, weight, bias, True, eps), channels_of(x), eps
    )


@lowers(aten._native_batch_norm_legit_functional, role=Role.REDUCTION)
def batch_norm(
    out: Any, x: Value, weight: Any, bias: Any, old_mean: Value, old_var: Value, *rest: Any
) -> Any:
    training, momentum, eps = rest
    if not training:
        used = batch_norm_fixed(out[:3], x, weight, bias, old_mean, old_var, momentum, eps)
        return [*used, old_mean, old_var]
    rows = channels_of(x)
    mean, variance = rows.moments()
    moved = [
        ops.stop_gradient(rows.statistic(old) * (1 - momentum) + new * momentum)
        for old, new in ((old_mean, mean), (old_var, variance * rows.count / (rows.count - 1)))
    ]
    used = batch_norm_alone(out[:3], x, weight, bias, training, momentum, eps)
    return [*used, *shaped(out[3:], moved)]


@lowers(aten._native_batch_norm_legit_no_training)
def batch_norm_fixed(
    out: Any, x: Value, weight: Any, bias: Any, mean: Value, var: Value, momentum: Any, eps: float
) -> Any:
    rows = channels_of(x)
    used = rows.statistic(mean), ops.rsqrt(rows.statistic(var) + eps)
    # Outside training, CUDA saves the statistics that it used, and the CPU saves none.
    saved = [ops.full((0,), 0)] * 2 if same(out[1].shape[0], 0) else shaped(out[1:], used)
    return [ops.batch_norm(x, mean, var, weight, bias, False, eps), *saved]


@lowers(aten.native_batch_norm_backward, role=Role.REDUCTION)
def batch_norm_backward(out: Any, dy: Value, x: Value, weight: Any, *rest: Any) -> Any:
    running_mean, running_var, mean, rstd, training, eps, _ = rest
    if not training:
        mean, rstd = running_mean, ops.rsqrt(widen(running_var) + eps)
    return shaped(out, channels_of(x).backward(dy, mean, rstd, weight, fixed=not training))
