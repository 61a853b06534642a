"""Matrix products alone: large ones beside MKL and OpenBLAS, and random ones beside eager."""

import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import frit
from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Section, figure, mean_ratio, table, times
from bench.programs.either import difference

CLIFF = 1.1
SHORTEST_MS = 0.1
MOST_WORK = 4e9
HALVES = {"bf16": torch.bfloat16, "f16": torch.float16}
DTYPES = {"f32": torch.float32, "f64": torch.float64, **HALVES}
multiply = frit.jit(lambda a, b: a @ b)


@dataclass(frozen=True)
class Problem:
    m: int
    n: int
    k: int
    transposes: str = "NN"
    batch: tuple[int, ...] = ()
    dtype: str = "f32"

    def __str__(self) -> str:
        batch = "".join(f"{count} of " for count in self.batch)
        return f"{batch}{self.m} x {self.n} x {self.k}, {self.transposes}"

    def operands(self, dtype: str) -> list[Tensor]:
        shapes = (self.m, self.k), (self.k, self.n)
        return [
            torch.randn(*self.batch, *shape[::-1]).to(DTYPES[dtype]).mT
            if letter == "T"
            else torch.randn(*self.batch, *shape).to(DTYPES[dtype])
            for shape, letter in zip(shapes, self.transposes, strict=True)
        ]

    def step(self, dtype: str, problems: list[str]) -> Callable[[], object]:
        a, b = self.operands(dtype)
        wide = torch.promote_types(a.dtype, torch.float32)
        allowed = torch.finfo(a.dtype).eps if dtype in HALVES else 100 * torch.finfo(wide).eps
        if not difference([multiply(a, b)], [a.to(wide) @ b.to(wide)]) <= allowed:
            problems.append(f"{self} in {dtype} differs from eager")
        return lambda: multiply(a, b)


LARGE = (
    Problem(1024, 1024, 1024),
    Problem(2000, 3072, 768, "NT"),
    Problem(2000, 768, 3072),
    Problem(3072, 768, 2000, "TN"),
    Problem(1, 4096, 4096, "NT"),
)


def draw(seed: int) -> Problem:
    dice = random.Random(seed)
    while True:
        m, n, k = (round(2 ** dice.uniform(0, 12)) for _ in range(3))
        batch = (round(2 ** dice.uniform(1, 14)),) if dice.random() < 0.3 else ()
        count = batch[0] if batch else 1
        if count * m * n * k <= MOST_WORK and 1e5 <= count * (m * n + (m + n) * k) <= 3e7:
            transposes = dice.choice("NT") + dice.choice("NT")
            return Problem(m, n, k, transposes, batch, dice.choice(["f32", *DTYPES]))


def large_row(problem: Problem, options: Options, section: Section) -> dict[str, str]:
    a, b = problem.operands("f32")
    steps = {dtype: problem.step(dtype, section.problems) for dtype in ("f32", *HALVES)}
    steps |= {"MKL": lambda: a @ b, "OpenBLAS": lambda: a.numpy() @ b.numpy()}
    race = Race(steps, separate_pools=True)
    race.run(2 * options.seconds, 2 * options.rounds)
    ms = section.data[str(problem)] = race.ms()
    return {
        "M x N x K": str(problem),
        "frit": figure(ms["f32"]),
        **{peer: figure(ms[peer]) for peer in ("MKL", "OpenBLAS")},
        "Speed-up": times(min(ms["MKL"], ms["OpenBLAS"]) / ms["f32"]),
        **{f"{half} over f32": times(ms[half] / ms["f32"]) for half in HALVES},
    }


def drawn_times(problem: Problem, options: Options, section: Section) -> dict[str, float]:
    # Without instructions for them, eager takes seconds over large halves. It gets f32 for those.
    is_slow = problem.dtype in HALVES and problem.m * problem.n * problem.k > 1e6
    a, b = problem.operands("f32" if is_slow else problem.dtype)
    race = Race({"jit": problem.step(problem.dtype, section.problems), "eager": lambda: a @ b})
    race.run(options.seconds / 25, 2)
    if (ms := race.ms())["jit"] > 0.9 * ms["eager"]:
        race.run(options.seconds / 3, options.rounds)
    return race.ms()


def run(options: Options) -> Section:
    section = Section()
    large = [large_row(problem, options, section) for problem in LARGE]
    ratios: dict[str, float] = {}
    for seed in range(options.seed, options.seed + options.draws):
        name = f"{(problem := draw(seed))}, {problem.dtype}"
        ms = section.data[name] = drawn_times(problem, options, section)
        if max(ms.values()) < SHORTEST_MS:
            continue
        ratios[name] = ms["jit"] / ms["eager"]
        if ratios[name] > CLIFF:
            print(f"bench: {name}: {figure(ms['jit'])} ms, {times(ratios[name])}", file=sys.stderr)
    section.blocks = [
        "Milliseconds. N is a row-major operand, and T a transposed one.",
        table(large),
    ]
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        section.blocks.append(
            f"Of {options.draws} random products, {len(ratios)} take {SHORTEST_MS} ms or more. For "
            "those, frit's time over eager's has a geometric mean of "
            f"{mean_ratio(ratios.values())} and a median of "
            f"{times(statistics.median(ratios.values()))}. "
            f"{sum(ratio > CLIFF for ratio in ratios.values())} are over {CLIFF}x, and the worst "
            f"is {times(ratios[worst])}: {worst}."
        )
    return section
