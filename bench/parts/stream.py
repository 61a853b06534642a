"""A stream of small inputs, each of a new shape, in a process that has compiled nothing."""

import random
import tempfile
import time

import torch
from tqdm import tqdm

from bench.contestants import xla
from bench.contestants.peers import load_inductor, require_vector_isa
from bench.harness.options import Options
from bench.harness.processes import Process, cold_caches
from bench.harness.report import TITLES, Failure, Section, figure, table, times
from bench.programs.row_ops import ROW_OPS, RowOp
from bench.programs.steps import Problem, Step

MOST_ELEMENTS = 100_000
MOST_SHAPES = 10_000


def shapes(count: int) -> list[tuple[int, int]]:
    """Distinct, with the total size and the row length each uniform in their logarithm."""
    draw = random.Random(1)
    found: dict[tuple[int, int], None] = {}
    while len(found) < count:
        elements = int(MOST_ELEMENTS ** draw.random())
        length = round(elements ** draw.random())
        found[elements // length, length] = None
    return list(found)


def prepare(contestant: str, op: RowOp, problems: list[Problem]) -> list[Step]:
    """Does what depends on no program: imports, probes, and moving the inputs."""
    if contestant == "xla":
        return [xla.Steps(xla.program_named(op.name), problem).joined() for problem in problems]
    if contestant == "inductor":
        load_inductor()
    program = op.jit() if contestant == "jit" else torch.compile(op.in_torch, dynamic=True)
    return [problem.step(program) for problem in problems]


def measure(contestant: str, name: str, count: int) -> tuple[float, list[str]]:
    """The seconds that the stream takes, and its wrong results."""
    op = ROW_OPS[name]
    problems = [op.problem(*shape) for shape in shapes(count)]
    # The first use of autograd loads modules, at the same cost whatever is differentiated.
    problems[0].eager()
    steps = prepare(contestant, op, problems)
    start = time.perf_counter()
    for step in steps:
        step()
    seconds = time.perf_counter() - start
    wrong: list[str] = []
    for problem, step in zip(problems, steps, strict=True):
        problem.check({contestant: step}, wrong)
    return seconds, wrong


def run(options: Options) -> Section:
    if options.shapes > MOST_SHAPES:
        raise Failure(f"--shapes is {options.shapes}, and can be at most {MOST_SHAPES}")
    section = Section(data={name: {} for name in options.ops})
    plan = [
        (name, who) for name in options.ops for who in options.some_of("jit", "inductor", "xla")
    ]
    if options.among("inductor"):
        require_vector_isa()  # Once, since it takes seconds with an empty cache.
    probed = {"TORCHINDUCTOR_VEC_ISA_OK": "1"}
    for name, who in tqdm(plan, "stream", leave=False, disable=None):
        with (
            tempfile.TemporaryDirectory() as empty,
            Process(cold_caches(empty) | probed) as process,
        ):
            section.data[name][who], wrong = process.call(measure, who, name, options.shapes)
        section.problems += wrong

    lines = []
    for name, seconds in section.data.items():
        line = {"Program": name} | {TITLES[who]: figure(value) for who, value in seconds.items()}
        for peer in ("inductor", "xla"):
            if peer in seconds and "jit" in seconds:
                line[f"Speed-up over {TITLES[peer]}"] = times(seconds[peer] / seconds["jit"])
        lines.append(line)
    section.blocks = [f"Seconds for a step at each of {options.shapes} shapes.", table(lines)]
    return section
