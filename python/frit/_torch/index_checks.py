"""Keeps every index checked. A kernel checks only the ones that its results depend on."""

import operator
from collections.abc import Container

from torch import fx

from frit._torch.lowering.table import Role, aten
from frit._torch.region import operands, role_of

LOOKUPS = (aten.index, aten.gather, aten.index_select, aten.embedding)
# These may read only a part of their first argument.
SELECTIONS = (*LOOKUPS, aten._unsafe_index, aten.masked_select, aten.slice, aten.select)
OVERWRITES = (aten.slice_scatter, aten.select_scatter)


def packet_of(node: fx.Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def partly_read(graph: fx.Graph, lowered: Container[fx.Node]) -> set[fx.Node]:
    """The lookups that must be stored whole, since fusion would leave some of their work out."""
    whole: set[fx.Node] = set()
    found: set[fx.Node] = set()

    def reads_all(user: fx.Node, node: fx.Node) -> bool:
        if user not in lowered:
            return packet_of(user) not in (aten.sym_size, aten.sym_numel, aten.sym_stride)
        selects = packet_of(user) in SELECTIONS + OVERWRITES and user.args[0] is node
        return user in whole and node in operands(user) and not selects

    for node in reversed(graph.nodes):
        if node not in lowered:
            continue
        reading = [user for user in node.users if reads_all(user, node)]
        pieces = node.meta.get("val")
        if role_of(node) is Role.VIEW and isinstance(pieces, tuple | list):
            read = {user.args[1] for user in reading if user.target is operator.getitem}
            reading = reading if len(read) == len(pieces) else []
        if not reading and packet_of(node) in LOOKUPS:
            found.add(node)
        if reading or node in found:
            whole.add(node)
    return found
