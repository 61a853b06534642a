"""What the bundle's timed programs share."""

from collections.abc import Callable

from bench.bundle.turns import Figures
from bench.contestants.peers import time_step
from bench.programs.steps import Problem, Program, autograd_step, converted

SECONDS = 0.1


def prepared(
    problem: Problem, way: str, program: Program, device: str, tolerance: float
) -> Callable[[], Figures]:
    """Takes a first step, and gives the function that times more, and checks frit's."""
    # A dynamic compile marks its tensors, so each way has its own, over the same memory.
    inputs = [converted(x, x.dtype) for x in problem.inputs]
    step = autograd_step(program, inputs, problem.cotangent)
    step()

    def measure() -> Figures:
        figures: Figures = dict(time_step(program, inputs, device, SECONDS))
        if way == "frit":
            figures["problems"] = []
            figures["error"] = problem.check({way: step}, figures["problems"], tolerance)[way]
        return figures

    return measure
