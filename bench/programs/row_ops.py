"""The programs that are timed over many shapes. Each takes a matrix, and works along its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import frit
from bench.programs.steps import Problem, Program


def logits(rows: int, length: int) -> list[Tensor]:
    return [torch.randn(rows, length, requires_grad=True)]


def logits_and_labels(rows: int, length: int) -> list[Tensor]:
    label = torch.randint(length, (rows,))
    label[9::10] = -100
    return [*logits(rows, length), label]


def rows_weight_and_bias(rows: int, length: int) -> list[Tensor]:
    return [*logits(rows, length), *(torch.randn(length, requires_grad=True) for _ in range(2))]


@dataclass(frozen=True)
class RowOp:
    name: str
    in_torch: Program
    in_frit: Callable[..., Any]
    shapes: tuple[str, ...]
    inputs: Callable[[int, int], list[Tensor]]

    def problem(self, rows: int, length: int) -> Problem:
        torch.manual_seed(1)
        return Problem(f"{self.name}, {rows} x {length}", self.in_torch, self.inputs(rows, length))

    def jit(self, rows: int | str = "rows", length: int | str = "length") -> Any:
        """Symbolic in each size that is not given."""
        shapes = [shape.format(rows=rows, length=length) for shape in self.shapes]
        return frit.jit(self.in_frit, shapes=shapes)


ROW_OPS = {
    op.name: op
    for op in [
        RowOp(
            "softmax",
            lambda x: x.softmax(-1),
            lambda x: frit.softmax(x, -1),
            ("{rows} {length}",),
            logits,
        ),
        RowOp(
            "cross_entropy",
            lambda x, label: F.cross_entropy(x, label),
            lambda x, label: frit.cross_entropy(x, label),
            ("{rows} {length}", "{rows}"),
            logits_and_labels,
        ),
        RowOp(
            "layer_norm",
            lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
            lambda x, weight, bias: frit.layer_norm(x, weight.shape, weight, bias),
            ("{rows} {length}", "{length}", "{length}"),
            rows_weight_and_bias,
        ),
    ]
}
