"""Softmax, norms, pooling, convolution and losses."""

import math
from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._values import Value, apply, size_arithmetic
from frit._values.lowering import check_convolution, need, require_sizes, widen, with_gradient_of
from frit._values.trace import active
from frit.paddle.lowering.sizes import fixed_list
from frit.paddle.lowering.table import Role, lowers, real
from frit.paddle.program import Node

# On the CPU, Paddle takes no logit to be further than this below the largest of its row. So no
# probability is 0, and no loss is infinite. Its gradients take no notice.
LOWEST_LOGIT = -64.0


class Logits:
    """The forward values of softmax and its kin. They carry no gradient."""

    def __init__(self, x: Value, axis: int) -> None:
        x = ops.stop_gradient(real(x))
        self.axes = [axis % x.ndim]
        self.top = apply("reduce", x, self.axes, "max")
        self.shifted = x - self.top
        # Raising the lowest terms would not change this by a bit.
        self.total = ops.sum(ops.exp(self.shifted), self.axes, True)
        self.lowest = LOWEST_LOGIT if active("softmax").is_for_cpu else -math.inf

    def probabilities(self) -> Value:
        return ops.maximum(ops.exp(self.shifted), math.exp(self.lowest)) * (1 / self.total)

    def logarithms(self, shifted: Value) -> Value:
        return ops.maximum(shifted, self.lowest) - ops.log(self.total)


@lowers("softmax", "log_softmax", role=Role.REDUCTION)
def softmax(out: Node, x: Value, axis: int) -> Value:
    if x.ndim == 0:
        return with_gradient_of(x * 0, ops.full((), float(out.op == "softmax")))
    logits, x = Logits(x, axis), real(x)
    if out.op == "log_softmax":
        y = logits.logarithms(logits.shifted)
        return with_gradient_of(x - ops.sum(ops.exp(y) * x, axis, True), y)
    y = logits.probabilities()
    return with_gradient_of(y * (x - ops.sum(y * x, axis, True)), y)


@lowers("cross_entropy_with_softmax", role=Role.REDUCTION)
def cross_entropy(
    out: Node, x: Value, label: Value, soft: bool, of_logits: bool, _: bool, ignored: int, axis: int
) -> list[Value]:
    need(of_logits, "it takes probabilities")
    logits, x, axis = Logits(x, axis), real(x), axis % x.ndim
    p = logits.probabilities()
    if soft:
        require_sizes(label.shape, x.shape)
        label = widen(label)
        loss = -ops.sum(label * logits.logarithms(logits.shifted), axis, True)
        return [p, with_gradient_of(ops.sum((p - label) * x, axis, True), loss)]
    shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
    require_sizes(label.shape, shape)
    label = ops.cast(label, DType.i64)
    counts = label != ignored
    picked = ops.gather(ops.stop_gradient(x), axis, ops.where(counts, label, 0))
    loss = ops.where(counts, -logits.logarithms(picked - logits.top), 0)
    # frit's own takes the classes along axis 1.
    rows = x.permute([*(at for at in range(x.ndim) if at != axis), axis])
    rows = rows.reshape(math.prod(shape), x.shape[axis])
    plain = ops.cross_entropy(rows, label.reshape(-1), None, ignored, "none")
    return [p, with_gradient_of(plain.reshape(shape), loss)]


@lowers("sigmoid_cross_entropy_with_logits")
def binary_cross_entropy(
    out: Node, x: Value, label: Value, weight: Value | None, normalize: bool, ignored: int
) -> Value:
    need(weight is None and not normalize, "it has weights or is normalized")
    require_sizes(label.shape, x.shape)
    loss = ops.binary_cross_entropy_with_logits(real(x), real(label), None, "none")
    return ops.where(ops.trunc(label) == ignored, 0, loss)


@lowers("huber_loss")
def huber_loss(out: Node, x: Value, label: Value, delta: float) -> Value:
    require_sizes(label.shape, x.shape)
    d = abs(real(x) - real(label))
    return ops.where(d <= delta, 0.5 * d * d, delta * (d - 0.5 * delta))


@lowers("label_smooth")
def label_smooth(out: Node, label: Value, prior: Value | None, share: float) -> Value:
    need(prior is None, "it has a prior")
    return (1 - share) * real(label) + share / label.shape[-1]


@lowers("layer_norm", role=Role.REDUCTION)
def layer_norm(out: Node, x: Value, scale: Any, bias: Any, eps: float, first: int) -> Value:
    shape = x.shape[first:]
    scale, bias = (None if p is None else widen(p).reshape(shape) for p in (scale, bias))
    return ops.layer_norm(real(x), shape, scale, bias, eps)


def widened(parameter: Value | None) -> Value | None:
    return None if parameter is None else widen(parameter)


def channels_first(x: Value, layout: str) -> Value:
    return x if layout.startswith("NC") else x.permute(0, x.ndim - 1, *range(1, x.ndim - 1))


def in_layout(y: Value, layout: str) -> Value:
    return y if layout.startswith("NC") else y.permute(0, *range(2, y.ndim), 1)


@lowers("batch_norm", role=Role.REDUCTION)
def batch_norm(out: Node, x: Value, mean: Value, variance: Value, *rest: Any) -> list[Any]:
    """The momentum weighs the old statistics, and the running variance is biased."""
    scale, bias, _, momentum, eps, layout, _, _ = rest
    x = channels_first(real(x), layout)
    old = [ops.stop_gradient(widen(p)) for p in (mean, variance)]
    trains = bool(out.copied)
    y = ops.batch_norm(x, old[0], old[1], widened(scale), widened(bias), trains, eps)
    y = in_layout(y, layout)
    if not trains:
        return [y, *old]
    axes = [0, *range(2, x.ndim)]
    count = math.prod(x.shape[at] for at in axes)
    # With fewer values, Paddle neither normalizes nor updates, and so gets the call.
    require_sizes([size_arithmetic("min", count, 2)], [2])
    centre, squares = apply("moments", x, axes)
    seen = centre, squares / count
    moved = (
        a * momentum + b.reshape(a.shape) * (1 - momentum) for a, b in zip(old, seen, strict=True)
    )
    return [y, *map(ops.stop_gradient, moved)]


@lowers("instance_norm", role=Role.REDUCTION)
def instance_norm(out: Node, x: Value, scale: Any, bias: Any, eps: float) -> Value:
    need(x.ndim > 2, "its tensor has no axes but the batch and the channels")
    return ops.instance_norm(real(x), widened(scale), widened(bias), eps)


@lowers("group_norm", role=Role.REDUCTION)
def group_norm(out: Node, x: Value, scale: Any, bias: Any, eps: float, *rest: Any) -> Value:
    groups, layout = rest
    need(scale is not None or not out.needs_gradient, "Paddle has its own gradient for no scale")
    y = ops.group_norm(channels_first(real(x), layout), groups, widened(scale), widened(bias), eps)
    return in_layout(y, layout)


@lowers("pool2d", role=Role.REDUCTION)
def global_pool(out: Node, x: Value, size: Any, *rest: Any) -> Value:
    layout, kind, is_global, adaptive, _ = rest[4:]
    need(kind == "avg" and (is_global or (adaptive and fixed_list(size) == [1, 1])), "pooling")
    return ops.mean(real(x), (2, 3) if layout == "NCHW" else (1, 2), True)


@lowers("conv2d", "depthwise_conv2d", role=Role.REDUCTION)
def convolution(out: Node, x: Value, weight: Value, steps: Any, pads: Any, *rest: Any) -> Value:
    padding, gaps, groups, layout = rest
    if out.op == "depthwise_conv2d":
        gaps, groups = groups, gaps
    pads = [0, 0] if padding == "VALID" else list(pads)
    need(padding != "SAME" and (len(pads) == 2 or pads[::2] == pads[1::2]), "a convolution")
    check_convolution(x.dtype, groups, [weight.shape[0] // groups, weight.shape[1]])
    y = ops.conv2d(
        channels_first(x, layout), weight, None, steps, pads[:: len(pads) // 2], gaps, groups
    )
    return in_layout(y, layout)
