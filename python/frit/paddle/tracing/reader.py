"""Reads Paddle's program (PIR) as one in which nothing changes in place.

A loop or a branch gets a further result for each cell from before it that it writes.
"""

import functools
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paddle

from frit._values.trace import PACKAGE
from frit.paddle.program import Block, Node, Type, Untraceable, gradient_sources
from frit.paddle.tracing.cells import Cell, Cells, type_of
from frit.paddle.tracing.ops import name_of, read_op, written_operands
from frit.paddle.tracing.shims import CallBegins, CallEnds, Flagged, GradientMode, Notes

LIBRARY_FOLDERS = (f"{Path(paddle.__file__).parent}/", PACKAGE, "<frozen")
STANDARD_FOLDER = sysconfig.get_path("stdlib")


@functools.lru_cache(maxsize=4096)
def line_of(frame: str) -> str:
    """Of an entry of a traceback, if it is the user's."""
    found = re.match(r'\s*File "(.*)", line (\d+)', frame)
    if found is None or found[1].startswith(LIBRARY_FOLDERS):
        return ""
    is_standard = found[1].startswith(STANDARD_FOLDER) and "-packages" not in found[1]
    return "" if is_standard else f"{found[1]}:{found[2]}"


def ops_within(op: Any) -> Iterator[Any]:
    for block in op.blocks():
        for inner in block.ops:
            yield inner
            yield from ops_within(inner)


def loosened(type: Type | None) -> Type | None:
    """A loop may change any size, whatever Paddle has inferred."""
    return type and type._replace(shape=(-1,) * len(type.shape))


class Reader:
    def __init__(self, cells: Cells, notes: Notes) -> None:
        self.cells, self.notes = cells, notes

    def read(self, block: Any, arguments: list[Node]) -> Block:
        cells = self.cells
        outer, cells.block = cells.block, Block(arguments)
        ops = iter(block.ops)
        for op in ops:
            if op.has_attr("op_callstack"):
                lines = map(line_of, reversed(op.callstack[::2]))
                cells.line = next(filter(None, lines), cells.line)
            match self.notes.events.get(op.id()):
                case CallBegins():
                    self.read_call(self.skip_call(ops))
                case GradientMode(enabled):
                    cells.records_gradients = enabled
                case Flagged(value, stops):
                    cells.flag(value, stops)
                case _ if name_of(op) == "cf.yield":
                    cells.block.results = list(map(cells.node_of, op.operands_source()))
                case _ if name_of(op) in ("if", "while"):
                    (self.read_branch if name_of(op) == "if" else self.read_loop)(op)
                case _:
                    read_op(cells, op, self.notes)
        # A check that waits for the end does not cut a region in two.
        cells.block.nodes.sort(key=lambda node: node.op == "assume")
        found, cells.block = cells.block, outer
        return found

    def skip_call(self, ops: Iterator[Any]) -> CallEnds:
        while not isinstance(event := self.notes.events.get((op := next(ops)).id()), CallEnds):
            if isinstance(event, CallBegins):
                self.skip_call(ops)
            elif any(self.cells.get(op.operand_source(at)) for at in written_operands(op).values()):
                raise Untraceable(f"a PyLayer changes a tensor in place ({self.cells.line})")
        return event

    def read_call(self, call: CallEnds) -> None:
        cells = self.cells
        whole = cells.add("call", [call.function, *map(cells.node_of, call.arguments)])
        for at, value in enumerate(call.results):
            cells.bind(value, cells.add("part", [whole, at], type_of(value)))

    def written_within(self, op: Any) -> list[Cell]:
        """The cells from before `op` that its blocks write."""
        written: dict[int, Cell] = {}
        for inner in ops_within(op):
            event = self.notes.events.get(inner.id())
            pairs = [(event.value, event.value)] if isinstance(event, Flagged) else []
            for result, at in written_operands(inner).items():
                pairs.append((inner.result(result), inner.operand_source(at)))
            # A result that overwrites an operand stands for that operand's cell.
            for value, target in pairs:
                if cell := written.get(target.hash()) or self.cells.get(target):
                    written[value.hash()] = cell
        return list(dict.fromkeys(written.values()))

    def read_inner(self, block: Any, arguments: list[Node], carried: list[Cell]) -> Block:
        line, found = self.cells.line, self.read(block, arguments)
        found.results += map(self.cells.held_by, carried)
        self.cells.line = line
        return found

    def bind_results(self, op: Any, whole: Node, yielded: list[Node], carried: list[Cell]) -> None:
        """The op's own come first."""
        cells, results, sources = self.cells, op.results(), gradient_sources(whole)
        for at, inner in enumerate(yielded):
            is_own = at < len(results)
            type = type_of(results[at]) if is_own and whole.op == "if" else loosened(inner.type)
            part = cells.add("part", [whole, at], type, through=sources[at])
            node = cells.version_of(inner, part)
            if is_own:
                cells.bind(results[at], node)
            else:
                carried[at - len(results)].node = node

    def read_branch(self, op: Any) -> None:
        cells, carried = self.cells, self.written_within(op)
        flag, before = cells.node_of(op.operand_source(0)), list(map(cells.held_by, carried))
        blocks = []
        for block in op.blocks():
            for cell, node in zip(carried, before, strict=True):
                cell.node = node
            blocks.append(self.read_inner(block, [], carried))
        if len(blocks) == 1:
            blocks.append(Block(results=before))
        self.bind_results(op, cells.add("if", [flag], blocks=blocks), blocks[0].results, carried)
        for block in op.blocks() if op.num_results() else ():
            for value, yielded in zip(op.results(), block.ops[-1].operands_source(), strict=True):
                cells[value].share(cells[yielded])

    def read_loop(self, op: Any) -> None:
        cells, carried = self.cells, self.written_within(op)
        (block,), (flag, *state) = op.blocks(), op.operands_source()
        starts = [*(cells[x] for x in state), *carried]
        initial = [cells.node_of(flag), *map(cells.held_by, starts)]
        named = [cells.get(x) for inner in ops_within(op) for x in inner.operands_source()]
        named = [cell for cell in named if isinstance(cell, Cell) and cell.node is not None]

        arguments = [cells.version_of(x, Node("input", [], loosened(x.type))) for x in initial[1:]]
        for at, node in enumerate(arguments):
            is_state = at < len(state) and node.is_inexact and paddle.is_grad_enabled()
            node.needs_gradient = is_state or initial[1 + at].needs_gradient
        for value, node, start in zip(block.args(), arguments, starts, strict=False):
            cells.bind(value, node).share(start)
        for cell, node in zip(carried, arguments[len(state) :], strict=True):
            cell.node = node
        body = self.read_inner(block, arguments, carried)
        for argument, result in zip(block.args(), block.ops[-1].operands_source()[1:], strict=True):
            cells[argument].share(cells[result])
        # The next iteration would read them, or write them once an array holds them.
        for cell in [*carried, *(cells[x] for x in block.args())]:
            if cell.is_written:
                cells.require_unheld(cell)
        for cell in named:
            cells.held_by(cell)
        self.bind_results(op, cells.add("while", initial, blocks=[body]), body.results[1:], carried)
        for value, start in zip(op.results(), starts, strict=False):
            cells[value].share(start)
