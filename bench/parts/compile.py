"""The time to a first result of whole programs, with unknown sizes and with fixed ones."""

import statistics
import time
from typing import Any

import numpy as np

import frit
from bench.harness.options import Options
from bench.harness.processes import Process
from bench.harness.report import Section, figure, table, times
from bench.programs import growing

DEPTHS = (2, 12, 48)
REPEATS = 3


def jitted(program: growing.Program, fixed: bool) -> Any:
    shapes = growing.fixed_shapes(program.arguments) if fixed else ()
    return frit.jit(program.function, shapes=shapes)


def first_result(program: growing.Program, fixed: bool) -> dict[str, Any]:
    """The least of a few runs. Each traces and compiles afresh."""
    runs = []
    for _ in range(REPEATS):
        function = jitted(program, fixed)
        start = time.perf_counter(), time.process_time()
        result = function(*program.arguments)
        runs.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    wall, processor = map(min, zip(*runs, strict=True))
    stats = function.stats
    counts = {"kernels": stats.kernels, "compiles": stats.kernel_compiles}
    return {"wall": wall, "processor": processor, "result": result} | counts


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, dict | list | tuple):
        return [tree]
    return [x for item in (tree.values() if isinstance(tree, dict) else tree) for x in leaves(item)]


def both_ways(program: growing.Program, name: str, problems: list[str]) -> dict[str, Any]:
    unknown, fixed = first_result(program, False), first_result(program, True)
    for a, b in zip(leaves(unknown.pop("result")), leaves(fixed.pop("result")), strict=True):
        if a.shape != b.shape or not np.abs(a - b).max() <= 1e-4 * np.abs(b).max() + 1e-9:
            problems.append(f"{name}: unknown and fixed sizes give different results")
    return {"unknown": unknown, "fixed": fixed}


def step_ms(options: Options) -> dict[str, float]:
    program = growing.transformer(4, width=256, words=8000, tokens=256)
    functions = {"unknown": jitted(program, False), "fixed": jitted(program, True)}
    samples: dict[str, list[float]] = {way: [] for way in functions}
    for _ in range(1 + 4 * options.rounds):
        for way, function in functions.items():
            start = time.perf_counter()
            function(*program.arguments)
            samples[way].append(time.perf_counter() - start)
    return {way: statistics.median(seconds[1:]) * 1e3 for way, seconds in samples.items()}


def measure(options: Options) -> Section:
    frit.jit(lambda x: -x)(np.ones(1))  # LLVM's start belongs to no row.
    problems: list[str] = []
    depths = {n: both_ways(growing.transformer(n), "transformer", problems) for n in DEPTHS}
    by_depth = [
        {
            "Layers": str(layers),
            "Unknown sizes, s": figure(found["unknown"]["wall"]),
            "Its processor time": figure(found["unknown"]["processor"]),
            "Target": figure(1 + 0.05 * layers),
            "Fixed sizes, s": figure(found["fixed"]["wall"]),
            "Kernels, unknown / fixed": "{unknown[kernels]} / {fixed[kernels]}".format(**found),
            "Compiled": "{unknown[compiles]} / {fixed[compiles]}".format(**found),
        }
        for layers, found in depths.items()
    ]
    step = step_ms(options)
    about_step = (
        f"A step of 4 layers of width 256, on 512 tokens, takes {figure(step['unknown'])} ms with "
        f"unknown sizes and {figure(step['fixed'])} ms with fixed ones."
    )

    families, by_family = {}, []
    for name, (make, count) in growing.FAMILIES.items():
        few, many = families[name] = [
            both_ways(make(n), name, problems) for n in (count, 10 * count)
        ]
        row = {"Program, and what n counts": name, "n": str(count)}
        for label, found in ("n", few), ("10 n", many):
            row |= {f"{label}, {way}": figure(found[way]["processor"]) for way in found}
        growth = many["unknown"]["processor"] / few["unknown"]["processor"]
        by_family.append(row | {"Growth": times(growth)})
    blocks = [table(by_depth), about_step, "Seconds of processor time:", table(by_family)]
    return Section(blocks, {"depths": depths, "step_ms": step, "families": families}, problems)


def run(options: Options) -> Section:
    with Process({"FRIT_CACHE_SIZE": "0"}) as process:
        return process.call(measure, options)
