"""Cuts a framework's graph into regions for frit, with the framework's own calls between them.

Those calls keep their order. frit's nodes wait until one of them needs a value, so that each region
is as large as it can be.
"""

import abc
from collections.abc import Hashable, Iterable
from typing import Any, Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)


class Cutter(abc.ABC, Generic[Node]):
    """A framework describes frit's nodes with `add`, and then goes through its graph in order. It
    calls `defer` for a node of frit's, and `run` for what a node of its own needs."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.position = {node: at for at, node in enumerate(nodes)}
        # For each node that frit computes: what it reads, and which of frit's nodes read it.
        self.sources: dict[Node, list[Node]] = {}
        self.readers: dict[Node, list[Node]] = {}
        self.parts: set[Node] = set()
        """Each picks one result of its source, which has several."""
        self.exported: set[Node] = set()
        """The framework reads them, so they must be stored."""
        self.free: set[Node] = set()
        """They depend on sizes alone, so each region that reads one computes it again."""
        self.pinned: set[Node] = set()
        """They run no earlier than their place in the graph."""
        self.in_order = False
        """Set if memory changes in place. Then no node joins a region before its turn."""
        self.stored: dict[Node, Any] = {}
        """What the framework knows each node by whose value exists in memory."""
        self.done: set[Node] = set()
        self.waiting: list[Node] = []

    @abc.abstractmethod
    def reduces(self, node: Node) -> bool:
        """Whether it reads more than it writes."""

    @abc.abstractmethod
    def is_tensor(self, node: Node) -> bool:
        """Nothing else can leave a region."""

    def is_ready(self, node: Node) -> bool:
        """Whether it has all that it needs besides its sources."""
        return True

    @abc.abstractmethod
    def emit_region(self, nodes: list[Node], inputs: list[Node], outputs: list[Node]) -> None:
        """Adds a call that stores the outputs."""

    def add(self, node: Node, sources: list[Node]) -> None:
        self.sources[node], self.readers[node] = sources, []
        for source in sources:
            self.readers.get(source, []).append(node)

    def drop_unread(self) -> None:
        """What is used only for its shape is never computed, and so keeps nothing in memory."""
        for node in reversed(self.sources):
            if not (self.readers[node] or self.is_urgent(node)):
                for source in self.readers.keys() & self.sources[node]:
                    self.readers[source] = [x for x in self.readers[source] if x is not node]

    def is_urgent(self, node: Node) -> bool:
        """Whether a node ends a chain of fusion, so that waiting only keeps its inputs alive."""
        return self.in_order or node in self.exported or self.reduces(node)

    def defer(self, node: Node) -> None:
        if self.is_urgent(node):
            self.waiting.append(node)

    def with_ancestors(self, node: Node, region: set[Node]) -> set[Node] | None:
        """What `region` must add to compute `node`, or None if that must wait for the framework."""
        added: set[Node] = set()
        stack = [node]
        while stack:
            at = stack.pop()
            if at in region or at in added or (at in self.stored and at not in self.free):
                continue
            if at not in self.sources or not self.is_ready(at):
                return None
            added.add(at)
            stack += self.sources[at]
            # The parts of one result are computed together.
            stack += [x for x in self.readers[at] if x in self.parts]
        return added

    def run(self, wanted: Iterable[Node]) -> None:
        """Stores those of these that are frit's."""
        if not (missing := [x for x in wanted if x in self.sources and x not in self.done]):
            return
        region: set[Node] = set()
        for node in missing + [x for x in self.waiting if x not in self.done]:
            added = self.with_ancestors(node, region)
            assert added is not None, "what comes earlier is ready"
            region |= added
        self.waiting = []
        if not self.in_order:
            self.add_readers(region)
        self.emit(self.ordered(region))

    def add_readers(self, region: set[Node]) -> None:
        """Takes in later work that can already use the region's values while they are in cache."""
        ready = set(region)
        stack = self.ordered(region - self.free)
        seen = set(stack)
        while stack:
            for reader in self.readers[stack.pop()]:
                if reader in seen or reader in self.pinned:
                    continue
                seen.add(reader)
                if (added := self.with_ancestors(reader, ready)) is None:
                    continue
                if not added.isdisjoint(self.pinned):
                    continue
                ready |= added
                stack.append(reader)
                if self.is_urgent(reader):
                    region |= self.with_ancestors(reader, region) or set()

    def ordered(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def is_output(self, node: Node, region: set[Node]) -> bool:
        if node in self.stored or not self.is_tensor(node):
            return False
        later = node not in self.free and not region.issuperset(self.readers[node])
        return later or node in self.exported

    def emit(self, nodes: list[Node]) -> None:
        members = set(nodes)
        if outputs := [node for node in nodes if self.is_output(node, members)]:
            inputs = dict.fromkeys(x for at in nodes for x in self.sources[at] if x not in members)
            self.emit_region(nodes, list(inputs), outputs)
        self.done |= members
