"""Finds the inputs of a graph that a program can update where they lie.

AOTAutograd's graph computes the new value of an input as a new tensor, and ends by copying that.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx

from frit._torch.coverage import Coverage, computes
from frit._torch.lowering.table import Role, aten
from frit._torch.region import role_of
from frit._torch.sizes import SIZE_QUERIES, expr_of, is_dense, order_of


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def final_copies(graph: fx.Graph) -> list[fx.Node] | None:
    """The graph's mutations. None unless each is a copy to an input, after all the work."""
    copies: list[Any] = []
    for node in graph.nodes:
        if node.target is aten.copy_.default and node.args[0].op == "placeholder":
            copies.append(node)
        elif mutates(node) or (copies and computes(node)):
            return None
    return copies if len({node.args[0] for node in copies}) == len(copies) else None


def may_alias(node: fx.Node) -> bool:
    """Whether its result may have the memory of an argument."""
    schema = getattr(node.target, "_schema", None)
    return (
        schema is None
        or role_of(node) is Role.VIEW
        or any(result.alias_info is not None for result in schema.returns)
    )


def uses_of(tensor: fx.Node, is_view: Callable[[fx.Node], bool]) -> Iterator[fx.Node]:
    """The nodes that use it, also through such views."""
    seen, stack = set(), list(tensor.users)
    while stack:
        if (user := stack.pop()) not in seen and user.target not in SIZE_QUERIES:
            seen.add(user)
            if is_view(user):
                stack += user.users
            else:
                yield user


class Mutation:
    """One final copy, whose source frit computes."""

    def __init__(self, copy: fx.Node, coverage: Coverage) -> None:
        self.copy = copy
        self.target, self.source = copy.all_input_nodes

        def is_view(node: fx.Node) -> bool:
            if node.target is operator.getitem:
                return is_view(node.all_input_nodes[0])
            return node.op != "output" and not mutates(node) and may_alias(node)

        self.readers = [
            x for x in uses_of(self.target, is_view) if x is not copy and x.op != "output"
        ]
        """Of the old value. An output that is a view of the input shows the new one either way."""

        old, new = self.target.meta["val"], self.source.meta["val"]
        users = [x for x in uses_of(self.source, is_view) if x is not copy]
        seen_by_aten = any(x not in coverage.lowered for x in users)
        self.can_stand_in = not any(x.op == "output" for x in users) and (
            not seen_by_aten or (is_dense(old) and order_of(old) == order_of(new))
        )
        """Whether the updated input can serve the other users of the source."""


def mutations_among(copies: list[fx.Node], coverage: Coverage) -> Iterator[Mutation]:
    for copy in copies:
        if len(copy.all_input_nodes) != 2 or copy.args[1] not in coverage.lowered:
            continue
        old, new = (x.meta["val"] for x in copy.all_input_nodes)
        types = [(x.dtype, x.device, list(map(expr_of, x.shape))) for x in (old, new)]
        if types[0] == types[1] and old.device == coverage.device:
            yield Mutation(copy, coverage)
