"""The workloads of bench/workloads/table.txt, in PyTorch."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

# An older Dynamo cannot trace a cross-entropy whose number of rows depends on the data.
NEEDS_SIZE_HINT = torch.__version__ < "2.14"


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def softmax_middle(x: Tensor) -> Tensor:
    return x.softmax(1)


def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(logits.view(-1, logits.size(-1)), label.view(-1))


def attention_scores(scores: Tensor, keep: Tensor) -> Tensor:
    b, s = keep.shape
    scaled = scores.view(b, -1, s, s) * 0.125
    return scaled.masked_fill(~keep.view(b, 1, 1, s), -1e9).softmax(-1)


def add_layer_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x + residual, weight.shape, weight, bias)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return x * ((x**2).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias, approximate="tanh")


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    b, s, _ = x.shape
    heads = x.view(b, s, -1, 64).transpose(1, 2)
    turned = torch.cat([-heads[..., 32:], heads[..., :32]], -1)
    return (heads * cos + turned * sin).contiguous()


def loss_of_selected(logits: Tensor, label: Tensor) -> Tensor:
    if NEEDS_SIZE_HINT:
        torch._check(logits.shape[0] == label.shape[0])
    return F.cross_entropy(logits, label)


def masked_predictor(
    x: Tensor, mask: Tensor, label: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    rows = x[mask.unsqueeze(-1).expand_as(x)].reshape(-1, 8)
    return loss_of_selected(F.linear(rows, weight, bias).view(-1, 16), label)


def rnn(x: Tensor, w: Tensor) -> Tensor:
    h = total = x.new_zeros(x.shape[1:])
    for row in x.unbind():
        h = torch.addmm(row, h, w).tanh()
        total = total + h
    return total


# By the name of the .frit file that holds the same program.
PROGRAMS: dict[str, Callable[..., Tensor]] = {
    "softmax": softmax,
    "softmax_small": softmax,
    "softmax_middle": softmax_middle,
    "cross_entropy": cross_entropy,
    "attention_scores": attention_scores,
    "add_layer_norm": add_layer_norm,
    "rms_norm": rms_norm,
    "bias_gelu": bias_gelu,
    "swiglu": swiglu,
    "rotary": rotary,
    "masked_predictor": masked_predictor,
}


@dataclass(frozen=True)
class Input:
    distribution: str
    parameter: str
    shape: str

    @property
    def differentiated(self) -> bool:
        return self.distribution in ("grad", "param")

    def draw(self, sizes: dict[str, int], device: str) -> Tensor:
        shape = [evaluate(size, sizes) for size in self.shape.split(",")]
        match self.distribution:
            case "grad" | "normal":
                return torch.randn(shape, device=device, requires_grad=self.differentiated)
            case "param":
                # Dynamo keeps the shape of a Parameter static.
                return torch.nn.Parameter(torch.randn(shape, device=device) / math.sqrt(shape[-1]))
            case "mask":
                mask = torch.rand(shape, device=device) < float(self.parameter)
                sizes["selected"] = int(mask.sum())
                return mask
            case "labels":
                labels = torch.randint(evaluate(self.parameter, sizes), shape, device=device)
                return labels.masked_fill(torch.rand(shape, device=device) < 0.1, -100)
        raise ValueError(f"table.txt: there is no distribution named {self.distribution}")


@dataclass(frozen=True)
class Workload:
    program: Callable[..., Tensor]
    sizes: dict[str, int]
    inputs: list[Input]
    each_pass: tuple[float, ...] = ()
    """The least traffic forward and backward, in units of the first input's size."""

    @property
    def passes(self) -> float:
        return sum(self.each_pass)

    @property
    def first_elements(self) -> int:
        return evaluate(self.inputs[0].shape.replace(",", "*"), self.sizes)

    @property
    def selects(self) -> bool:
        """Whether a size depends on the data."""
        return any("selected" in spec.shape for spec in self.inputs)

    def make_inputs(self, device: str, tiny: bool, batches: int = 1) -> list[Tensor]:
        """As Workload::make_inputs in workload.h, though with other random numbers."""
        sizes = {name: min(size, 4) if tiny else size for name, size in self.sizes.items()}
        sizes[next(iter(sizes))] *= batches
        torch.manual_seed(1)
        return [spec.draw(sizes, device) for spec in self.inputs]


def evaluate(product: str, sizes: dict[str, int]) -> int:
    return math.prod(int(term) if term.isdigit() else sizes[term] for term in product.split("*"))


def read_table() -> dict[str, Workload]:
    table = {}
    for line in (Path(__file__).parents[1] / "workloads/table.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            names, passes, sizes, inputs = line.split("|")
            name, program = names.split()
            table[name] = Workload(
                PROGRAMS[program],
                {size: int(full) for size, full in re.findall(r"(\w+)=(\d+)", sizes)},
                [Input(*parts) for parts in re.findall(r"(\w+):?([\w.]*)\[(\S*)\]", inputs)],
                tuple(map(float, passes.split())),
            )
    return table


# As `recurrence` in workload.h.
RNN = Workload(rnn, {"t": 1000, "b": 8}, [Input("grad", "", "t,b,64"), Input("param", "", "64,64")])

WORKLOADS = read_table()
