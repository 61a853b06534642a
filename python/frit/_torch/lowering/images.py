"""Convolutions and pools. On CUDA they stay with cuDNN and ATen."""

from typing import Any

from torch import fx

from frit import _ops as ops
from frit._torch.lowering.table import Role, Type, aten, lowers
from frit._values import Value, apply
from frit._values.lowering import check_convolution, need


def check_pool(node: fx.Node) -> None:
    image = node.all_input_nodes[0].meta["val"]
    need(image.is_cpu and image.is_floating_point(), "pooling")


def check_values_alone(node: fx.Node) -> None:
    check_pool(node)
    need(all(user.args[1] == 0 or not user.users for user in node.users), "pooling")


def check_on_cpu(node: fx.Node) -> None:
    need(node.meta["val"].is_cpu, "a convolution")


@lowers(aten.convolution.default, role=Role.REDUCTION, check=check_on_cpu)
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
