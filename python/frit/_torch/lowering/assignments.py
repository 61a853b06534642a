"""Assignments that must cost only what they touch: to an input, or one after another.

Each lowering here gives an `Assignment`. It is given one in place of its new part, if that part is
the same view of its tensor with an assignment of its own. So `x[i][j] = y` is one scatter.
"""

from collections.abc import Callable
from typing import Any

from torch import fx

from frit import _ops as ops
from frit._core import DType
from frit._torch.lowering.indexing import Indices, at_indices, check_indices, slices_of
from frit._torch.lowering.table import aten
from frit._values import Size, Value
from frit._values.indexing import along, leading_mask, selected
from frit._values.lowering import Assignment, need, position, require_sizes, start_of_slice

IN_PLACE = "frit_in_place"
"""In the `meta` of each node that is lowered this way."""
# A few joins in a row fuse into one pass.
LEAST_CHAIN = 4
VIEW_OF = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
RESHAPES = (aten.view, aten._unsafe_view, aten.alias, aten.squeeze, aten.unsqueeze)
RELABELLINGS = (*RESHAPES, aten.permute, aten.t, aten.transpose)


def to_slice(x: Value, part: Any, axis: int, start: Any, end: Any, step: int) -> Assignment:
    shape = ops.slice(x, axis, start, end, step).shape
    if isinstance(part, Value):
        require_sizes(part.shape, shape)
    inner: Assignment = Assignment.of_all(part) if isinstance(part, Value) else part
    return inner.through_slice(axis, start_of_slice(x.shape[axis], start), shape[axis], step)


def to_selection(x: Value, part: Any, axis: int, at: Size) -> Assignment:
    shape = selected(x, axis, at := position(x, axis, at)).shape
    if isinstance(part, Value):
        require_sizes(part.shape, shape)
    inner: Assignment = Assignment.of_all(part) if isinstance(part, Value) else part
    return inner.through_select(axis % x.ndim, at)


def to_indices(x: Value, indices: Indices, values: Value, accumulate: bool) -> Assignment | None:
    check_indices(indices)
    need(values.dtype == x.dtype, "its values are of another dtype")
    return at_indices(x, indices, values, accumulate) if leading_mask(indices) is None else None


def to_slices(x: Value, axis: int, index: Value, source: Value) -> Assignment | None:
    if x.ndim == 0 or source.dtype != x.dtype or index.dtype != DType.i64:
        return None
    places = [along(size, at, x.ndim) for at, size in enumerate(source.shape)]
    places[axis] = slices_of(x, axis, index, source)
    return Assignment(places, source)


ASSIGNMENTS: dict[Any, Callable[..., Assignment | None]] = {
    aten.slice_scatter.default: to_slice,
    aten.select_scatter.default: to_selection,
    aten.index_put.default: to_indices,
    aten.index_copy.default: to_slices,
}
"""One that gives None leaves the node to its usual lowering."""


def is_call(node: Any, view: Any, x: Any, *where: Any) -> bool:
    """Whether `node` is that view of `x`. A graph takes a view anew for each use."""
    if node.target is not view or list(node.args[1:]) != list(where):
        return False
    is_view = getattr(x.target, "is_view", False)
    return node.args[0] is x or (is_view and is_call(node.args[0], x.target, *x.args))


def inner_assignment(node: fx.Node) -> fx.Node | None:
    """Its new part, if that is an assignment to the old one."""
    if node.target not in VIEW_OF:
        return None
    x, part, *where = node.args
    if not isinstance(part, fx.Node) or part.target not in ASSIGNMENTS:
        return None
    return part if is_call(part.args[0], VIEW_OF[node.target], x, *where) else None


def mark_assignments(graph: fx.Graph) -> None:
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    updated = {node.args[0] for node in copies}
    # For each version of a tensor: the one before it, and how many assignments lead to it.
    before: dict[fx.Node, fx.Node] = {}
    counts: dict[Any, int] = dict.fromkeys(updated, LEAST_CHAIN)
    for node in graph.nodes:
        assigns = node.target in ASSIGNMENTS
        if assigns or getattr(node.target, "overloadpacket", None) in RELABELLINGS:
            before[node] = node.args[0]
            counts[node] = counts.get(node.args[0], 0) + assigns
    wanted = {node for node, count in counts.items() if count >= LEAST_CHAIN}
    for node in reversed(before):
        if node in wanted:
            wanted |= {before[node], inner_assignment(node)}
            if node.target in ASSIGNMENTS:
                node.meta[IN_PLACE] = True
