"""A cross-entropy that saves less for its backward pass than PyTorch's does."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


class RowLosses(torch.autograd.Function):
    """Cross-entropy that saves each row's maximum and sum, and not its log-probabilities."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, label: Tensor, kept: Tensor) -> Tensor:
        top = x.amax(1, keepdim=True)
        total = (x - top).exp().sum(1, keepdim=True)
        ctx.save_for_backward(x, top, total, label, kept)
        return torch.where(kept, total.log() - (x.gather(1, label) - top), 0)

    @staticmethod
    def backward(ctx: Any, *dy: Tensor) -> tuple[Tensor, None, None]:
        x, top, total, label, kept = ctx.saved_tensors
        if torch.is_grad_enabled():
            # This gradient will be differentiated, and the saved sum is a constant to autograd.
            total = (x - top).exp().sum(1, keepdim=True)
        g = torch.where(kept, dy[0], 0)
        classes = torch.arange(x.shape[1], device=x.device).view(-1, *[1] * (x.ndim - 2))
        return (x - top).exp() * (g / total) - torch.where(classes == label, g, 0), None, None


def fits(input: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    """Whether eager takes these. Tracing has matched only the batch sizes."""
    sizes = list(zip(input.shape[2:], target.shape[1:], strict=True))
    if weight is not None:
        cast = torch.is_autocast_enabled(input.device.type)
        if weight.ndim != 1 or not (weight.dtype == input.dtype or cast):
            return False
        sizes.append((input.shape[1], weight.shape[0]))
    return input.is_floating_point() and all(guard_or_false(a == b) for a, b in sizes)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    plain = (
        input.ndim == target.ndim + 1 >= 2
        and not statically_known_true(input.shape[1] == 0)
        and target.dtype == torch.int64
        and (weight is None or not weight.requires_grad)
        and (size_average, reduce) == (None, None)
        and isinstance(label_smoothing, int | float)
        and label_smoothing == 0
        and not any(map(is_traceable_wrapper_subclass, (input, target)))
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and fits(input, target, weight)
    )
    if not plain:
        return F.cross_entropy(
            input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
        )
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    kept = target.unsqueeze(1) != ignore_index
    label = torch.where(kept, target.unsqueeze(1), 0)
    losses: Tensor = RowLosses.apply(x, label, kept)
    weights = kept
    if weight is not None:
        weights = torch.where(kept, weight[label].to(x.dtype), 0)
        losses = losses * weights
    loss = losses.squeeze(1) if reduction == "none" else losses.sum()
    if reduction == "mean":
        loss = loss / weights.sum()
    return loss if torch.is_autocast_enabled(input.device.type) else loss.to(input.dtype)


def replace_losses(module: fx.GraphModule) -> None:
    """On Dynamo's graph, since autograd's own formula is fixed once AOTAutograd has traced it."""
    for node in module.graph.find_nodes(op="call_function", target=F.cross_entropy):
        node.target = cross_entropy
    module.recompile()
