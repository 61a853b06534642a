"""Times a training step of whole models in eager PyTorch, Inductor and frit, and their compiles.

    ./dev python -m bench.models [MODEL ...]

docs/pytorch.md describes the method.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from tqdm import tqdm

from bench.model_zoo import MODELS, Scale, loss_of
from bench.processes import ROOT
from bench.report import figure, print_table
from frit._explain import Report
from frit._torch import backend

CONTENDERS = ("eager", "inductor", "frit")
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
TOLERANCE = 1e-4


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
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        sys.exit("Inductor's SIMD probe failed, so its code would be scalar and the race unfair")
    return functools.partial(compile_fx, inner_compile=clock.wrap(compile_fx_inner))


def measure(name: str, contender: str, seconds: float) -> dict[str, float]:
    torch.manual_seed(0)
    spec = MODELS[name]
    model = spec.build(Scale())
    batch = spec.batch(model, *spec.timed_size)
    clock, report = Clock(), Report()
    run: Callable[..., Any] = model
    if contender != "eager":
        compiler = (
            inductor_backend(clock) if contender == "inductor" else backend.Compiler({}, report)
        )
        run = torch.compile(model, backend=compiler, dynamic=True, fullgraph=True)

    def step(run: Callable[..., Any]) -> tuple[float, float]:
        torch.manual_seed(0)
        start = time.perf_counter()
        model.zero_grad()
        loss = loss_of(run(**batch))
        loss.backward()
        return time.perf_counter() - start, loss.item()

    # Kernels compile when they first run, so all of the first run counts as compiling.
    with mock.patch.object(backend.Step, "__call__", clock.wrap(backend.Step.__call__)):
        first, loss = step(run)
    result = {"first_s": first, "own_s": clock.seconds + report.seconds}
    if contender == "frit":
        found = [p.grad for p in model.parameters()]
        expected = step(model)[1], [p.grad for p in model.parameters()]
        torch.testing.assert_close((loss, found), expected, rtol=TOLERANCE, atol=TOLERANCE / 10)
    step(run)
    times: list[float] = []
    while sum(times) < seconds or len(times) < 3:
        times.append(step(run)[0])
    return result | {"step_ms": statistics.median(times) * 1e3}


def in_new_process(name: str, contender: str, options: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({} if options.stock_malloc else TUNED_MALLOC)
        environment |= {
            "OMP_NUM_THREADS": str(options.threads),
            "TORCHINDUCTOR_CACHE_DIR": cache,
            "XDG_CACHE_HOME": cache,
        }
        command = [sys.executable, "-m", "bench.models", name, "--measure", contender]
        command += ["--seconds", str(options.seconds)]
        done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(f"{contender} failed on {name}")
    result: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4, help="how long to time each step")
    parser.add_argument("--stock-malloc", action="store_true", help="do not tune malloc")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--measure", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    if options.measure:
        print(json.dumps(measure(options.models[0], options.measure, options.seconds)))
        return

    results: dict[str, dict[str, dict[str, float]]] = {n: {} for n in options.models or MODELS}
    for name, contender in tqdm([(n, c) for n in results for c in options.contenders], leave=False):
        results[name][contender] = in_new_process(name, contender, options)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))
    titles = {"step_ms": "step, ms", "own_s": "own compile, s", "first_s": "first step, s"}
    print_table(
        [
            {"Model": name}
            | {
                f"{contender}: {title}": figure(figures[key])
                for key, title in titles.items()
                for contender, figures in row.items()
                if key == "step_ms" or contender != "eager"
            }
            for name, row in results.items()
        ]
    )


if __name__ == "__main__":
    main()
