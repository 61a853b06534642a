"""Checks and times a training step in bf16: of MODEL.frit beside eager, or of MODEL.inductor."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bench.bundle.turns import Figures, compete, parse_options
from bench.programs.dropout import MasksOfFrit
from bench.programs.model_zoo import MODELS, Scale, loss_of
from frit._support.report import Report
from frit._torch.backend import Compiler

# The scale, the batch and the length. A name that ends in _loss returns no logits.
REAL = {
    "gpt2": (Scale(width=768, heads=12), 8, 1024),
    "gpt2_loss": (Scale(width=768, heads=12), 8, 1024),
    "bert": (Scale(width=768, heads=12, vocabulary=30522), 32, 512),
    "llama": (Scale(width=2048, heads=16, vocabulary=32000), 4, 2048),
    "vit": (Scale(width=768, heads=12), 64, 14),
}
TINY = Scale(width=32, layers=1, vocabulary=101), 5, 7
STEPS = 20
# Of the loss, and of all the gradients as one vector. Both sides round many times to 8 bits.
TOLERANCE = 0.05


def distance(found: list[Tensor], expected: list[Tensor]) -> float:
    ours, theirs = (torch.cat([x.flatten() for x in each]).float() for each in (found, expected))
    return float((ours - theirs).norm() / theirs.norm())


class Trainer:
    def __init__(self, name: str, device: str) -> None:
        scale, *size = TINY if device == "cpu" else REAL[name]
        spec = MODELS[name.removesuffix("_loss")]
        torch.manual_seed(0)
        with torch.device(device):
            self.model = model = spec.build(scale).bfloat16()
            self.batch = spec.batch(model, *size)
        self.eager = (lambda **batch: model(**batch).loss) if name.endswith("_loss") else model
        self.on_cuda = device == "cuda"

    def step(self, run: Callable[..., Any]) -> list[Tensor]:
        loss = loss_of(run(**self.batch))
        return [loss.detach(), *torch.autograd.grad(loss, list(self.model.parameters()))]

    def seconds_for(self, run: Callable[..., Any], steps: int) -> float:
        """By the wall clock, so that the host's work counts."""
        start = time.perf_counter()
        for _ in range(steps):
            self.step(run)
        if self.on_cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    def error_of(self, run: Callable[..., Any]) -> float:
        torch.manual_seed(1)
        found = self.step(run)
        torch.manual_seed(1)
        with MasksOfFrit():  # type: ignore[no-untyped-call]
            expected = self.step(self.eager)
        return float(
            torch.tensor(
                [distance(found[at], expected[at]) for at in (slice(1), slice(1, None))]
            ).max()
        )

    def prepare(self, contestant: str) -> Callable[[], Figures]:
        report, run = Report(), self.eager
        if contestant != "eager":
            backend: Any = Compiler(None, report) if contestant == "frit" else contestant
            run = torch.compile(run, backend=backend, dynamic=True, fullgraph=True)
        first = self.seconds_for(run, 1)

        def measure() -> Figures:
            figures: Figures = {"first_s": first}
            if self.on_cuda:
                torch.cuda.reset_peak_memory_stats()
            laps = [self.seconds_for(run, STEPS // 4) for _ in range(4)]
            figures["step_ms"] = statistics.median(laps[1:]) * 1e3
            if self.on_cuda:
                figures["peak_GiB"] = torch.cuda.max_memory_allocated() / 2**30
            if contestant == "frit":
                print(report)
                error = figures["error"] = self.error_of(run)
                wrong = [] if error < TOLERANCE else [f"frit's error is {error:.1e}"]
                figures["problems"] = wrong + report.failures
            return figures

        return measure


def main() -> None:
    options = parse_options(__doc__, (f"{m}.{c}" for m in REAL for c in ("frit", "inductor")))
    name, compiler = options.name.split(".")
    trainer = Trainer(name, options.device)
    names = ["eager", "frit"] if compiler == "frit" else [compiler]
    contestants = {f"{name} {each}": functools.partial(trainer.prepare, each) for each in names}
    compete(contestants, options, torch.cuda.empty_cache)


if __name__ == "__main__":
    main()
