"""What does not depend on size: the time to a first result, and the cost of a later call."""

import statistics
import tempfile
import time
import timeit

import torch

import frit
from bench.contestants.frit_bench import FritBench, progress
from bench.contestants.peers import load_inductor
from bench.harness.options import Options
from bench.harness.processes import Process, cold_caches
from bench.harness.report import Section, figure, table
from bench.programs.workloads import WORKLOADS


def inductor_first_call() -> float:
    """Seconds to a first softmax and its gradient, without imports and the SIMD probe."""
    workload = WORKLOADS["softmax"]
    (x,) = workload.make_inputs("cpu", tiny=True)
    load_inductor()
    program = torch.compile(workload.program, dynamic=True)
    start = time.perf_counter()
    y = program(x)
    torch.autograd.grad(y, x, torch.ones_like(y))
    return time.perf_counter() - start


def call_us(statement: str, **names: object) -> float:
    calls = 10_000
    return statistics.median(timeit.repeat(statement, number=calls, globals=names)) / calls * 1e6


def run(options: Options) -> Section:
    frit_bench = FritBench(options)
    with tempfile.TemporaryDirectory() as empty:
        cold = cold_caches(empty)
        with Process(cold) as process:
            first = process.call(frit_bench.time, "compile", ["softmax"])["softmax"]
        ms = {
            "frit: loading its libraries": first["load_ms"],
            "frit: first forward and backward result": first["first_call_ms"],
        }
        if options.among("inductor"):
            progress("inductor: first call")
            with Process(cold) as process:
                ms["Inductor: the same"] = process.call(inductor_first_call) * 1e3

    x = WORKLOADS["softmax"].make_inputs("cpu", tiny=True)[0].detach()
    jitted = frit.jit(lambda x: frit.softmax(x, -1))
    torch.testing.assert_close(jitted(x), x.softmax(-1))
    from_cpp = frit_bench.time("call", ["softmax"])["softmax"]["real_time"]
    us = {
        "frit: a later forward call, from C++": from_cpp,
        "frit: the same through `frit.jit`": call_us("f(x)", f=jitted, x=x),
    }
    if options.among("eager"):
        us |= {f"Eager: `{op}`, from Python": call_us(op, x=x) for op in ("x.softmax(-1)", "x + x")}
    rows = [
        {"Softmax of a tiny input": what, "Time": f"{figure(cost)} {unit}"}
        for unit, costs in (("ms", ms), ("us", us))
        for what, cost in costs.items()
    ]
    return Section([table(rows)], {"ms": ms, "us": us})
