"""Turns a block into regions for frit, with Paddle's own ops between them.

A loop or a branch that holds an op which frit lacks runs in Python, and its blocks are scheduled
in the same way.
"""

from typing import NamedTuple

from frit._support.cutting import Cutter
from frit._support.report import Report
from frit.paddle import eager
from frit.paddle.coverage import Coverage, computes, role_of
from frit.paddle.lowering.table import Role
from frit.paddle.program import Block, Node
from frit.paddle.region import Region, Setting
from frit.paddle.translation import Translation, needed_in


class Plan(NamedTuple):
    """What all blocks of one program share."""

    setting: Setting
    denied: frozenset[str]
    exposed: set[Node]
    """The tensors that the caller may change before the backward pass."""
    is_for_cpu: bool
    report: Report


class Schedule(Cutter[Node]):
    def __init__(self, block: Block, plan: Plan) -> None:
        block = Block(block.arguments, needed_in(block), block.results)
        super().__init__(block.nodes)
        self.plan = plan
        trial = Translation(plan.is_for_cpu, plan.denied)
        self.coverage = Coverage(block, trial, plan.setting.failures)
        self.work: list[eager.Work] = []
        # What each repeated node reads, through other such nodes.
        self.bases: dict[Node, list[Node]] = {}
        self.analyse(block)
        for node in block.nodes:
            if node in self.sources:
                self.defer(node)
            elif node not in self.bases:
                self.leave_to_paddle(node)
        self.provide(block.results)
        self.step = eager.in_turn(self.work, block.results)

    def bases_of(self, nodes: list[Node]) -> list[Node]:
        return list(dict.fromkeys(x for node in nodes for x in self.bases.get(node, (node,))))

    def analyse(self, block: Block) -> None:
        for node in block.nodes:
            if node in self.coverage.repeated:
                self.bases[node] = self.bases_of(node.inputs)
            elif node in self.coverage.covered:
                self.add(node, self.bases_of(node.inputs))
                self.parts |= {node} if node.op == "part" else set()
            else:
                self.exported.update(self.bases_of(node.inputs))
        self.exported.update(self.bases_of(block.results))
        self.stored.update((x, x) for x in (*block.arguments, *block.outer()))
        self.drop_unread()

    def reduces(self, node: Node) -> bool:
        """A reduction that nothing reads is not worth a place in a region."""
        return role_of(node) is Role.REDUCTION and node.op != "part" and bool(self.readers[node])

    def is_tensor(self, node: Node) -> bool:
        return node.type is not None and not node.is_array

    def with_repeated(self, nodes: list[Node]) -> set[Node]:
        found, stack = set(), list(nodes)
        while stack:
            if (node := stack.pop()) in self.bases and node not in found:
                found.add(node)
                stack += node.inputs
        return found

    def provide(self, wanted: list[Node]) -> None:
        """Makes these exist as Paddle's tensors."""
        self.run(self.bases_of(wanted))
        for node in self.ordered(self.with_repeated(wanted) - self.stored.keys()):
            self.add_step(node)

    def leave_to_paddle(self, node: Node) -> None:
        self.provide(node.inputs)
        self.add_step(node)
        if computes(node):
            key = name_of(node), self.coverage.reasons[node]
            self.plan.report.fallbacks[key] += 1
            self.note_line(key, node)

    def add_step(self, node: Node) -> None:
        def runner(block: Block) -> eager.Step:
            return Schedule(block, self.plan).step

        self.work.append(eager.Work(eager.step_of(node, runner), node.inputs, [node]))
        self.stored[node] = node

    def emit_region(self, nodes: list[Node], inputs: list[Node], outputs: list[Node]) -> None:
        repeated = self.with_repeated([x for node in nodes for x in node.inputs])
        block = Block(inputs, self.ordered({*nodes, *repeated}), outputs)
        region = Region(block, self.plan.exposed, self.plan.is_for_cpu, self.plan.setting)
        self.work.append(eager.Work(region, inputs, outputs))
        self.stored.update(zip(outputs, outputs, strict=True))
        for node in Block(nodes=[x for x in nodes if x not in self.done]).walk():
            if computes(node):
                self.plan.report.fused[name_of(node)] += 1
                self.note_line(name_of(node), node)

    def note_line(self, key: str | tuple[str, str], node: Node) -> None:
        if node.line:
            self.plan.report.lines.setdefault(key, {})[node.line] = None


def name_of(node: Node) -> str:
    return node.op.removesuffix("_")
