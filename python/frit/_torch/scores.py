"""Has the backward graph compute attention's scores again, so that neither graph stores them.

PyTorch's partition never repeats a matmul by itself. This picks scores as fusion/tiles/repeat does
for frit's own gradients.
"""

import operator
from typing import cast

from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from frit._torch.heads import cotangents_by_node, hint_of, is_lowered
from frit._torch.lowering.products import IN_CHAIN, PRODUCTS
from frit._torch.lowering.table import aten

MOST_DEPTH = 256
LONGEST_KEPT_ROW = 128
SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default, aten.amax.default)


def chain_from(seed: fx.Node, backward: dict[fx.Node, set[fx.Node]]) -> list[fx.Node]:
    """The scores and all that is as large, up to the products that consume them."""
    scores: Tensor = seed.meta["val"]
    depth = cast(fx.Node, seed.args[-1]).meta["val"].shape[-2] if scores.ndim > 1 else 0
    if not (scores.is_cpu and 0 < hint_of(depth) <= MOST_DEPTH):
        return []
    rows, columns = scores.shape[-2:]
    if isinstance(columns, int) and columns <= LONGEST_KEPT_ROW:
        return []
    is_scores = (scores.ndim > 2 or not isinstance(columns, int)) and (
        statically_known_true(rows == columns) or not isinstance(columns, int)
    )
    wide, is_consumed = [seed], False
    for node in wide:
        for user in (x for x in node.users if x not in backward and x not in wide):
            value = user.meta.get("val")
            is_scores |= user.target in SOFTMAXES
            if user.target in PRODUCTS:
                is_consumed = True
            elif user.op == "output":
                return []
            elif user.target is aten.native_dropout.default:
                wide.append(user)
            elif isinstance(value, Tensor | tuple | list) and not is_lowered(user):
                return []
            elif isinstance(value, Tensor) and hint_of(value.numel()) == hint_of(scores.numel()):
                wide.append(user)
    return wide if is_scores and is_consumed else []


def from_sizes_alone(graph: fx.Graph) -> set[fx.Node]:
    """Such as a causal mask, which costs less to compute than to read."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        tensors = [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), Tensor)]
        if is_lowered(node) and node.target is not operator.getitem and found.issuperset(tensors):
            found.add(node)
    return found


def chains_in(graph: fx.Graph) -> list[fx.Node]:
    backward = cotangents_by_node(graph)
    seeds = [x for x in graph.nodes if x.target in PRODUCTS and x not in backward]
    return [node for seed in seeds for node in chain_from(seed, backward)]


def repeat_scores(joint: fx.Graph) -> None:
    """Dropouts must have been split, since their masks are to be saved."""
    if not (
        pending := [x for x in chains_in(joint) if is_lowered(x) and "recompute" not in x.meta]
    ):
        return
    free, seen = from_sizes_alone(joint), set(pending)
    for node in pending:
        node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, IN_CHAIN: True}
        for operand in (x for x in node.all_input_nodes if x not in seen):
            seen.add(operand)
            if operand in free and "recompute" not in operand.meta:
                pending.append(operand)
            else:
                # Without this, it would be saved as the input of a checkpoint.
                operand.meta.setdefault("ac_graph_id", 0)
