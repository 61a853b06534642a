"""A traced graph, and the programs made of it."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from frit import _core
from frit._core import DType, Error, Inputs
from frit._support.devices import compile_graph, from_dlpack_of
from frit._support.dtypes import FLOATING
from frit._support.libraries import copy_of, is_of, needs_gradient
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
    return not (isinstance(leaf, int | float | np.generic) or counts_changes(leaf))


def refuse_paddle_gradients(leaves: list[Any]) -> None:
    if any(is_of(x, "paddle") and needs_gradient(x) for x in leaves):
        raise Error(
            "a Paddle tensor needs a gradient, which a jitted function cannot give it: detach it "
            "or call under paddle.no_grad(), and use frit.grad"
        )


class Compiled:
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
        if self.from_dlpack is np.from_dlpack and DType.bf16 in dtypes:
            raise Error("a result is bf16, which NumPy lacks: cast it to f32")
        self.torch = sys.modules["torch"] if is_of(inputs.first, "torch") else None
        if self.torch is not None:
            from frit._torch.autograd import JittedFunction

            self.autograd: Any = JittedFunction
        self.programs: Once[tuple[int, ...] | None, _core.Program] = Once()

    @functools.cached_property
    def text(self) -> str:
        return str(self.graph)

    def is_like(self, other: Compiled) -> bool:
        ours, theirs = ((x.names, x.cuda_index, x.from_dlpack) for x in (self, other))
        return ours == theirs and self.text == other.text

    def program(self, sources: tuple[int, ...] | None) -> _core.Program:
        """The plain program, or the pair that differentiates by the inputs at `sources`."""

        def build() -> _core.Program:
            names = None if sources is None else [self.names[at] for at in sources]
            return compile_graph(
                self.graph, names, self.cuda_index, optional_cotangents=self.several
            )

        return self.programs.get(sources) or self.programs.make(sources, build)

    def forward(self, sources: tuple[int, ...], leaves: list[Any], inputs: Inputs) -> Forward:
        """Of the saved arrays, the caller can change only those that count their changes."""
        exposed = {id(x) for x in leaves if may_change_unseen(x)}
        if self.stacks and exposed:
            inputs = Inputs([copy_of(x) if id(x) in exposed else x for x in leaves])
        program = self.program(sources)
        outputs, saved, call = program.forward(inputs, self.from_dlpack)
        kept = set(map(id, saved))
        return (
            [copy_of(y) if id(y) in kept and may_change_unseen(y) else y for y in outputs],
            [copy_of(x) if id(x) in exposed else x for x in saved],
            (program, call),
        )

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

    def needing_gradients(self, leaves: list[Any]) -> tuple[int, ...]:
        """The places of the inputs that PyTorch's autograd will ask about."""
        if "paddle" in sys.modules:
            refuse_paddle_gradients(leaves)
        if (torch := self.torch) is None:
            return ()
        if torch.autograd.forward_ad._current_level >= 0:
            unpack = torch.autograd.forward_ad.unpack_dual
            if any(isinstance(x, torch.Tensor) and unpack(x).tangent is not None for x in leaves):
                raise Error(
                    "a jitted function has no forward-mode derivative, but got a dual tensor"
                )
        if not (torch.is_grad_enabled() and any(self.floating)):
            return ()
        return tuple([at for at, x in enumerate(leaves) if getattr(x, "requires_grad", False)])

    def run(self, leaves: list[Any], inputs: Inputs) -> list[Any]:
        # This path is timed in microseconds, so it spares the calls that it can.
        if (self.torch or "paddle" in sys.modules) and (sources := self.needing_gradients(leaves)):
            forward = self.forward(sources, leaves, inputs)
            return list(self.autograd.apply(self, sources, forward, *leaves))
        program = self.programs.get(None) or self.program(None)
        return program.run(inputs, self.from_dlpack)

    def vjp(
        self, count: int, leaves: list[Any], inputs: Inputs
    ) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
        """The outputs, and what gives the gradients of the first `count` inputs."""
        recorded = self.needing_gradients(leaves)
        sources = tuple(sorted({*range(count), *recorded}))
        outputs, saved, kept = forward = self.forward(sources, leaves, inputs)
        if recorded:
            outputs = list(self.autograd.apply(self, sources, forward, *leaves))
        versions = [(x, x._version) for x in saved if counts_changes(x)]

        def pull(cotangents: list[Any]) -> list[Any]:
            if any(x._version != version for x, version in versions):
                raise Error(
                    "an argument or a result that this pullback needs has been changed in place "
                    "since vjp was called: give vjp a clone, or call the pullback first"
                )
            return self.backward(kept, saved, cotangents)[:count]

        return outputs, pull
