"""Each contestant's steps for a workload.

A contestant with several ways to compile has a step for each, named CONTESTANT:WAY, and its
fastest counts.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

import frit
from bench.contestants import xla
from bench.contestants.peers import require_vector_isa
from bench.programs import frit_programs
from bench.programs.steps import Problem, Program, Step, compiled, converted
from bench.programs.workloads import WORKLOADS

FRIT = ("compile", "jit")
PEERS = ("eager", "inductor", "xla")


def problem_of(name: str, dtype: torch.dtype = torch.float32) -> Problem:
    workload = WORKLOADS[name]
    inputs = [converted(tensor, dtype) for tensor in workload.make_inputs("cpu", tiny=False)]
    return Problem(name, workload.program, inputs)


def vjp_step(jitted: Program, problem: Problem) -> Step:
    inputs = [tensor.detach() for tensor in problem.inputs]

    def step() -> list[Any]:
        output, pullback = frit.vjp(jitted, *inputs)
        return [output, *pullback(problem.cotangent)]

    return step


def ways_of(contestant: str, problem: Problem) -> dict[str, Step]:
    workload = WORKLOADS[problem.label]

    def by_dynamo(way: str, **settings: Any) -> dict[str, Step]:
        ways = {way: settings}
        if workload.selects:  # A mask selection splits the graph unless fullgraph is set.
            ways[f"{way}, fullgraph"] = settings | {"fullgraph": True}
        return {way: problem.step(compiled(problem.program, **each)) for way, each in ways.items()}

    match contestant:
        case "compile":
            return by_dynamo("dynamic", backend="frit", dynamic=True)
        case "jit":
            jitted = frit_programs.jitted(workload)
            ways = {"autograd": problem.step(jitted)}
            if all(spec.differentiated for spec in workload.inputs):  # frit.vjp takes no others.
                ways["vjp"] = vjp_step(jitted, problem)
            return ways
        case "eager":
            return {"": problem.eager}
        case "inductor":
            require_vector_isa()
            return by_dynamo("static", dynamic=False) | by_dynamo("dynamic", dynamic=True)
        case "xla" if workload.selects:
            return {}
        case "xla":
            steps = xla.Steps(xla.program_named(workload.program.__name__), problem)
            return {"saving": steps.saving(), "recomputing": steps.recomputing()}
    raise ValueError(f"there is no contestant named {contestant}")


def steps_of(contestants: Iterable[str], problem: Problem) -> dict[str, Step]:
    return {
        f"{contestant}:{way}".removesuffix(":"): step
        for contestant in contestants
        for way, step in ways_of(contestant, problem).items()
    }


def fastest(ms: Mapping[str, float]) -> dict[str, float]:
    best: dict[str, float] = {}
    for name, value in ms.items():
        contestant = name.partition(":")[0]
        best[contestant] = min(value, best.get(contestant, value))
    return best
