"""Changes to PyTorch's graphs that let frit fuse more and save less for the backward pass."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from frit import _core
from frit._torch.heads import partition_with_heads
from frit._torch.region import DTYPES, inverse
from frit._torch.sizes import order_of

aten: Any = torch.ops.aten

# In columns.
WIDE_PRODUCT = 8192
PANEL_PER_THREAD = 256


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
        g = torch.where(kept, dy[0], 0)
        classes = torch.arange(x.shape[1], device=x.device).view(-1, *[1] * (x.ndim - 2))
        return (x - top).exp() * (g / total) - torch.where(classes == label, g, 0), None, None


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


def addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """On the CPU the bias costs a pass of its own, unless it joins the next kernel."""
    exact = a.dtype in (torch.float32, torch.float64) and bias.ndim == 1
    return a.mm(b) + bias if a.is_cpu and exact and beta == alpha == 1 else NotImplemented


def bmm(a: Tensor, b: Tensor) -> Any:
    """einsum, and frozen weights after a slice, spell a product by one matrix as a batch."""
    if statically_known_true(b.shape[0] == 1):
        product = a.squeeze(0).mm(b.squeeze(0))
    elif all(map(statically_known_true, (b.shape[0] > 1, b.stride(0) == 0, a.stride(2) == 1))):
        product = a.flatten(0, 1).mm(b[0])
    else:
        return NotImplemented
    # Autograd would not let the caller change a view in place.
    return aten._unsafe_view(product, (*a.shape[:2], b.shape[2]))


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {aten.addmm.default: addmm, aten.bmm.default: bmm}


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    """The min-cut, after spelling views in the ways that it knows are free to repeat."""
    graph = joint.graph
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        node.target = aten.alias.default
    for node in graph.find_nodes(op="call_function", target=aten.transpose.int):
        x, a, b = node.args
        if axes := list(range(node.meta["val"].ndim)):
            axes[a], axes[b] = axes[b], axes[a]
            node.target, node.args = aten.permute.default, (x, axes)
    return partition_with_heads(min_cut_rematerialization_partition, joint, inputs, **options)


def dropout_mask(shape: Sequence[int], order: tuple[int, ...], p: float) -> Tensor:
    """Draws from the generator exactly as ATen's dropout does on the CPU."""
    return torch.empty_permuted(shape, order, dtype=torch.bool, device="cpu").bernoulli_(1 - p)


dropout_mask.tags = (torch.Tag.nondeterministic_seeded,)  # type: ignore[attr-defined]


def split_dropout(graph: fx.Graph) -> None:
    """Leaves only the mask to ATen, so that the work on both sides of a dropout fuses."""

    def add(value: Any, target: Any, *args: Any) -> fx.Node:
        made = graph.call_function(target, args)
        made.meta["val"] = value
        return made

    for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        x, p, training = node.args
        y, mask = node.meta["val"]
        order = order_of(mask)
        if not (y.is_cpu and training and isinstance(p, float) and 0 < p < 1 and order):
            continue
        with graph.inserting_before(node):
            shape = [
                size if isinstance(size, int) else add(size, aten.sym_size.int, x, axis)
                for axis, size in enumerate(mask.shape)
            ]
            drawn = add(mask, dropout_mask, shape, order, p)
            parts = add(y, aten.native_dropout_backward.default, x, drawn, 1 / (1 - p)), drawn
        for user in list(node.users):
            assert user.target is operator.getitem
            user.replace_all_uses_with(parts[user.args[1]])
            graph.erase_node(user)
        graph.erase_node(node)


def scatter_whole_rows(graph: fx.Graph) -> None:
    """Puts last the axes that a scatter-add does not index, if its values are dense along one.

    It then adds vectors, not single elements. The gradient of a resized channels-last image is one.
    """

    def permuted(x: fx.Node, axes: list[int]) -> fx.Node:
        made = graph.call_function(aten.permute.default, (x, axes))
        made.meta["val"] = x.meta["val"].permute(axes)
        return made

    for node in graph.find_nodes(op="call_function", target=aten._unsafe_index_put.default):
        x, indices, values, *accumulate = node.args
        given = [index.meta["val"] for index in indices if index is not None]
        whole, rank = len(indices) - len(given), x.meta["val"].ndim
        order = order_of(values.meta["val"])
        if not (
            accumulate == [True]
            and len(indices) == rank > whole
            and None not in indices[whole:]
            and all(index.dtype == torch.int64 for index in given)
            and order
            and len(order) == whole + max(index.ndim for index in given)
            and order[-1] < whole
        ):
            continue
        axes = [*range(whole, rank), *range(whole)]
        with graph.inserting_before(node):
            rows = permuted(values, [*range(whole, len(order)), *range(whole)])
            put = graph.call_function(node.target, (permuted(x, axes), indices[whole:], rows, True))
            put.meta["val"] = node.meta["val"].permute(axes)
            node.target, node.args = aten.clone.default, (permuted(put, inverse(tuple(axes))),)


def pooled_mm(a: Tensor, b: Tensor) -> Tensor:
    """A very wide product, such as logits, goes by panels that stay in the threads' caches."""
    rows, columns = a.shape[0], b.shape[1]
    out: Tensor = _core.empty_matrix(a, rows, columns)
    if columns >= WIDE_PRODUCT and rows > 1 and a.dtype == torch.float32:
        width = PANEL_PER_THREAD * torch.get_num_threads()
        for panel, part in zip(b.split(width, 1), out.split(width, 1), strict=True):
            torch.mm(a, panel, out=part)
        return out
    return torch.mm(a, b, out=out)


def pool_products(graph: fx.Graph) -> None:
    """malloc gives large blocks back to the system, and each step faults them in again."""
    for node in graph.find_nodes(op="call_function", target=aten.mm.default):
        tensors = [x.meta.get("val") for x in (node, *node.all_input_nodes)]
        if all(
            isinstance(x, Tensor) and x.is_cpu and x.layout == torch.strided and x.dtype in DTYPES
            for x in tensors
        ):
            node.target = pooled_mm


METHODS = {
    aten.view.default: "view",
    aten.t.default: "t",
    aten.permute.default: "permute",
    aten.transpose.int: "transpose",
    aten.unsqueeze.default: "unsqueeze",
    aten.sym_size.int: "size",
}


def call_methods(graph: fx.Graph) -> None:
    """Most calls left in a graph are views, and a tensor's method costs less than its op."""
    for node in graph.nodes:
        if node.op == "call_function" and node.target in METHODS and not node.kwargs:
            with graph.inserting_before(node):
                node.replace_all_uses_with(graph.call_method(METHODS[node.target], node.args))
            graph.erase_node(node)
