"""What each of Paddle's values stands for, at the point that reading has reached.

An op of Paddle's may overwrite a value that later ops go on naming, even outside its block. So each
value has a *cell*, which holds the node that it stands for now.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

from frit.paddle.program import Block, Node, Type, Untraceable
from frit.paddle.tracing.trees import Value


@dataclass(eq=False)
class Cell:
    node: Node | None
    """None once a write to another view of its memory has changed it."""
    views: list[Cell] = field(default_factory=list)
    """The cells that share its memory in dynamic mode, itself among them. All have this list."""
    is_written: bool = False
    is_held: bool = False
    """Whether it is an element of an array, which in dynamic mode is a list of the very tensors."""

    def __post_init__(self) -> None:
        self.views.append(self)

    def share(self, other: Cell) -> None:
        if self.views is not other.views:
            other.views += self.views
            for cell in self.views:
                cell.views = other.views


def type_of(value: Value) -> Type | None:
    if value.is_dense_tensor_array_type():
        return Type(value.dtype, (), True)
    if not value.is_dense_tensor_type():
        return None
    return Type(value.dtype, tuple(max(size, -1) for size in value.shape))


class Cells:
    def __init__(self) -> None:
        self.by_value: dict[int, Any] = {}
        """By a value's hash. A list of tensors has a list of cells."""
        self.block = Block()
        """New nodes go here."""
        self.line = ""
        self.records_gradients = True
        self.flagged: set[Node] = set()
        """The stops that come of `stop_gradient`, which can be taken back."""
        self.elements: dict[Node, list[Type]] = {}
        """For an array, the types that are written to it. Its other versions have the same list."""

    def get(self, value: Value) -> Any:
        return self.by_value.get(value.hash()) if value.initialized() else None

    def __getitem__(self, value: Value) -> Any:
        if (found := self.get(value)) is None:
            raise Untraceable("it keeps a placeholder from another trace, or from inside a loop")
        return found

    def __setitem__(self, value: Value, cells: Any) -> None:
        self.by_value[value.hash()] = cells

    def node_of(self, value: Value) -> Any:
        """None for an absent operand."""
        if not value.initialized():
            return None
        found = self[value]
        return list(map(self.held_by, found)) if isinstance(found, list) else self.held_by(found)

    def held_by(self, cell: Cell) -> Node:
        if cell.node is None:
            raise Untraceable(
                f"it changes a tensor in place, and then uses another view of it ({self.line})"
            )
        return cell.node

    def add(self, op: str, arguments: list[Any], type: Type | None = None, **more: Any) -> Node:
        node = Node(op, arguments, type, self.line, **more)
        self.block.nodes.append(node)
        node.needs_gradient = any(x.needs_gradient for x in node.differentiable_inputs())
        if node.needs_gradient and not self.records_gradients and type and not type.is_array:
            return self.stopped(node)
        return node

    def stopped(self, node: Node) -> Node:
        return self.add("stop", [node], node.type, inert=(0,))

    def bind(self, value: Value, node: Node) -> Cell:
        cell = self[value] = Cell(node)
        return cell

    def flag(self, value: Value, stops: bool) -> None:
        if (cell := self.get(value)) is None or cell.node is None:
            return
        if stops and cell.node.needs_gradient:
            cell.node = self.stopped(cell.node)
            self.flagged.add(cell.node)
        elif not stops and cell.node in self.flagged:
            cell.node = cell.node.arguments[0]

    def require_unheld(self, cell: Cell) -> None:
        if any(view.is_held for view in cell.views):
            raise Untraceable(f"it changes in place a tensor that a list holds ({self.line})")

    def write(self, cell: Cell, node: Node) -> None:
        self.require_unheld(cell)
        if not self.records_gradients and self.held_by(cell).needs_gradient and not node.is_array:
            raise Untraceable(
                f"it overwrites a tensor that needs a gradient, with no record of it ({self.line})"
            )
        for view in cell.views:
            view.node = None
        cell.node, cell.is_written = node, True

    def version_of(self, old: Node, new: Node) -> Node:
        """Notes that `new` has elements like those of `old`, if these are arrays."""
        if old.is_array:
            self.elements[new] = self.elements[old]
        return new

    def settle_arrays(self) -> None:
        """Paddle's type for an array says too little, until all its writes are known."""
        for node, types in self.elements.items():
            if types:
                joined = functools.reduce(lambda a, b: a.join(b.shape), types)
                node.type = joined._replace(is_array=True)
