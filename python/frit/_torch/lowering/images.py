"""Convolutions and pools. On CUDA they stay with cuDNN and ATen."""

import math
from typing import Any, cast

from torch import fx

from frit import _ops as ops
from frit._torch.lowering.table import Role, Type, aten, lowers
from frit._torch.sizes import hint_of
from frit._values import Value, apply
from frit._values.lowering import check_convolution, need

# Each call moves the weight's channels last, which an output of fewer places does not repay.
LEAST_PLACES = 512


def check_pool(node: fx.Node) -> None:
    image = node.all_input_nodes[0].meta["val"]
    need(image.is_cpu and image.is_floating_point(), "pooling")


def check_values_alone(node: fx.Node) -> None:
    check_pool(node)
    need(all(user.args[1] == 0 or not user.users for user in node.users), "pooling")


def check_faster(node: fx.Node) -> None:
    """The first call's sizes decide it."""
    result, weight = node.meta["val"], cast(fx.Node, node.args[1]).meta["val"]
    need(result.is_cpu, "a convolution")
    is_depthwise = hint_of(weight.shape[1]) == 1 and node.args[-1] != 1
    need(not is_depthwise, "a convolution")
    window = math.prod(map(hint_of, weight.shape[2:]))
    if window not in (1, math.prod(cast(list[Any], node.args[3]))):
        is_transposed = node.args[6]
        need(not is_transposed and weight.ndim < 5, "a convolution")
        places = math.prod(map(hint_of, (result.shape[0], *result.shape[2:])))
        need(places >= min(LEAST_PLACES, hint_of(weight.shape[0])), "a convolution")


@lowers(aten.convolution.default, role=Role.REDUCTION, check=check_faster)
def convolution(out: Type, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    *lists, is_transposed, _, groups = rest
    rank = x.ndim - 2
    need(rank == weight.ndim - 2, "a convolution")
    steps, pads, gaps = (list(each) * (rank // len(each)) for each in lists)
    check_convolution(out.dtype, groups, [weight.shape[0] // groups, weight.shape[1]])
    gives = "input" if is_transposed else "output"
    y: Value = apply("convolve", x, weight, gives, out.shape[2:], steps, pads, gaps, groups)
    return y if bias is None else y + bias.reshape(out.shape[1], *[1] * rank)


@lowers(aten.max_pool2d_with_indices.default, role=Role.REDUCTION, check=check_values_alone)
def max_pool(out: list[Type], x: Value, kernel: Any, steps: Any, *rest: Any) -> list[Value]:
    y = ops.max_pool2d(x, kernel, steps or None, *rest)
    return [y.reshape(out[0].shape), ops.full(out[1].shape, 0, out[1].dtype)]


@lowers(aten.avg_pool2d.default, role=Role.REDUCTION, check=check_pool)
def avg_pool(out: Type, x: Value, kernel: Any, steps: Any, *rest: Any) -> Value:
    return ops.avg_pool2d(x, kernel, steps or None, *rest).reshape(out.shape)
