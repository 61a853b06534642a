"""A program that is written once, for `F` being frit or PyTorch, as a step of each."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import frit

LARGEST_DIFFERENCE = 1e-5

Program = Callable[..., Any]
"""Takes `F`, and then its tensors."""


class Torch:
    """PyTorch's functions, under frit's names."""

    max, min = torch.amax, torch.amin

    @staticmethod
    def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.to(dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.nn.functional, name, None) or getattr(torch, name)


def widened(x: Tensor) -> Tensor:
    return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x


class Steps:
    """With the gradients of the inputs that need one. The cotangent lies as the result does."""

    def __init__(self, program: Program, inputs: Sequence[Tensor]) -> None:
        self.inputs = inputs
        self.plain = functools.partial(program, Torch())
        self.jitted = frit.jit(lambda *tensors: program(frit, *tensors))
        y = self.plain(*inputs)
        self.cotangent = torch.randn_like(y) if y.requires_grad else None

    def run(self, function: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
        y = function(*inputs)
        if self.cotangent is None:
            return [y]
        sources = [x for x in inputs if x.requires_grad]
        for x in sources:
            x.grad = None
        y.backward(self.cotangent)
        return [y, *(torch.zeros(()) if x.grad is None else x.grad for x in sources)]

    def jit(self) -> list[Tensor]:
        return self.run(self.jitted, self.inputs)

    def eager(self) -> list[Tensor]:
        return self.run(self.plain, self.inputs)

    def check(self) -> str:
        """Says what is wrong, if frit is neither near eager nor about as near to eager in f64."""
        ours, theirs = self.jit(), self.eager()
        if difference(ours, theirs) <= LARGEST_DIFFERENCE:
            return ""
        exact = self.run(self.plain, [widened(x) for x in self.inputs])
        error, eagers = difference(ours, exact), difference(theirs, exact)
        rounding = (
            torch.finfo(self.inputs[0].dtype).eps if self.inputs[0].is_floating_point() else 0
        )
        return (
            ""
            if error <= 4 * max(eagers, rounding)
            else f"its error is {error:.0e}, and eager's {eagers:.0e}"
        )


def difference(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    """The largest of each tensor's, in norm, as a share of PyTorch's or of 1 if that is more."""
    pairs = [(a.detach().double(), b.detach().double()) for a, b in zip(ours, theirs, strict=True)]
    return max(float((a - b).norm() / b.norm().clamp_min(1)) for a, b in pairs)
