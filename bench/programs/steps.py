"""A step is a forward and a separate backward pass. It gives the output, then the gradients."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from bench.programs.accuracy import TOLERANCE, Expected

Program = Callable[..., Tensor]
Step = Callable[[], Sequence[Any]]

# How much worse than eager a result may be, where eager's own error is near the tolerance.
EAGER_MARGIN = 4
# Beyond this nothing would be judged, so eager's error is no excuse.
MOST_EXCUSED = 0.25


def autograd_step(program: Program, inputs: Sequence[Tensor], cotangent: Tensor) -> Step:
    sources = [tensor for tensor in inputs if tensor.requires_grad]

    def step() -> Sequence[Tensor]:
        output = program(*inputs)
        return output, *torch.autograd.grad(output, sources, cotangent)

    return step


def compiled(program: Program, **settings: Any) -> Program:
    """Dynamo keeps what it compiles with the code object, so each contestant gets its own copy."""
    copy = types.FunctionType(
        program.__code__.replace(), program.__globals__, closure=program.__closure__
    )
    result: Program = torch.compile(copy, **settings)
    return result


def converted(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A new leaf of the same kind. Integers and masks keep their dtype."""
    if not tensor.is_floating_point():
        return tensor.detach()
    leaf = tensor.detach().to(dtype)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(leaf)
    return leaf.requires_grad_(tensor.requires_grad)


def as_tensors(results: Sequence[Any]) -> list[Tensor]:
    return [x if isinstance(x, Tensor) else from_dlpack(x) for x in results]


class Problem:
    """A PyTorch program with its inputs and a dense random cotangent."""

    def __init__(self, label: str, program: Program, inputs: Sequence[Tensor]) -> None:
        self.label = label
        self.program = program
        self.inputs = inputs
        with torch.no_grad():
            self.cotangent = torch.randn_like(program(*inputs))
        self.eager = self.step(program)

    def step(self, program: Program) -> Step:
        # A dynamic compile marks the tensors that it saves, and a static compile of marked tensors
        # is dynamic too. So each step has its own, over the same memory.
        inputs = [converted(tensor, tensor.dtype) for tensor in self.inputs]
        return autograd_step(program, inputs, self.cotangent)

    def check(
        self, steps: Mapping[str, Step], problems: list[str], tolerance: float = TOLERANCE
    ) -> dict[str, float]:
        """Each step's error against eager in f64. Adds a line to `problems` for a wrong one."""
        inputs = [converted(tensor, torch.float64) for tensor in self.inputs]
        exact = Expected(autograd_step(self.program, inputs, self.cotangent.double())())
        eager_error = functools.cache(lambda: exact.error(self.eager()))
        errors = {
            name: exact.error(as_tensors(step()))
            for name, step in steps.items()
            if step is not self.eager
        }
        problems += [
            f"{self.label}: the error of '{name}' is {error:.1e}, and eager's {eager_error():.1e}"
            for name, error in errors.items()
            if error > tolerance and not error < min(MOST_EXCUSED, EAGER_MARGIN * eager_error())
        ]
        return errors
