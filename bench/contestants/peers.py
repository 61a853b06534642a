"""Eager PyTorch and Inductor as peers of frit_bench: timed by direction, on either device."""

import importlib
import itertools
import statistics
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from bench.contestants.frit_bench import Results, step_ms
from bench.harness.options import Options
from bench.harness.report import Failure
from bench.programs.steps import Program
from bench.programs.workloads import WORKLOADS, Workload

HEAD_START_CYCLES = 20_000_000


def require_vector_isa() -> None:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        raise Failure("Inductor's SIMD probe failed, so its code would be scalar, and slow")


def load_inductor() -> None:
    """Does the imports and the probe that a first compile would otherwise be timed on."""
    importlib.import_module("torch._inductor.compile_fx")
    require_vector_isa()


def inductor(workload: Workload, device: str) -> Iterator[Program]:
    """Each way to compile the workload with dynamic sizes that might be Inductor's fastest."""
    if device == "cpu":
        require_vector_isa()
    # A mask selection splits the graph unless fullgraph is set.
    for fullgraph in (False, True) if workload.selects else (False,):
        # Two workloads may share a function, and each deserves code tuned for its own sizes.
        torch.compiler.reset()
        yield torch.compile(workload.program, dynamic=True, fullgraph=fullgraph)


class Stopwatch:
    """As in stopwatch.h: the wall clock on the CPU, and events on CUDA."""

    def __init__(self, device: str) -> None:
        self.on_cuda = device == "cuda"
        self.times: list[float] = []
        self.events: list[torch.cuda.Event] = []
        if self.on_cuda:
            # Python queues the work while the GPU spins, so that no lap waits for the host.
            torch.cuda._sleep(HEAD_START_CYCLES)

    def mark(self) -> None:
        if self.on_cuda:
            self.events.append(torch.cuda.Event(enable_timing=True))
            self.events[-1].record()
        else:
            self.times.append(time.perf_counter())

    def laps(self) -> list[float]:
        if self.on_cuda:
            torch.cuda.synchronize()
            return [a.elapsed_time(b) / 1e3 for a, b in itertools.pairwise(self.events)]
        return [b - a for a, b in itertools.pairwise(self.times)]


def time_step(
    program: Program, inputs: Sequence[Tensor], device: str, seconds: float
) -> dict[str, float]:
    sources = [tensor for tensor in inputs if tensor.requires_grad]
    cotangent = torch.randn_like(program(*inputs))

    def laps_of(steps: int) -> list[float]:
        stopwatch = Stopwatch(device)
        stopwatch.mark()
        for _ in range(steps):
            output = program(*inputs)
            stopwatch.mark()
            torch.autograd.grad(output, sources, cotangent)
            del output
            stopwatch.mark()
        return stopwatch.laps()

    laps_of(3)  # Compiles the backward pass, and lets the allocator reach its full size.
    laps: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or not laps:
        laps += laps_of(10)
    return {
        "fwd_ms": statistics.median(laps[0::2]) * 1e3,
        "bwd_ms": statistics.median(laps[1::2]) * 1e3,
    }


def time_workloads(peer: str, batches: dict[str, int], device: str, options: Options) -> Results:
    results = {}
    for name, count in batches.items():
        workload = WORKLOADS[name]
        programs = [workload.program] if peer == "eager" else inductor(workload, device)
        inputs = workload.make_inputs(device, options.tiny, count)
        times = (time_step(each, inputs, device, options.seconds) for each in programs)
        results[name] = min(times, key=step_ms)
    return results
