"""Calls the programs of a traced graph, and has autograd record a call that needs it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from frit import _core
from frit._core import DType, Error, Inputs
from frit._support.libraries import is_of, needs_gradient
from frit._support.programs import Forward, Programs, counts_changes
from frit._traced.donation import run_with_donations


class Compiled(Programs):
    def __init__(
        self,
        graph: _core.Graph,
        names: list[str],
        dtypes: Sequence[DType],
        stacks: bool,
        inputs: Inputs,
        donated: Sequence[int],
    ) -> None:
        super().__init__(graph, names, dtypes, stacks, inputs)
        self.donated = donated
        if self.from_dlpack is np.from_dlpack and DType.bf16 in dtypes:
            raise Error("a result is bf16, which NumPy lacks: cast it to f32")
        self.torch = sys.modules["torch"] if is_of(inputs.first, "torch") else None
        if self.torch is not None:
            from frit._torch.autograd import JittedFunction

            self.autograd: Any = JittedFunction
        self.is_paddles = is_of(inputs.first, "paddle")

    @functools.cached_property
    def text(self) -> str:
        return str(self.graph)

    def is_like(self, other: Compiled) -> bool:
        ours, theirs = ((x.names, x.cuda_index, x.from_dlpack, x.donated) for x in (self, other))
        return ours == theirs and self.text == other.text

    def needing_gradients(self, leaves: list[Any]) -> tuple[int, ...]:
        """The places of the inputs that the framework's autograd will ask about."""
        if "paddle" in sys.modules:
            library = "torch" if self.is_paddles else "paddle"
            if library in sys.modules and any(
                is_of(x, library) and needs_gradient(x) for x in leaves
            ):
                raise Error(
                    "a tensor needs a gradient, but the results would be another library's: "
                    "do not mix PyTorch's and Paddle's tensors in one call"
                )
        if self.is_paddles and any(self.floating):
            return tuple([at for at, x in enumerate(leaves) if needs_gradient(x)])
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
            # A framework takes its parameters to be unchanged when its own backward pass runs.
            safe = {at for at, x in enumerate(leaves) if is_of(x, "paddle.nn", "Parameter")}
            return self.record(sources, self.forward(sources, leaves, inputs, safe), leaves)
        program = self.programs.get(None) or self.program(None)
        if self.donated:
            return run_with_donations(self, program, self.donated, leaves, inputs)
        return program.run(inputs, self.from_dlpack)

    def record(self, sources: tuple[int, ...], forward: Forward, leaves: list[Any]) -> list[Any]:
        """The outputs, as those of a node of the framework's autograd."""
        if not self.is_paddles:
            return list(self.autograd.apply(self, sources, forward, *leaves))
        from frit.paddle.autograd import record

        return record(self, forward, [leaves[at] for at in sources])

    def vjp(
        self, count: int, leaves: list[Any], inputs: Inputs
    ) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
        """The outputs, and what gives the gradients of the first `count` inputs."""
        recorded = self.needing_gradients(leaves)
        sources = tuple(sorted({*range(count), *recorded}))
        outputs, saved, kept = forward = self.forward(sources, leaves, inputs)
        if recorded:
            outputs = self.record(sources, forward, leaves)
        versions = [(x, x._version) for x in saved if counts_changes(x)]

        def pull(cotangents: list[Any]) -> list[Any]:
            if any(x._version != version for x, version in versions):
                raise Error(
                    "an argument or a result that this pullback needs has been changed in place "
                    "since vjp was called: give vjp a clone, or call the pullback first"
                )
            return self.backward(kept, saved, cotangents)[:count]

        return outputs, pull
