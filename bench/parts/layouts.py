"""Programs on dense tensors in every order of their axes."""

import itertools
from collections.abc import Sequence

import torch

from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Section, figure, table, times
from bench.programs.either import Program, Steps

MATRIX, IMAGES = (2048, 2048), (16, 64, 56, 56)
# The program, the shape and the count of its large inputs, and whether it takes gradients.
PROGRAMS: dict[str, tuple[Program, tuple[int, ...], int, bool]] = {
    "add": (lambda f, x, y: x + y, MATRIX, 2, False),
    "sum of rows": (lambda f, x: f.sum(x, 1), MATRIX, 1, False),
    "mean of columns": (lambda f, x: f.mean(x, 0), (8192, 512), 1, False),
    "softmax": (lambda f, x: f.softmax(x, -1), MATRIX, 1, True),
    "gated GELU": (lambda f, x, y: f.gelu(x) * y, IMAGES, 2, True),
    "batch norm": (lambda f, x: f.batch_norm(x, None, None, None, None, True), IMAGES, 1, True),
    "group norm": (lambda f, x: f.group_norm(x, 8), IMAGES, 1, True),
}


def name_of(order: Sequence[int]) -> str:
    return "".join("NCHW"[axis] for axis in order) if len(order) == 4 else "column-major"


def steps_for(name: str, order: Sequence[int]) -> Steps:
    program, shape, count, differentiates = PROGRAMS[name]
    inputs = [torch.empty_permuted(shape, list(order)).normal_() for _ in range(count)]
    steps = Steps(program, [x.requires_grad_(differentiates) for x in inputs])
    if differentiates:
        steps.cotangent = torch.randn_like(inputs[0])
    return steps


def run(options: Options) -> Section:
    section, rows = Section(), []
    for name in options.workloads_among(PROGRAMS):
        _, shape, _, differentiates = PROGRAMS[name]
        usual, *orders = itertools.permutations(range(len(shape)))
        plain, ms = steps_for(name, usual).jit, {}
        for order in orders:
            steps = steps_for(name, order)
            if problem := steps.check():
                section.problems.append(f"{name}, {name_of(order)}: {problem}")
            race = Race({"jit": steps.jit, "eager": steps.eager, "row-major": plain})
            race.run(options.seconds / 5, options.rounds)
            ms[name_of(order)] = race.ms()
        section.data[name] = ms
        ratios = {order: each["jit"] / each["row-major"] for order, each in ms.items()}
        usual_other = "NHWC" if "NHWC" in ms else "column-major"
        for shown in dict.fromkeys([usual_other, max(ratios, key=ratios.__getitem__)]):
            each = ms[shown]
            rows.append(
                {
                    "Program": name + ", with gradients" * differentiates,
                    "Order": shown,
                    "frit.jit": figure(each["jit"]),
                    "Eager": figure(each["eager"]),
                    "Over row-major": times(ratios[shown]),
                }
            )
    section.blocks = [
        "Milliseconds, in f32. Images are tried in all 23 other orders, and have a row for "
        "channels last and one for the slowest. The last column is frit's time over its own on "
        "row-major tensors.",
        table(rows),
    ]
    return section
