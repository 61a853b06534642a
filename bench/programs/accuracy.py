"""Measures how far results are from exact ones."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

TOLERANCE = 1e-4
# Each with its tolerance. For bf16 that is a few roundings, each of at most 2^-8.
DTYPES = {"f32": (torch.float32, TOLERANCE), "bf16": (torch.bfloat16, 2e-2)}


class Expected:
    """The tensors that a step should give."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        # Rounding to f32 adds 6e-8 at most to an error, and halves the cost of finding it.
        self.tensors = [tensor.detach().float() for tensor in tensors]
        self.magnitudes = [tensor.abs() for tensor in self.tensors]
        for magnitude in self.magnitudes:
            magnitude += magnitude.mean() + torch.finfo(torch.float32).tiny

    def error(self, results: Sequence[Tensor]) -> float:
        """The worst relative error. Elements that cancel to near 0 are held to the mean size."""
        if [result.shape for result in results] != [tensor.shape for tensor in self.tensors]:
            return math.inf
        errors = [
            float((result.detach().to(tensor.device) - tensor).abs_().div_(magnitude).max())
            for result, tensor, magnitude in zip(
                results, self.tensors, self.magnitudes, strict=True
            )
        ]
        return math.inf if any(map(math.isnan, errors)) else max(errors)
