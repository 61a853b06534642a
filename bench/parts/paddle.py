"""Paddle programs through `frit.paddle.to_static`, beside dynamic mode and Paddle's `to_static`."""

import copy
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional
from paddle.static import InputSpec

from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Section, figure, table, times
from frit.paddle import to_static

TITLES = {"frit": "frit", "dynamic": "Dynamic mode", "static": "`paddle.jit.to_static`"}
# A result is wrong if its error is above this, and above 4 times that of dynamic mode.
LARGEST_ERROR = 1e-4

Step = Callable[[], list[Any]]
Problem = tuple[Any, list[Any]]
"""A layer, and its inputs."""


class Predictor(nn.Layer):  # type: ignore[misc]
    """With `reshape` for `view`, which Paddle's own `to_static` cannot trace."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 16)

    def forward(self, x: Any, mask: Any, label: Any) -> Any:
        rows = x[mask.unsqueeze(-1).expand_as(x)].reshape((-1, 8))
        return functional.cross_entropy(self.linear(rows).reshape((-1, 16)), label)


def source(*shape: int) -> Any:
    x = paddle.randn(shape)
    x.stop_gradient = False
    return x


def cross_entropy(rows: int, classes: int) -> Problem:
    return nn.CrossEntropyLoss(), [source(rows, classes), paddle.randint(0, classes, [rows])]


def predictor(batch: int, length: int) -> Problem:
    mask = paddle.rand([batch, length]) < 0.7
    return Predictor(), [source(batch, length, 8), mask, paddle.randint(0, 16, [mask.sum().item()])]


def transformer(dropout: float) -> Problem:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout)
    return nn.TransformerEncoder(layer, 2), [source(8, 128, 256)]


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "softmax_small": lambda: (nn.Softmax(), [source(30, 200, 40)]),
    "softmax": lambda: (nn.Softmax(), [source(16384, 1024)]),
    "cross_entropy": lambda: cross_entropy(1024, 50257),
    "cross_entropy_narrow": lambda: cross_entropy(2048 * 512, 16),
    "masked_predictor": lambda: predictor(2048, 128),
    "transformer": lambda: transformer(0),
    "transformer_dropout": lambda: transformer(0.1),
    "resnet18": lambda: (paddle.vision.models.resnet18(), [paddle.randn([4, 3, 128, 128])]),
}


def step_of(layer: Any, inputs: list[Any], cotangent: Any) -> Step:
    sources = [x for x in (*inputs, *layer.parameters()) if not x.stop_gradient]

    def step() -> list[Any]:
        y = layer(*inputs)
        return [y, *paddle.grad(y, sources, cotangent)]

    return step


def steps_of(layer: Any, inputs: list[Any], cotangent: Any) -> dict[str, Step]:
    """Both compilers get a symbol for each size, but for the channels of an image."""
    specs = [
        InputSpec([None if n != 3 else n for n in x.shape], x.dtype, stop_gradient=x.stop_gradient)
        for x in inputs
    ]
    layers = {
        "frit": to_static(copy.deepcopy(layer), full_graph=True),
        "dynamic": layer,
        "static": paddle.jit.to_static(copy.deepcopy(layer), specs, full_graph=True),
    }
    return {name: step_of(each, inputs, cotangent) for name, each in layers.items()}


def exact_step(layer: Any, inputs: list[Any], cotangent: Any) -> Step:
    wide = copy.deepcopy(layer).to(dtype="float64")
    tensors = [x.astype("float64") if x.is_floating_point() else x for x in inputs]
    return step_of(wide, tensors, cotangent.astype("float64"))


def results_of(step: Step) -> list[Any]:
    """The output, and all gradients together."""
    paddle.seed(0)
    y, *gradients = (x.numpy().ravel() for x in step())
    return [y, np.concatenate(gradients)]


def error_of(step: Step, exact: list[Any]) -> float:
    pairs = zip(results_of(step), exact, strict=True)
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)


def run(options: Options) -> Section:
    section = Section()
    paddle.base.core.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    rows = []
    for name in options.workloads_among(PROBLEMS):
        paddle.seed(0)
        layer, inputs = PROBLEMS[name]()
        cotangent = paddle.randn(layer(*inputs).shape)
        steps = steps_of(layer, inputs, cotangent)
        exact = results_of(exact_step(layer, inputs, cotangent))
        steps["frit"]()
        ours, theirs = (error_of(steps[key], exact) for key in ("frit", "dynamic"))
        if not ours <= max(LARGEST_ERROR, 4 * theirs):
            section.problems.append(f"the error of {name} is {ours:.0e}, and Paddle's {theirs:.0e}")
        race = Race(steps)
        race.run(options.seconds, options.rounds)
        ms = section.data[name] = race.ms()
        row = {"Program": name} | {TITLES[key]: figure(value) for key, value in ms.items()}
        row["Speed-up"] = times(min(ms["dynamic"], ms["static"]) / ms["frit"])
        rows.append(row | {"Error": f"{ours:.0e}", "Dynamic mode's": f"{theirs:.0e}"})
    section.blocks = [
        f"Milliseconds for a forward and a backward pass, in f32, with Paddle "
        f"{paddle.__version__}. The speed-up is over the faster peer.",
        table(rows),
    ]
    return section
