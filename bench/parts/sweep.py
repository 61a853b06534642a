"""Looks for cliffs: sizes at which frit loses to eager, or symbolic sizes lose to static ones."""

from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import TITLES, Section, figure, mean_ratio, table, times
from bench.programs.row_ops import ROW_OPS, RowOp

LENGTHS = [
    *(1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 32, 33, 63, 64, 65, 97, 127, 257, 509, 768, 1023),
    *(1024, 2049, 4093, 8191, 16385, 32768, 50257, 131071, 262145, 524287, 1000003),
]
ROW_COUNTS = [1, 2, 7, 33, 127, 1021, 2503, 8191, 32769, 131071, 1000003]

Point = dict[str, Any]


@dataclass(frozen=True)
class Goal:
    """From some size up, symbolic frit takes at most `most` times as long as `rival`."""

    rival: str
    most: float
    scope: str
    least_elements: int = 0
    least_length: int = 0

    def ratio(self, point: Point) -> float | None:
        ms: dict[str, float] = point["ms"]
        small = point["rows"] * point["length"] < self.least_elements
        if small or point["length"] < self.least_length or not {"jit", self.rival} <= ms.keys():
            return None
        return ms["jit"] / ms[self.rival]

    def is_missed(self, point: Point) -> bool:
        return (self.ratio(point) or 0) > self.most


GOALS = [
    Goal("eager", 1, "100,000 elements or more", least_elements=100_000),
    Goal("static", 1.1, "32 values a row or more", least_length=32),
]


def shapes(options: Options) -> list[tuple[str, int, int]]:
    """What varies, the rows and their length."""
    whole = not options.lengths and not options.rows
    lengths = LENGTHS if whole else options.lengths or []
    counts = ROW_COUNTS if whole else options.rows or []
    return [("length", max(1, round(options.elements / n)), n) for n in lengths] + [
        ("rows", rows, options.row_length) for rows in counts
    ]


def measure(
    op: RowOp, symbolic: Any, rows: int, length: int, options: Options, problems: list[str]
) -> Point:
    problem = op.problem(rows, length)
    every = {
        "jit": problem.step(symbolic),
        "static": problem.step(op.jit(rows, length)),
        "eager": problem.eager,
    }
    steps = {name: every[name] for name in options.some_of(*every)}
    point: Point = {"op": op.name, "rows": rows, "length": length}
    point["error"] = problem.check(steps, problems)
    race = Race(steps)
    race.run(options.seconds / 10, options.rounds)
    # Among so many points, noise alone makes some miss. The first rounds still count.
    if any(goal.is_missed(point | {"ms": race.ms()}) for goal in GOALS):
        race.run(options.seconds / 5, 2 * options.rounds)
    return point | {"ms": race.ms(), "page_faults": race.faults_per_step()}


def shape_of(point: Point) -> str:
    return f"{point['rows']:,} x {point['length']:,}"


def row_of(point: Point) -> dict[str, str]:
    ms = point["ms"]
    row = {"Program": point["op"], "Rows x length": shape_of(point)}
    row |= {TITLES[name]: figure(value) for name, value in ms.items()}
    for rival in ("eager", "static"):
        if "jit" in ms and rival in ms:
            row[f"Over {rival}"] = times(ms["jit"] / ms[rival])
    return row


def summary(points: list[Point]) -> list[dict[str, str]]:
    rows = []
    for goal in GOALS:
        for op in dict.fromkeys(point["op"] for point in points):
            judged = [(r, p) for p in points if p["op"] == op and (r := goal.ratio(p))]
            if judged:
                worst, where = max(judged, key=lambda pair: pair[0])
                misses = sum(ratio > goal.most for ratio, _ in judged)
                rows.append(
                    {
                        "Symbolic frit's time": f"over {goal.rival}, {goal.scope}",
                        "Program": op,
                        "Geometric mean": mean_ratio(ratio for ratio, _ in judged),
                        "Worst": times(worst),
                        "At": shape_of(where),
                        "Goal": f"{goal.most:.1f}x",
                        "Misses": f"{misses} of {len(judged)}",
                    }
                )
    return rows


def run(options: Options) -> Section:
    section = Section()
    symbolic = {name: ROW_OPS[name].jit() for name in options.ops}
    plan = [(name, *shape) for name in symbolic for shape in shapes(options)]
    points = [
        measure(ROW_OPS[name], symbolic[name], rows, length, options, section.problems)
        | {"varies": varies}
        for name, varies, rows, length in tqdm(plan, "sweep", leave=False, disable=None)
    ]
    stats = {name: vars(jitted.stats) for name, jitted in symbolic.items()}
    section.data = {"points": points, "symbolic": stats}

    if rows := summary(points):
        section.blocks.append(table(rows))
    if options.lengths or options.rows or not rows:
        section.blocks += ["Each point, in milliseconds.", table([row_of(p) for p in points])]
    elif missed := [row_of(p) for p in points if any(goal.is_missed(p) for goal in GOALS)]:
        section.blocks += ["The points that miss a goal, in milliseconds.", table(missed)]
    if options.among("jit"):
        costs = [
            f"{name} {s['graph_compiles'] + s['specializations']} and {s['kernel_compiles']}"
            for name, s in stats.items()
        ]
        section.blocks.append(
            f"Graphs and kernel variants compiled for all sizes: {', '.join(costs)}."
        )
    return section
