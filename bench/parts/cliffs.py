"""Looks for programs on which frit is slower than eager PyTorch."""

import statistics
import sys

from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Section, figure, mean_ratio, table, times
from bench.programs.drawn import Draw, draw
from bench.programs.either import Steps

CLIFF = 1.1
LISTED = 5


def time_of(drawn: Draw, options: Options, problems: list[str]) -> dict[str, float]:
    steps = Steps(drawn.program(), list(drawn.inputs.values()))
    if problem := steps.check():
        problems.append(f"{drawn}: {problem}")
    race = Race({"jit": steps.jit, "eager": steps.eager})
    race.run(options.seconds / 25, 2)
    # Only one that may be near the line is worth more time.
    if (ms := race.ms())["jit"] > 0.7 * ms["eager"]:
        race.run(options.seconds / 3, options.rounds)
    return race.ms()


def run(options: Options) -> Section:
    section = Section()
    ratios: dict[int, float] = {}
    for seed in range(options.seed, options.seed + options.draws):
        ms = time_of(drawn := draw(seed), options, section.problems)
        ratios[seed] = ms["jit"] / ms["eager"]
        section.data[str(seed)] = ms | {"program": str(drawn)}
        if ratios[seed] > CLIFF:
            print(
                f"bench: {seed} takes {times(ratios[seed])}: {drawn}", file=sys.stderr, flush=True
            )
    cuts = statistics.quantiles([*ratios.values()] * 2, n=100, method="inclusive")
    spread = {"Least": min(ratios.values()), "10%": cuts[9], "Median": cuts[49], "90%": cuts[89]}
    spread |= {"99%": cuts[98], "Most": max(ratios.values())}
    worst = [
        {
            "The slowest": section.data[str(seed)]["program"],
            "Seed": str(seed),
            "Eager, ms": figure(section.data[str(seed)]["eager"]),
            "frit": times(ratios[seed]),
        }
        for seed in sorted(ratios, key=ratios.__getitem__, reverse=True)[:LISTED]
    ]
    over = sum(ratio > CLIFF for ratio in ratios.values())
    section.blocks = [
        f"The time of `frit.jit` over eager's, for {len(ratios)} programs. The geometric mean is "
        f"{mean_ratio(ratios.values())}, and {over} are over {CLIFF}x.",
        table([{title: times(ratio) for title, ratio in spread.items()}]),
        table(worst),
    ]
    return section
