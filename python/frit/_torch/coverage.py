"""Which nodes of an ATen graph frit computes, and why it leaves the others to ATen."""

import operator
import re

import torch
from torch import fx

from frit._core import Error
from frit._support.report import Failures
from frit._torch.activity import has_own_gradient
from frit._torch.exposure import is_explicit_copy
from frit._torch.graphs import name_of, tensors_in
from frit._torch.lowering.reductions import is_unstable_sort
from frit._torch.lowering.table import Role, aten
from frit._torch.refusals import check_accepted
from frit._torch.region import Region, lowering_of, operands, role_of
from frit._torch.sizes import Expr, is_dense, solvable, symbols_in
from frit._values.lowering import need

SIZED_BY_DATA = (aten.index.Tensor, aten.masked_select.default, aten.nonzero.default)
ASSIGNMENTS = (aten.slice_scatter.default, aten.select_scatter.default, aten.copy_.default)
LIBRARY_CALLS = (
    (r"aten\.\w*convolution", "a convolution"),
    (r"aten\.\w*attention", "fused attention"),
    (r"aten\.\w*pool", "pooling"),
)


def computes(node: fx.Node) -> bool:
    """Whether a node does work on elements, as views, sizes and assertions do not."""
    target = node.target
    return (
        node.op == "call_function"
        and target is not operator.getitem
        and not getattr(target, "is_view", False)
        and not getattr(target, "is_unreported", False)
        and role_of(node) is not Role.VIEW
        and bool(tensors_in(node.meta.get("val")))
    )


def is_assigned_part(node: fx.Node) -> bool:
    """Whether it is the new value of a slice or an input, whose strides it has though none sees."""
    return bool(node.users) and all(
        user.target in ASSIGNMENTS and user.args[0] is not node for user in node.users
    )


def why_unlisted(node: fx.Node) -> str:
    random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    kinds = (kind for pattern, kind in LIBRARY_CALLS if re.match(pattern, str(node.target)))
    return next(kinds, "random numbers" if random else "frit has no lowering for it")


class Coverage:
    def __init__(self, graph: fx.Graph, failures: Failures, active: set[fx.Node]) -> None:
        self.failures, self.active = failures, active
        """The nodes that frit is to take gradients through."""
        devices = [x.device for node in graph.nodes for x in tensors_in(node.meta.get("val"))]
        self.device = next((d for d in devices if d.type == "cuda"), torch.device("cpu"))
        self.lowered: set[fx.Node] = set()
        self.reasons: dict[fx.Node, str] = {}
        # The symbols that each lowered node needs, and the nodes whose data decides a size.
        self.symbols: dict[fx.Node, set[Expr]] = {}
        self.sizing: set[fx.Node] = set()
        self.known: set[Expr] = set()
        for node in graph.nodes:
            self.consider(node)
            for _, symbol, _, _ in solvable(node.meta.get("val"), self.known):
                self.known.add(symbol)

    def consider(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            if node.args[0] in self.lowered:
                self.lowered.add(node)
                self.symbols[node] = set()
        elif role_of(node) is None:
            self.reasons[node] = why_unlisted(node)
        else:
            try:
                self.try_lowering(node)
                self.lowered.add(node)
            except Error as error:
                self.reasons[node] = str(error)
            except Exception as error:
                self.reasons[node] = self.failures.note(f"lowering {name_of(node)}", error)

    def try_lowering(self, node: fx.Node) -> None:
        value, view = node.meta.get("val"), role_of(node) is Role.VIEW
        results = tensors_in(value)
        inputs = [x for operand in operands(node) for x in tensors_in(operand.meta.get("val"))]
        if self.device.type != "cpu":
            need(not all(x.is_cpu and x.ndim == 0 for x in results), "a number on the host")
        for tensor in results + [x for x in inputs if x.ndim > 0 or x.device.type != "cpu"]:
            need(tensor.device == self.device, f"it involves {tensor.device}, not {self.device}")
        needed = {s for x in node.all_input_nodes for s in symbols_in(x.meta.get("val"))}
        need(needed <= self.known, "a size is not known in time")
        fresh = symbols_in(value) - self.known
        need(not fresh or node.target in SIZED_BY_DATA, "a size is not known in time")

        if (found := lowering_of(node)) and found.check:
            found.check(node)
        need(
            not (self.active and is_explicit_copy(node)), "a copy that the backward pass relies on"
        )
        if node in self.active:
            need(not has_own_gradient(node), "its gradient is not its derivative")
            # The gradient follows the indices, whether or not the program reads them.
            need(not is_unstable_sort(node), "the indices of an unstable sort")

        region = Region(operands(node), self.known)
        check_accepted(node)
        with region.trace:
            region.lower(node)
        for tensor in [] if view or is_assigned_part(node) else results:
            need(is_dense(tensor), "its result is not dense in memory")
        self.symbols[node] = needed | (symbols_in(value) - fresh)
        if fresh:
            self.sizing.add(node)

    def refuse(self, node: fx.Node, reason: str) -> None:
        self.lowered.discard(node)
        self.reasons[node] = reason
