"""Checks and times one workload in each dtype: frit's backend, eager, Inductor and a copy."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import torch

from bench.bundle.timing import prepared
from bench.bundle.turns import Contestant, Figures, compete, parse_options
from bench.contestants.peers import Stopwatch
from bench.programs.accuracy import DTYPES
from bench.programs.steps import Problem, compiled, converted
from bench.programs.workloads import WORKLOADS, Workload


def bytes_beyond_cache(device: str) -> int:
    """As in copy.h."""
    if device == "cpu":
        return 4096
    return int(max(256 << 20, 4 * torch.cuda.get_device_properties(0).L2_cache_size))


def ways_of(workload: Workload) -> dict[str, dict[str, Any] | None]:
    """The settings of `torch.compile`. A mask selection splits the graph without `fullgraph`."""
    dynamic = {"dynamic": True, "fullgraph": True}
    return {
        "frit": dynamic | {"backend": "frit"},
        "eager": None,
        "inductor:dynamic": dynamic,
        "inductor:static": {"dynamic": False, "fullgraph": not workload.selects},
    }


def contestants_for(name: str, title: str, device: str) -> dict[str, Contestant]:
    workload, (dtype, tolerance) = WORKLOADS[name], DTYPES[title]
    least = bytes_beyond_cache(device)

    @functools.cache
    def problem() -> Problem:
        batches = -(-least // (workload.first_elements * dtype.itemsize))
        inputs = workload.make_inputs(device, device == "cpu", batches)
        return Problem(f"{name} {title}", workload.program, [converted(x, dtype) for x in inputs])

    def prepare(way: str, settings: dict[str, Any] | None) -> Callable[[], Figures]:
        program = compiled(workload.program, **settings) if settings else workload.program
        return prepared(problem(), way, program, device, tolerance)

    def copy() -> Figures:
        """Its time is for the least traffic that the workload can have."""
        source, target = torch.ones(2, least, dtype=torch.uint8, device=device)
        stopwatch = Stopwatch(device)
        for _ in range(12):
            target.copy_(source)
            stopwatch.mark()
        speed = 2 * least / statistics.median(stopwatch.laps())
        forward, backward = (n * problem().inputs[0].nbytes / speed for n in workload.each_pass)
        return {"fwd_ms": forward * 1e3, "bwd_ms": backward * 1e3, "GB/s": speed / 1e9}

    ways = {way: functools.partial(prepare, way, s) for way, s in ways_of(workload).items()}
    return {"copy": lambda: copy, **ways}


def main() -> None:
    options = parse_options(__doc__, WORKLOADS)
    by_dtype = {title: contestants_for(options.name, title, options.device) for title in DTYPES}
    contestants = {
        f"{options.name} {title} {way}": by_dtype[title][way]
        for way in by_dtype["f32"]
        for title in DTYPES
    }
    compete(contestants, options, torch.cuda.empty_cache)


if __name__ == "__main__":
    main()
