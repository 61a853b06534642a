"""The programs of a traced graph, each compiled on first use, and their two passes."""

import functools
import itertools
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from frit import _core
from frit._core import DType, Inputs
from frit._support.devices import compile_graph, from_dlpack_of
from frit._support.dtypes import FLOATING
from frit._support.libraries import copy_of, is_of
from frit._support.once import Once

Forward = tuple[list[Any], list[Any], Any]
"""The outputs, the saved arrays, and what else `backward` needs of the call."""


NO, YES = np.array(False), np.array(True)


class Unused(NamedTuple):
    """The cotangent of a result that nothing used. It adds nothing, even to an infinite slope."""

    zeros: Any


def counts_changes(array: Any) -> bool:
    return is_of(array, "torch") and not array.is_inference()


def may_change_unseen(leaf: Any) -> bool:
    return not (isinstance(leaf, int | float | np.generic | _core.Result) or counts_changes(leaf))


@functools.cache
def copier(dtype: DType, rank: int, cuda_index: int) -> _core.Program:
    graph = _core.Graph()
    graph.output("y", graph.input("x", dtype, [_core.symbol(f"n{at}") for at in range(rank)]))
    return compile_graph(graph, None, cuda_index)


class Programs:
    def __init__(
        self,
        graph: _core.Graph,
        names: list[str],
        dtypes: Sequence[DType],
        stacks: bool,
        inputs: Inputs,
    ) -> None:
        """`names` are the inputs', and `dtypes` the outputs'. `stacks` is the trace's."""
        self.graph, self.names, self.stacks = graph, names, stacks
        self.floating = [dtype in FLOATING for dtype in dtypes]
        self.several = sum(self.floating) > 1
        self.cuda_index = inputs.cuda_index
        self.from_dlpack = from_dlpack_of(inputs.first)
        self.keeps_layout = is_of(inputs.first, "torch") or self.from_dlpack is np.from_dlpack
        """Whether the library's own results would follow their operands' order of axes."""
        self.programs: Once[tuple[int, ...] | None, _core.Program] = Once()

    def program(self, sources: tuple[int, ...] | None) -> _core.Program:
        """The plain program, or the pair that differentiates by the inputs at `sources`."""

        def build() -> _core.Program:
            names = None if sources is None else [self.names[at] for at in sources]
            return compile_graph(
                self.graph, names, self.cuda_index, True, self.several, self.keeps_layout
            )

        return self.programs.get(sources) or self.programs.make(sources, build)

    def forward(
        self,
        sources: tuple[int, ...],
        leaves: list[Any],
        inputs: Inputs,
        safe_inputs: Container[int] = (),
        safe_outputs: Container[int] = (),
    ) -> Forward:
        """Of the saved arrays, the caller can change only those that count their changes, and those
        at the places that it calls safe."""
        exposed = {
            id(x) for at, x in enumerate(leaves) if at not in safe_inputs and may_change_unseen(x)
        }
        if self.stacks and exposed:
            inputs = Inputs([self.copy(x) if id(x) in exposed else x for x in leaves])
        program = self.program(sources)
        outputs, saved, call = program.forward(inputs, self.from_dlpack)
        kept = set(map(id, saved))
        for at, y in enumerate(outputs):
            if id(y) in kept and at not in safe_outputs and may_change_unseen(y):
                outputs[at] = self.copy(y)
        return outputs, [self.copy(x) if id(x) in exposed else x for x in saved], (program, call)

    def copy(self, array: Any) -> Any:
        """Paddle's own copy takes one thread and fresh pages, and so ten times as long."""
        if not is_of(array, "paddle"):
            return copy_of(array)
        inputs = Inputs([array])
        ((dtype, shape),) = inputs.types()
        return copier(dtype, len(shape), inputs.cuda_index).run(inputs, self.from_dlpack)[0]

    def backward(self, kept: Any, saved: list[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Takes a cotangent for each output, and ignores those of integers."""
        program, call = kept
        floating = list(itertools.compress(cotangents, self.floating))
        given = [dy.zeros if type(dy) is Unused else dy for dy in floating]
        if self.several:
            given += [NO if type(dy) is Unused else YES for dy in floating]
        found: list[Any] = program.backward(
            call, Inputs(saved + given), len(given), self.from_dlpack
        )
        return found
