"""A set of nodes as one compiled program, and its call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import paddle

from frit._core import Error, Inputs, InternalError, PartialUpdate
from frit._support.programs import Programs
from frit._support.report import Failures
from frit.paddle import eager
from frit.paddle.autograd import record
from frit.paddle.lowering.sizes import as_tensor
from frit.paddle.program import Block, Node, reach_of
from frit.paddle.translation import Translation


@dataclass
class Setting:
    """What all regions of one function share."""

    failures: Failures
    programs: dict[Any, Programs] = field(default_factory=dict)
    """By text and lines, so that layers and traces that compute the same thing share their code."""


class Region:
    def __init__(
        self, block: Block, exposed: set[Node], is_for_cpu: bool, setting: Setting
    ) -> None:
        """`exposed` has the tensors that the caller may change before the backward pass."""
        self.block, self.setting = block, setting
        self.safe_inputs, self.safe_outputs = (
            {at for at, x in enumerate(nodes) if x not in exposed}
            for nodes in (block.arguments, block.results)
        )
        self.reach = reach_of(block.nodes, block.arguments, block.results)
        self.candidates = [
            at for at in range(len(block.arguments)) if any(bits >> at & 1 for bits in self.reach)
        ]
        self.reach_by_sources: dict[tuple[int, ...], list[int]] = {}
        self.is_for_cpu = is_for_cpu
        self.programs: Programs | None = None
        self.is_broken = not block.arguments
        self.ones: set[tuple[Node, int]] | None = None
        """The axes that have been 1 in each call since one broadcast against a computed size."""
        self.updates: dict[int, int] = {}
        """By result, the argument that it is written to in a call that records no gradient."""

    def translate(self, inputs: Inputs) -> Programs:
        translation = Translation(self.is_for_cpu)
        with translation.trace as trace:
            for node in self.block.arguments:
                translation.add_input(node, self.ones or ())
            for node in self.block.nodes:
                translation.lower(node)
            outputs = [as_tensor(translation.values[x]) for x in self.block.results]
            for at, output in enumerate(outputs):
                trace.graph.output(f"y{at}", output._handle)
        key = str(trace.graph), tuple(x.line for x in self.block.walk()), inputs.cuda_index
        made = Programs(
            trace.graph, translation.names, [y.dtype for y in outputs], trace.stacks, inputs
        )
        return self.setting.programs.setdefault(key, made)

    def __call__(self, values: eager.Values) -> None:
        leaves = [values[x] for x in self.block.arguments]
        failure = None
        if not self.is_broken:
            try:
                values.update(zip(self.block.results, self.compute(leaves), strict=True))
                return
            except PartialUpdate:
                raise
            except (Error, InternalError) as error:
                if self.learn_ones(leaves, error):
                    return self(values)
                failure = error.with_traceback(None)
        # Either Paddle raises its own error, or it accepts what frit does not.
        own = dict(zip(self.block.arguments, leaves, strict=True))
        self.replay(own)
        values.update((x, own[x]) for x in self.block.results)
        if failure is not None:
            self.setting.failures.note("a region", failure)

    def learn_ones(self, leaves: list[Any], error: Exception) -> bool:
        """Whether the region is now to be translated with other axes fixed."""
        if self.ones is None and "broadcasts only with a constant 1" not in str(error):
            return False
        pairs = zip(self.block.arguments, leaves, strict=True)
        ones = {(node, at) for node, x in pairs for at, size in enumerate(x.shape) if size == 1}
        if self.ones is not None and self.ones <= ones:
            return False
        self.ones, self.programs = ones if self.ones is None else self.ones & ones, None
        return True

    @cached_property
    def replay(self) -> Callable[[eager.Values], None]:
        return eager.interpreter(self.block)

    def compute(self, leaves: list[Any]) -> list[Any]:
        inputs = Inputs(leaves)
        sources: tuple[int, ...] = ()
        if paddle.is_grad_enabled():
            sources = tuple([at for at in self.candidates if not leaves[at].stop_gradient])
        programs = self.programs
        if programs is None or (sources or None) not in programs.programs:
            programs = self.compiled(inputs, sources)
        if not sources:
            program = programs.programs[None]
            if self.updates:
                return program.run_in_place(inputs, programs.from_dlpack, self.updates, ())
            return program.run(inputs, programs.from_dlpack)
        forward = programs.forward(sources, leaves, inputs, self.safe_inputs, self.safe_outputs)
        return record(programs, forward, [leaves[at] for at in sources], self.reach_among(sources))

    def compiled(self, inputs: Inputs, sources: tuple[int, ...]) -> Programs:
        try:
            self.programs = self.programs or self.translate(inputs)
            program = self.programs.program(sources or None)
        except (Error, InternalError):
            self.is_broken = True
            raise
        self.setting.failures.report._programs.append(program)
        return self.programs

    def reach_among(self, sources: tuple[int, ...]) -> list[int]:
        if sources not in self.reach_by_sources:
            self.reach_by_sources[sources] = [
                sum((bits >> at & 1) << place for place, at in enumerate(sources))
                for bits in self.reach
            ]
        return self.reach_by_sources[sources]
