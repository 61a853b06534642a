"""Which nodes of a forward graph a gradient flows through."""

import collections
import functools
import operator
from collections.abc import Container

from torch import fx

from frit._torch.graphs import tensors_in
from frit._torch.lowering.table import Role, aten
from frit._torch.region import Region, role_of
from frit._torch.sizes import fixed_expr_of

SOURCE = "frit_source"
"""In the `meta` of each input that frit is to take a gradient by."""


def is_statistic(part: fx.Node) -> bool:
    whole = part.all_input_nodes[0].target
    return whole is aten._native_batch_norm_legit_functional.default and bool(part.args[1])


def differentiable_operands(node: fx.Node) -> list[fx.Node]:
    results = tensors_in(node.meta.get("val"))
    if node.target in (aten.detach.default, aten.copy_.default) or not any(
        y.is_floating_point() or y.is_complex() for y in results
    ):
        return []
    if node.target is operator.getitem and is_statistic(node):
        return []
    found: list[fx.Node] = []
    fx.map_arg((node.args[role_of(node) is Role.TEMPLATE :], node.kwargs), found.append)
    return found


def has_own_gradient(node: fx.Node) -> bool:
    """Whether PyTorch's is sparse, or differs from that of the lowering."""
    if node.target is aten.embedding.default:
        return any(node.args[3:]) or any(node.kwargs.values())
    if node.target is aten.gather.default:
        return any(node.kwargs.values())
    packet = getattr(node.target, "overloadpacket", None)
    return packet is aten.xlogy or node.target is aten.index_fill.int_Tensor


def varying(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that depend on the sources. Some may have no derivative all the same."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        if SOURCE in node.meta or not found.isdisjoint(differentiable_operands(node)):
            found.add(node)
    return found


def active(graph: fx.Graph) -> set[fx.Node]:
    """The nodes on the way from the sources to the results. A result that needs no gradient must
    have been detached."""
    useful = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in useful:
            useful.update(differentiable_operands(node))
    return varying(graph) & useful


def flow_through(region: Region, active: Container[fx.Node]) -> tuple[list[int], list[int]]:
    """The arguments that get gradients, and for each output a bit for each that it leads to."""

    def reach(sources: list[int]) -> list[int]:
        bits = {region.arguments[at]: 1 << bit for bit, at in enumerate(sources)}
        for node in (x for x in region.lowered if x in active):
            found = (bits.get(x, 0) for x in differentiable_operands(node))
            bits[node] = functools.reduce(operator.or_, found, 0)
        return [bits.get(node, 0) for node in region.outputs]

    given = [at for at, x in enumerate(region.arguments) if x in active]
    reached = functools.reduce(operator.or_, reach(given), 0)
    sources = [at for bit, at in enumerate(given) if reached >> bit & 1]
    return sources, reach(sources)


def gradient_holders(region: Region, sources: list[int], active: Container[fx.Node]) -> list[int]:
    """For each source, the first one to which eager gives the very same gradient tensor.

    `a + b` hands both its own. Gradients that are merely equal need memory of their own, since a
    caller may change each in place.
    """
    readers = collections.defaultdict(list)
    for node in (x for x in region.lowered if x in active):
        for operand in differentiable_operands(node):
            readers[operand].append(node)
    outputs = set(region.outputs)

    def type_of(node: fx.Node) -> tuple[object, ...]:
        x = node.meta["val"]
        return x.dtype, x.device, *map(fixed_expr_of, x.shape)

    givers: dict[fx.Node, fx.Node] = {}
    for node in reversed(region.lowered):
        if node.target is aten.add.Tensor and node.kwargs.get("alpha", 1) == 1:
            for x in node.all_input_nodes:
                if readers[x] == [node] and x not in outputs and x in active:
                    givers[x] = givers.get(node, node) if type_of(x) == type_of(node) else x
    first: dict[fx.Node, int] = {}
    nodes = (region.arguments[at] for at in sources)
    return [first.setdefault(givers.get(x, x), at) for at, x in zip(sources, nodes, strict=True)]
