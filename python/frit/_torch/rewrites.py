"""Changes to ATen graphs that let frit fuse more and save less for the backward pass."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx.experimental.symbolic_shapes import statically_known_true

from frit._torch import foreach
from frit._torch.exposure import paths_to_losses
from frit._torch.graphs import add_call
from frit._torch.lowering.table import aten
from frit._torch.origins import WRITTEN, origin_of
from frit._torch.region import inverse
from frit._torch.sizes import order_of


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


def huber_loss(x: Tensor, target: Tensor, *options: Any) -> Any:
    """Eager's result has the input's dtype, and tracing would give it a wider target's."""
    common = torch.promote_types(x.dtype, target.dtype)
    if common == x.dtype or not x.is_floating_point():
        return NotImplemented
    return aten.huber_loss(x.to(common), target.to(common), *options).to(x.dtype)


def with_wide_statistics(norm: Any) -> Callable[..., Any]:
    """Beside f32 parameters, the CPU saves a half tensor's statistics in f32. Tracing rounds."""

    def decomposition(x: Tensor, *args: Any) -> Any:
        dtypes = {arg.dtype for arg in args if isinstance(arg, Tensor)}
        is_half = x.dtype in (torch.float16, torch.bfloat16)
        if not (x.is_cpu and is_half and dtypes == {torch.float32}):
            return NotImplemented
        y, *statistics = norm(x.float(), *args)
        return y.to(x.dtype), *statistics

    return decomposition


NORMS = (
    aten.native_layer_norm.default,
    aten.native_group_norm.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
)
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.bmm.default: bmm,
    aten.huber_loss.default: huber_loss,
    **{norm: with_wide_statistics(norm) for norm in NORMS},
    **foreach.DECOMPOSITIONS,
}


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
    return min_cut_rematerialization_partition(joint, inputs, **options)


def join_cross_entropy(graph: fx.Graph) -> None:
    """As one op it needs two numbers for each row, and not its log-probabilities."""
    for target in aten.nll_loss_forward.default, aten.nll_loss2d_forward.default:
        for node in graph.find_nodes(op="call_function", target=target):
            log_p, *rest = node.args
            if log_p.target is not aten._log_softmax.default or len(log_p.users) > 1:
                continue
            x, axis, widens = log_p.args
            rank, parts = x.meta["val"].ndim, list(node.users)
            if widens or axis % rank != min(rank - 1, 1) or [y.args[1] for y in parts] != [0]:
                continue
            parts[0].target, parts[0].args = aten.cross_entropy_loss.default, (x, *rest)
            graph.erase_node(node)
            graph.erase_node(log_p)


def part_biases_of_heads(graph: fx.Graph) -> None:
    """A head's product stays in a half type, so that its logits are never held in f32."""
    for node in {path[-1] for path in paths_to_losses(graph)}:
        if (
            node.target is aten.addmm.default
            and not node.kwargs
            and node.meta["val"].element_size() == 2
        ):
            bias, a, b = node.args
            with graph.inserting_before(node):
                product = add_call(graph, node.meta["val"], aten.mm.default, a, b)
            node.target, node.args = aten.add.Tensor, (product, bias)


def dropout_mask(
    shape: Sequence[int], order: tuple[int, ...], p: float, device: torch.device
) -> Tensor:
    """Draws exactly as ATen's dropout does on the CPU. CUDA's own dropout draws another mask."""
    return torch.empty_permuted(shape, order, dtype=torch.bool, device=device).bernoulli_(1 - p)


dropout_mask.tags = (torch.Tag.nondeterministic_seeded,)  # type: ignore[attr-defined]


def split_dropout(graph: fx.Graph) -> None:
    """Leaves only the mask to ATen, so that the work on both sides of a dropout fuses."""
    for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        x, p, training = node.args
        y, mask = node.meta["val"]
        order = order_of(mask)
        if not (training and isinstance(p, float) and 0 < p < 1 and order):
            continue
        with graph.inserting_before(node):
            shape = [
                size if isinstance(size, int) else add_call(graph, size, aten.sym_size.int, x, axis)
                for axis, size in enumerate(mask.shape)
            ]
            drawn = add_call(graph, mask, dropout_mask, shape, order, p, mask.device)
            kept = add_call(graph, y, aten.native_dropout_backward.default, x, drawn, 1 / (1 - p))
        drawn.meta[WRITTEN] = kept.meta[WRITTEN] = origin_of(node)
        for user in list(node.users):
            assert user.target is operator.getitem
            user.replace_all_uses_with((kept, drawn)[user.args[1]])
            graph.erase_node(user)
        graph.erase_node(node)


def scatter_whole_rows(graph: fx.Graph) -> None:
    """Puts last the axes that a scatter-add does not index, if its values are dense along one.

    It then adds vectors, not single elements. The gradient of a resized channels-last image is one.
    """

    def permuted(x: fx.Node, axes: list[int]) -> fx.Node:
        return add_call(graph, x.meta["val"].permute(axes), aten.permute.default, x, axes)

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
            arguments = permuted(x, axes), indices[whole:], rows, True
            put = add_call(graph, node.meta["val"].permute(axes), node.target, *arguments)
            node.target, node.args = aten.clone.default, (permuted(put, inverse(tuple(axes))),)
