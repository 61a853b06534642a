"""Gives frit the matmuls of a loss head, so that it can stream them and never hold the logits.

A head is a wide product whose columns are reduced, and that nothing but its own gradients
multiplies again. The gradients must be computed beside the loss, while a block of logits exists. So
they move to the forward graph with the loss's cotangent taken for 1, and the backward graph only
scales them. This picks the candidates; fusion/tiles decides what goes row by row.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

from frit._torch.graphs import add_call, tensors_in
from frit._torch.linearity import is_linear
from frit._torch.lowering.products import IN_CHAIN, MATRIX_PRODUCTS, PRODUCTS
from frit._torch.lowering.table import Role, aten
from frit._torch.region import DTYPES, role_of
from frit._torch.sizes import SIZE_QUERIES, expr_of

SCALES = "frit_scales_a_gradient"


@dataclass
class Head:
    wide: list[fx.Node]
    readers: list[fx.Node] = field(default_factory=list)
    """Of the wide values, and not wide themselves."""

    def mark(self) -> None:
        for node in self.wide + self.readers:
            node.meta[IN_CHAIN] = True


def hint_of(size: int | torch.SymInt) -> int:
    """A size in the call that is being compiled, read without a guard; 0 if data decides it."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def around(seed: fx.Node) -> Head | None:
    """The wide values that follow from a product, if frit can compute all that reads them."""
    product: Tensor = seed.meta["val"]
    depth, width = cast(fx.Node, seed.args[-1]).meta["val"].shape[0], product.shape[1]
    if product.dtype not in DTYPES or not 0 < 2 * hint_of(depth) <= hint_of(width):
        return None

    def is_wide(x: Tensor) -> bool:
        return any(
            expr_of(size).free_symbols == expr_of(width).free_symbols
            and 2 * hint_of(size) > hint_of(width)
            and expr_of(x.numel()) != expr_of(size)
            for size in x.shape
        )

    head, seen = Head([seed]), {seed}
    for node in head.wide:
        for user in (user for user in node.users if user not in seen):
            seen.add(user)
            results = tensors_in(user.meta.get("val"))
            if user.target in MATRIX_PRODUCTS:
                head.readers.append(user)
            elif (
                user.op == "output" or user.target in PRODUCTS or (results and not is_lowered(user))
            ):
                return None
            elif results:
                (head.wide if any(map(is_wide, results)) else head.readers).append(user)
    return head


def is_lowered(node: fx.Node) -> bool:
    return node.target is operator.getitem or role_of(node) is not None


def heads_in(graph: fx.Graph, backward: Any = ()) -> Iterator[Head]:
    """`backward` holds the nodes that depend on a cotangent."""
    for seed in [x for x in graph.nodes if x.target in MATRIX_PRODUCTS and x not in backward]:
        if (head := around(seed)) is None:
            continue
        forward = [node for node in head.readers if node not in backward]
        later = [node for node in head.wide[1:] + forward if node not in backward]
        # A projection that is only cut apart, as into queries, keys and values, is no head.
        reduces = any(role_of(node) is Role.REDUCTION for node in later)
        if forward and reduces and not any(node.target in PRODUCTS for node in forward):
            yield head


def mark_heads(graph: fx.Graph) -> None:
    """Those that have no gradients, as in evaluation."""
    for head in heads_in(graph):
        head.mark()


def cotangents_by_node(joint: fx.Graph) -> dict[fx.Node, set[fx.Node]]:
    found: dict[fx.Node, set[fx.Node]] = {}
    for node in joint.nodes:
        if node.op == "placeholder" and "tangents" in str(node.target):
            found[node] = {node}
        elif reached := [found[x] for x in node.all_input_nodes if x in found]:
            found[node] = set().union(*reached)
    return found


def leading_to(gradients: list[fx.Node], backward: Any) -> set[fx.Node]:
    found, stack = set(), list(gradients)
    while stack:
        if (node := stack.pop()) in backward and node not in found:
            found.add(node)
            stack += node.all_input_nodes
    return found


def move_gradients_forward(joint: fx.Graph) -> list[fx.Node]:
    """Gives the unscaled gradients, which the forward graph must compute."""
    backward = cotangents_by_node(joint)
    exits: dict[fx.Node, fx.Node] = {}
    for head in heads_in(joint, backward):
        gradients = [node for node in head.readers if node in backward]
        cotangents = set().union(*(backward[node] for node in gradients))
        path = leading_to(gradients, backward)
        if len(cotangents) > 1 or not all(can_move(node, path, head) for node in path):
            continue
        head.mark()
        exits |= {node: cotangent for node in gradients for cotangent in cotangents}

    unscaled: dict[fx.Node, fx.Node] = {}
    path = leading_to(list(exits), backward)
    after_inputs = next(node for node in joint.nodes if node.op != "placeholder")
    for node in [node for node in joint.nodes if node in path]:
        if node.op == "placeholder":
            value = node.meta["val"]
            with joint.inserting_before(after_inputs):
                options = {"dtype": value.dtype, "device": value.device}
                copy = add_call(joint, value, aten.full.default, list(value.shape), 1, **options)
        else:
            with joint.inserting_before(node):
                copy = joint.node_copy(node, lambda x: unscaled.get(x, x))
        copy.meta["partitioner_tag"] = "is_forward"
        unscaled[node] = copy
    for node in path - exits.keys():
        # The backward graph would compute a wide gradient again only to read its size.
        for size in [user for user in node.users if user.target in SIZE_QUERIES]:
            size.replace_input_with(node, unscaled[node])
            size.meta["partitioner_tag"] = "is_forward"
    for node, cotangent in exits.items():
        scale = cotangent
        if (value := cotangent.meta["val"]).ndim > 0:
            with joint.inserting_before(node):
                scale = add_call(joint, value.view(()), aten.view.default, cotangent, [])
        node.target, node.args, node.kwargs = aten.mul.Tensor, (unscaled[node], scale), {}
        node.meta = {"val": node.meta["val"], SCALES: True}
        unscaled[node].meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return [unscaled[node] for node in exits]


def can_move(node: fx.Node, path: set[fx.Node], head: Head) -> bool:
    value = node.meta.get("val")
    if isinstance(value, torch.SymInt):
        return True
    # An f16 gradient would underflow without the scale that its cotangent brings.
    if not isinstance(value, Tensor) or value.dtype == torch.float16:
        return False
    if node.op == "placeholder":
        return all(isinstance(size, int) and size == 1 for size in value.shape)
    return (is_lowered(node) or node in head.readers) and is_linear(node, path)


def scale_saved(gradient: Tensor, cotangent: Tensor) -> Tensor:
    """Uses the saved gradient's own memory, unless a later backward pass may need it."""
    if torch._C._autograd._get_current_graph_task_keep_graph():
        return gradient * cotangent
    return gradient if cotangent.is_cpu and cotangent.item() == 1 else gradient.mul_(cotangent)


scale_saved.is_view = True  # type: ignore[attr-defined]


def scale_in_place(graph: fx.Graph) -> None:
    """For the gradients that a backward graph returns with no further work."""

    def is_only_returned(node: fx.Node) -> bool:
        return all(
            user.op == "output" or (role_of(user) is Role.VIEW and is_only_returned(user))
            for user in node.users
        )

    for node in graph.nodes:
        if node.meta.get(SCALES) and is_only_returned(node):
            saved = node.all_input_nodes[0]
            if saved.op == "placeholder" and len(saved.users) == 1:
                node.target = scale_saved


def partition_with_heads(
    partition: Callable[..., Any], joint: fx.GraphModule, inputs: Any, **options: Any
) -> Any:
    """The moved gradients pass for outputs while `partition` runs, so that they are saved."""
    moved = move_gradients_forward(joint.graph)
    if not moved:
        return partition(joint, inputs, **options)
    count = options["num_fwd_outputs"]

    def splice(graph: fx.Graph, removed: int, added: list[fx.Node]) -> None:
        output = graph.output_node()
        results: Any = output.args[0]
        output.args = ((*results[:count], *added, *results[count + removed :]),)
        if (roles := output.meta.get("desc")) is not None:
            output.meta["desc"] = [*roles[:count], *[None] * len(added), *roles[count + removed :]]

    splice(joint.graph, 0, moved)
    forward, backward = partition(
        joint, inputs, **options | {"num_fwd_outputs": count + len(moved)}
    )
    splice(forward.graph, len(moved), [])
    forward.recompile()
    return forward, backward
