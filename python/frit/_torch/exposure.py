"""Tensors that the caller may change between the forward and the backward pass.

frit saves what is cheapest, which need not be what eager saves. Autograd refuses a backward pass
once it has seen one of them change. This keeps most programs that eager accepts from being refused.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from torch import fx

from frit._torch.lowering.table import Role, aten
from frit._torch.region import role_of

EXPOSED = "frit_exposed"
"""In the `meta` of a node that must be copied if it is saved."""
LOSSES = (aten.cross_entropy_loss.default, aten._log_softmax.default)


def base_of(node: fx.Node) -> fx.Node:
    """The node whose memory it has."""
    while True:
        view = node.all_input_nodes[0] if node.target is operator.getitem else node
        if role_of(view) is not Role.VIEW:
            return node
        node = view.all_input_nodes[0]


def paths_to_losses(graph: fx.Graph) -> Iterator[list[fx.Node]]:
    """For each loss, its logits and the views and elementwise ops before them, backward."""
    for loss in (node for node in graph.nodes if node.target in LOSSES):
        path = loss.all_input_nodes[:1]
        while role_of(path[-1]) in (Role.PLAIN, Role.VIEW) and path[-1].all_input_nodes:
            path.append(path[-1].all_input_nodes[0])
        yield path


def mark_exposed(results: Sequence[Any]) -> None:
    """For results that eager does not save. Logits are too large to copy on the off chance."""
    if nodes := [base_of(y) for y in results if isinstance(y, fx.Node)]:
        logits = {node for path in paths_to_losses(nodes[0].graph) for node in path}
        for node in set(nodes) - logits:
            node.meta[EXPOSED] = True


def is_explicit_copy(node: fx.Node) -> bool:
    """A `clone` is how a user keeps an input from being saved, or a saved tensor from changing."""
    if node.target is not aten.clone.default or node.kwargs:
        return False
    is_returned = any(user.op == "output" for user in node.users)
    source = base_of(node.all_input_nodes[0])
    return source.op == "placeholder" or (is_returned and EXPOSED not in node.meta)
