"""Rewrites an ATen graph as frit programs with ATen calls between them.

ATen's calls keep their order. frit's nodes wait until one of those calls needs a value, so that
each program is as large as it can be. A view is never stored: each program that reads one repeats
it, and ATen takes its own view of the stored base. So aliasing and strides are eager's.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx

from frit._torch.coverage import Coverage
from frit._torch.graphs import add_call, name_of
from frit._torch.index_checks import partly_read
from frit._torch.lowering.products import IN_HEAD
from frit._torch.lowering.table import Role, aten
from frit._torch.region import Magnitude, Region, operands, role_of
from frit._torch.sizes import SizeNodes

SIZE_QUERIES = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int)

Compiler = Callable[[Region], Callable[..., Any]]


def refused(*arguments: Any) -> Any:
    """Stands for a program that did not compile, until scheduling starts again without it."""
    raise AssertionError("a schedule that has a refused program is never run")


class Schedule:
    def __init__(self, graph: fx.Graph, coverage: Coverage, compiler: Compiler) -> None:
        self.coverage, self.compiler = coverage, compiler
        self.position = {node: at for at, node in enumerate(graph.nodes)}
        self.graph = fx.Graph()
        self.sizes = SizeNodes(self.graph, graph)
        # The new graph's node for each old one whose value exists in memory.
        self.stored: dict[fx.Node, Any] = {}
        self.done: set[fx.Node] = set()
        self.waiting: list[fx.Node] = []
        # Where memory changes in place, nothing moves past an ATen call or is computed twice.
        self.in_order = any(
            isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
            for node in graph.nodes
        )
        self.analyse(graph)
        for node in graph.nodes:
            self.visit(node)
        self.drop_unused_sizes()

    def analyse(self, graph: fx.Graph) -> None:
        lowered = self.coverage.lowered
        self.views: set[fx.Node] = set()
        # For each node that frit computes: what it reads and who reads it, through any views.
        self.sources: dict[fx.Node, list[fx.Node]] = {}
        self.readers: dict[fx.Node, list[fx.Node]] = {}
        self.needs: dict[fx.Node, set[Any]] = {}
        # Those that must be stored, and those that depend on sizes alone and are free to repeat.
        self.exported: set[fx.Node] = self.coverage.sizing | partly_read(graph, lowered)
        self.free: set[fx.Node] = set()
        for node in graph.nodes:
            if node not in lowered:
                if not self.is_size_query(node):
                    self.exported.update(self.base(x) for x in node.all_input_nodes)
                continue
            direct = operands(node)
            self.needs[node] = self.coverage.symbols[node].union(
                *(self.needs[x] for x in direct if x in self.views or x in self.free)
            )
            part = node.target is operator.getitem
            if role_of(node) is Role.VIEW or (part and direct[0] in self.views):
                self.views.add(node)
                continue
            self.sources[node] = [self.base(x) for x in direct]
            self.readers[node] = []
            for source in self.sources[node]:
                self.readers.get(source, []).append(node)
            if (
                role_of(node) in (Role.PLAIN, Role.TEMPLATE)
                and isinstance(node.meta["val"], torch.Tensor)
                and not (self.in_order or node in self.coverage.sizing)
                and self.free.issuperset(self.sources[node])
            ):
                self.free.add(node)
        # What is used only for its shape is never computed, and so keeps nothing in memory.
        for node in reversed(self.sources):
            if not (self.readers[node] or self.is_urgent(node)):
                for source in self.readers.keys() & self.sources[node]:
                    self.readers[source] = [x for x in self.readers[source] if x is not node]

    def is_size_query(self, node: fx.Node) -> bool:
        value = node.meta.get("val")
        return (
            node.target in SIZE_QUERIES
            and node.args[0] in self.coverage.lowered
            and isinstance(value, torch.SymInt)
            and value.node.expr.free_symbols <= self.coverage.known
        )

    def base(self, node: fx.Node) -> fx.Node:
        while node in self.views:
            node = node.all_input_nodes[0]
        return node

    def visit(self, node: fx.Node) -> None:
        if node in self.views:
            return
        if node in self.sources:
            if self.is_urgent(node):
                self.waiting.append(node)
            if node in self.coverage.sizing:
                self.run([node])
        elif self.is_size_query(node):
            self.stored[node] = self.sizes.evaluate(node.meta["val"].node.expr)
        else:
            wanted = [self.base(x) for x in node.all_input_nodes]
            if self.in_order:
                wanted += self.waiting
            self.run([x for x in wanted if x in self.sources and x not in self.done])
            self.copy(node)

    def is_urgent(self, node: fx.Node) -> bool:
        """Whether a node ends a chain of fusion, so that waiting only keeps its inputs alive."""
        reduces = role_of(node) is Role.REDUCTION and IN_HEAD not in node.meta
        return self.in_order or node in self.exported or reduces

    def copy(self, node: fx.Node) -> Any:
        if node not in self.stored:
            self.stored[node] = self.graph.node_copy(node, self.copy)
            self.sizes.learn(self.stored[node], node.meta.get("val"))
        return self.stored[node]

    def with_ancestors(self, node: fx.Node, region: set[fx.Node]) -> set[fx.Node] | None:
        """What `region` must add to compute `node`, or None if that must wait for ATen."""
        added: set[fx.Node] = set()
        stack = [node]
        while stack:
            at = stack.pop()
            if at in region or at in added or (at in self.stored and at not in self.free):
                continue
            if at not in self.sources or not self.needs[at] <= self.sizes.symbols:
                return None
            added.add(at)
            stack += self.sources[at]
            # The parts of one result are computed together.
            stack += [x for x in self.readers[at] if x.target is operator.getitem]
        return added

    def run(self, wanted: list[fx.Node]) -> None:
        if not wanted:
            return
        region: set[fx.Node] = set()
        for node in wanted + [x for x in self.waiting if x not in self.done]:
            added = self.with_ancestors(node, region)
            assert added is not None, "what comes earlier is ready"
            region |= added
        self.waiting = []
        if not self.in_order:
            self.add_readers(region)
        self.emit(self.ordered(region))

    def add_readers(self, region: set[fx.Node]) -> None:
        """Takes in later work that can already use the region's values while they are in cache."""
        ready = set(region)
        stack = self.ordered(region - self.free)
        seen = set(stack)
        while stack:
            for reader in self.readers[stack.pop()]:
                if reader in seen or reader in self.coverage.sizing:
                    continue
                seen.add(reader)
                if (added := self.with_ancestors(reader, ready)) is None:
                    continue
                if not added.isdisjoint(self.coverage.sizing):
                    continue
                ready |= added
                stack.append(reader)
                if self.is_urgent(reader):
                    region |= self.with_ancestors(reader, region) or set()

    def ordered(self, nodes: Iterable[fx.Node]) -> list[fx.Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def is_output(self, node: fx.Node, region: set[fx.Node]) -> bool:
        if node in self.stored or not isinstance(node.meta["val"], torch.Tensor):
            return False
        later = node not in self.free and not region.issuperset(self.readers[node])
        return later or node in self.exported

    def emit(self, nodes: list[fx.Node]) -> None:
        members = set(nodes)
        outputs = [node for node in nodes if self.is_output(node, members)]
        inputs = dict.fromkeys(x for node in nodes for x in self.sources[node] if x not in members)
        views = set()
        for view in (x for node in nodes for x in operands(node)):
            while view in self.views:
                views.add(view)
                view = view.all_input_nodes[0]
        if not outputs:
            self.done |= members
            return
        try:
            region = Region(inputs, self.sizes.symbols)
            with region.trace:
                for node in self.ordered(members | views):
                    region.lower(node)
                for node in outputs:
                    region.output(node)
            step, arguments = self.compiler(region), region.arguments
        except Exception as error:
            whole = [node for node in nodes if node.target is not operator.getitem]
            if len(whole) > 1:
                self.coverage.failures.note("compiling a region in one piece", error)
                self.emit_in_halves(nodes, set(whole[: len(whole) // 2]))
                return
            self.coverage.failures.note(f"compiling {name_of(whole[0])}", error)
            for node in nodes:
                self.coverage.refuse(node, f"it did not compile: {error}")
            step, arguments = refused, []
        self.done |= members
        results = self.graph.call_function(step, tuple(map(self.argument, arguments)))
        for at, node in enumerate(outputs):
            value = node.meta["val"]
            self.stored[node] = add_call(self.graph, value, operator.getitem, results, at)
            self.sizes.learn(self.stored[node], value)

    def emit_in_halves(self, nodes: list[fx.Node], first: set[fx.Node]) -> None:
        """Narrows a failure down to its node. One that only a combination causes goes away."""
        first |= {x for x in nodes if x.target is operator.getitem and x.args[0] in first}
        self.free -= set(nodes)
        self.emit([node for node in nodes if node in first])
        self.emit([node for node in nodes if node not in first])

    def argument(self, given: Any) -> Any:
        if isinstance(given, fx.Node):
            return self.stored[given]
        if isinstance(given, Magnitude):
            signed = self.sizes.evaluate(given.expr)
            return self.sizes.call(max, self.sizes.call(operator.mul, signed, given.sign), 0)
        return self.sizes.evaluate(given)

    def drop_unused_sizes(self) -> None:
        for node in reversed(self.graph.nodes):
            arithmetic = getattr(node.target, "__module__", None) == "_operator"
            if not node.users and (arithmetic or node.target in SIZE_QUERIES):
                self.graph.erase_node(node)


def schedule(graph: fx.Graph, coverage: Coverage, compiler: Compiler) -> fx.Graph:
    while True:
        scheduled = Schedule(graph, coverage, compiler).graph
        if not scheduled.find_nodes(op="call_function", target=refused):
            return scheduled
