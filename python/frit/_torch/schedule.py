"""Rewrites an ATen graph as frit programs with ATen calls between them.

A view is never stored: each program that reads one repeats it, and ATen takes its own view of the
stored base. So aliasing and strides are eager's.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from frit._support.cutting import Cutter
from frit._support.locations import location_at
from frit._torch.coverage import Coverage
from frit._torch.graphs import add_call, name_of
from frit._torch.index_checks import partly_read
from frit._torch.lowering.table import Role
from frit._torch.mutations import Mutation, final_copies, mutations_among
from frit._torch.origins import origin_of
from frit._torch.region import Magnitude, Region, operands, role_of
from frit._torch.sizes import SIZE_QUERIES, SizeNodes

Compiler = Callable[[Region], Callable[..., Any]]


def refused(*arguments: Any) -> Any:
    """Stands for a program that did not compile, until scheduling starts again without it."""
    raise AssertionError("a schedule that has a refused program is never run")


class Schedule(Cutter[fx.Node]):
    def __init__(self, graph: fx.Graph, coverage: Coverage, compiler: Compiler) -> None:
        super().__init__(graph.nodes)
        self.coverage, self.compiler = coverage, compiler
        self.graph = fx.Graph()
        self.sizes = SizeNodes(self.graph, graph)
        copies = final_copies(graph)
        self.in_order, self.copies = copies is None, set(copies or ())
        self.analyse(graph)
        # By the node whose region can make them.
        self.mutations: dict[fx.Node, list[Mutation]] = {}
        for mutation in mutations_among([] if coverage.active else copies or [], coverage):
            self.mutations.setdefault(self.base(mutation.source), []).append(mutation)
        self.pinned = coverage.sizing | self.mutations.keys()
        for node in graph.nodes:
            self.visit(node)
        self.drop_unused_sizes()

    def analyse(self, graph: fx.Graph) -> None:
        lowered = self.coverage.lowered
        # Sources and readers are found through these.
        self.views: set[fx.Node] = set()
        self.needs: dict[fx.Node, set[Any]] = {}
        self.exported = self.coverage.sizing | partly_read(graph, lowered)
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
            self.add(node, [self.base(x) for x in direct])
            if part:
                self.parts.add(node)
            if (
                role_of(node) in (Role.PLAIN, Role.TEMPLATE)
                and isinstance(node.meta["val"], torch.Tensor)
                and not (self.in_order or node in self.coverage.sizing)
                and self.free.issuperset(self.sources[node])
            ):
                self.free.add(node)
        self.drop_unread()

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
            self.defer(node)
            if node in self.coverage.sizing:
                self.run([node])
        elif self.is_size_query(node):
            self.stored[node] = self.sizes.evaluate(node.meta["val"].node.expr)
        else:
            wanted = [self.base(x) for x in node.all_input_nodes]
            if self.in_order or node in self.copies:
                wanted += self.waiting
            self.run(wanted)
            self.copy(node)

    def reduces(self, node: fx.Node) -> bool:
        return role_of(node) is Role.REDUCTION

    def is_tensor(self, node: fx.Node) -> bool:
        return isinstance(node.meta["val"], torch.Tensor)

    def is_ready(self, node: fx.Node) -> bool:
        return self.needs[node] <= self.sizes.symbols

    def copy(self, node: fx.Node) -> Any:
        if node not in self.stored:
            self.stored[node] = self.graph.node_copy(node, self.copy)
            self.sizes.learn(self.stored[node], node.meta.get("val"))
        return self.stored[node]

    def emit_region(
        self, nodes: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node]
    ) -> None:
        views, updates = set(), self.updates_by(nodes, outputs)
        for view in [x for node in nodes for x in operands(node)] + [x.source for x in updates]:
            while view in self.views:
                views.add(view)
                view = view.all_input_nodes[0]
        served = {self.base(x.source) for x in updates if self.is_served_by(x)}
        outputs = [node for node in outputs if node not in served]
        try:
            region = Region(
                dict.fromkeys([*inputs, *(x.target for x in updates)]), self.sizes.symbols
            )
            with region.trace:
                for node in self.ordered({*nodes, *views}):
                    region.trace.graph.locate(location_at(*origin_of(node)))
                    region.lower(node)
                for node in outputs:
                    region.output(node, node in self.coverage.active)
                for mutation in updates:
                    region.update(mutation.target, mutation.source)
            step, arguments = self.compiler(region), region.arguments
        except Exception as error:
            whole = [node for node in nodes if node not in self.parts]
            if len(whole) > 1:
                self.coverage.failures.note("compiling a region in one piece", error)
                self.emit_in_halves(nodes, set(whole[: len(whole) // 2]))
                return
            self.coverage.failures.note(f"compiling {name_of(whole[0])}", error)
            for node in nodes:
                self.coverage.refuse(node, f"it did not compile: {error}")
            step, arguments = refused, []
        results = self.graph.call_function(step, tuple(map(self.argument, arguments)))
        for at, node in enumerate(outputs):
            value = node.meta["val"]
            self.stored[node] = add_call(self.graph, value, operator.getitem, results, at)
            self.sizes.learn(self.stored[node], value)
        for mutation in updates:
            self.stored[mutation.copy] = self.stored[mutation.target]
            if self.base(mutation.source) in served:
                self.stored.setdefault(self.base(mutation.source), self.stored[mutation.target])

    def add_readers(self, region: set[fx.Node]) -> None:
        """In some call, any input may share its memory with one that the region updates. So what
        reads an input before that update waits no longer."""
        super().add_readers(region)
        end = max((self.position[x] for x in region if x in self.mutations), default=0)
        for node in itertools.takewhile(lambda x: self.position[x] < end, self.sources):
            reads_input = any(x.op == "placeholder" for x in self.sources[node])
            if reads_input and self.readers[node] and node not in self.done:
                region |= self.with_ancestors(node, region) or set()

    def updates_by(self, nodes: list[fx.Node], outputs: list[fx.Node]) -> list[Mutation]:
        """A region can write over an input whose old value nothing after it reads."""
        members = set(nodes)

        def is_over(reader: fx.Node) -> bool:
            is_dropped = reader in self.sources and not (
                self.readers[reader] or self.is_urgent(reader)
            )
            return is_dropped or reader in members or reader in self.done or reader in self.stored

        candidates = (x for node in outputs for x in self.mutations.get(node, ()))
        return [x for x in candidates if all(map(is_over, x.readers))]

    def is_served_by(self, mutation: Mutation) -> bool:
        """Whether the update is all that need be stored of its source."""
        node = mutation.source
        while node in self.views:
            if len((node := node.all_input_nodes[0]).users) > 1:
                return False
        return mutation.can_stand_in and (
            node is mutation.source or len(mutation.source.users) == 1
        )

    def emit_in_halves(self, nodes: list[fx.Node], first: set[fx.Node]) -> None:
        """Narrows a failure down to its node. One that only a combination causes goes away."""
        first |= {x for x in nodes if x in self.parts and x.args[0] in first}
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
