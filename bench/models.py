"""Times a training step of whole models in eager PyTorch, Inductor and frit, and their compiles.

    ./dev python -m bench.models [MODEL ...] [--contenders eager frit]

It prints the table in docs/pytorch.md, which describes the method.
"""

import argparse
import contextlib
import functools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from tqdm import tqdm

from bench.contestants.peers import require_vector_isa
from bench.harness import machine
from bench.harness.processes import STOCK_MALLOC, TUNED_MALLOC, Process, cold_caches
from bench.harness.race import wait_for_idle_threads
from bench.harness.report import Failure, figure, print_table
from bench.programs.model_zoo import MODELS, Scale, loss_of
from frit import _core
from frit._support.report import Report
from frit._torch import backend

CONTENDERS = {"eager": "eager", "inductor": "Inductor", "frit": "frit"}
COLUMNS = {"step_ms": "Step, ms", "own_s": "Own compile, s", "first_s": "First step, s"}
TOLERANCE = 1e-4
ROUNDS = 5

Figures = dict[str, float]


class Clock:
    """Adds up the time spent in the functions that it wraps."""

    seconds = 0.0

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self.seconds += time.perf_counter() - start

        return timed


def inductor_backend(clock: Clock) -> Callable[..., Any]:
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    require_vector_isa()
    return functools.partial(compile_fx, inner_compile=clock.wrap(compile_fx_inner))


class Trainer:
    """A model and a batch, compiled by one contender."""

    def __init__(self, name: str, contender: str) -> None:
        torch.manual_seed(0)
        spec = MODELS[name]
        self.model = spec.build(Scale())
        self.batch = spec.batch(self.model, *spec.timed_size)
        self.run: Callable[..., Any] = self.model
        self.figures: Figures = {}
        if contender != "eager":
            self.compile(contender)

    def compile(self, contender: str) -> None:
        clock, report = Clock(), Report()
        compiler = backend.Compiler({}, report) if contender == "frit" else inductor_backend(clock)
        self.run = torch.compile(self.model, backend=compiler, dynamic=True, fullgraph=True)
        # Kernels compile when they first run, so all of the first run counts as compiling.
        with mock.patch.object(_core.Step, "__call__", clock.wrap(_core.Step.__call__)):
            start = time.perf_counter()
            found = self.seeded_step(self.run)
        self.figures["first_s"] = time.perf_counter() - start
        self.figures["own_s"] = clock.seconds + report.seconds
        if contender == "frit":
            expected = self.seeded_step(self.model)
            torch.testing.assert_close(found, expected, rtol=TOLERANCE, atol=TOLERANCE / 10)

    def step(self, run: Callable[..., Any]) -> torch.Tensor:
        self.model.zero_grad()
        loss = loss_of(run(**self.batch))
        loss.backward()
        return loss

    def seeded_step(self, run: Callable[..., Any]) -> Any:
        torch.manual_seed(0)
        return self.step(run).item(), [p.grad for p in self.model.parameters()]


trainer = functools.cache(Trainer)


def prepare(name: str, contender: str) -> Figures:
    return trainer(name, contender).figures


def take_turn(name: str, contender: str, seconds: float) -> list[float]:
    """The seconds of each step, after an untimed one."""
    own = trainer(name, contender)
    own.step(own.run)
    laps: list[float] = []
    while sum(laps) < seconds:
        start = time.perf_counter()
        own.step(own.run)
        laps.append(time.perf_counter() - start)
    wait_for_idle_threads()
    return laps


def race(name: str, options: argparse.Namespace) -> dict[str, Figures]:
    """Each contender has a process of its own. They take turns, so that drift slows all alike."""
    results, processes = {}, {}
    with contextlib.ExitStack() as stack:
        for contender in options.contenders:
            empty = stack.enter_context(tempfile.TemporaryDirectory())
            changes = {
                **(STOCK_MALLOC if options.stock_malloc else TUNED_MALLOC),
                **cold_caches(empty),
                "OMP_NUM_THREADS": str(options.threads),
            }
            processes[contender] = stack.enter_context(Process(changes))
            results[contender] = processes[contender].call(prepare, name, contender)
        laps: dict[str, list[float]] = {contender: [] for contender in processes}
        for _ in range(ROUNDS):
            for contender, process in processes.items():
                laps[contender] += process.call(
                    take_turn, name, contender, options.seconds / ROUNDS
                )
    for contender, seconds in laps.items():
        results[contender]["step_ms"] = statistics.median(seconds) * 1e3
    return results


def row_of(name: str, results: dict[str, Figures]) -> dict[str, str]:
    return {"Model": name} | {
        f"{title}: {CONTENDERS[contender]}": figure(figures[key])
        for key, title in COLUMNS.items()
        for contender, figures in results.items()
        if key in figures
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each step")
    parser.add_argument("--stock-malloc", action="store_true", help="do not tune malloc")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    if options.seconds <= 0 or options.threads <= 0:
        parser.error("--seconds and --threads must be positive")

    try:
        results = {
            name: race(name, options) for name in tqdm(options.models or MODELS, leave=False)
        }
    except Failure as failure:
        sys.exit(str(failure))
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))
    print_table([row_of(name, row) for name, row in results.items()])
    print(f"Measured on {machine.processor(options.threads)}; PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
