"""A small RNN: its speed beside a Python loop and `jax.lax.scan`, and its growth with length."""

from bench.contestants import check, xla
from bench.contestants.frit_bench import FritBench, step_ms
from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import Section, figure, table, times
from bench.programs.steps import Problem
from bench.programs.workloads import RNN

# Ten times the steps no longer fit in the same cache, so linear time is somewhat above 10x.
MOST_TIME_GROWTH = 20


def run(options: Options) -> Section:
    section = Section()
    frit_bench = FritBench(options)
    error = check.error_of(frit_bench, "rnn", "cpu", section.problems)
    problem = Problem("rnn", RNN.program, RNN.make_inputs("cpu", tiny=False))
    every = {"eager": problem.eager, "xla": xla.Steps(xla.rnn, problem).joined()}
    steps = {name: every[name] for name in options.among(*every)}
    problem.check(steps, section.problems)
    race = Race(steps, separate_pools=True)
    race.run(options.seconds, options.rounds)
    short, long = (frit_bench.time(family, ["rnn"])["rnn"] for family in ("loop", "long_loop"))

    ms = {"frit": step_ms(short)} | race.ms()
    titles = {"frit": "frit", "eager": "Eager", "xla": "`jax.lax.scan`"}
    speeds = [
        {
            "Forward and backward": titles[name],
            "ms": figure(value),
            "frit's speed-up": times(value / ms["frit"]),
        }
        for name, value in ms.items()
    ]

    plain_peak = "plain_peak_bytes"
    growths = [
        ("Time, ms", step_ms(short), step_ms(long), MOST_TIME_GROWTH),
        ("Peak memory, kB", short["peak_bytes"] / 1e3, long["peak_bytes"] / 1e3, 10),
        ("Peak memory without gradients, kB", short[plain_peak] / 1e3, long[plain_peak] / 1e3, 1),
    ]
    rows = []
    for what, before, after, most in growths:
        row = {"frit": what, f"{short['steps']:.0f} steps": figure(before)}
        row |= {f"{long['steps']:.0f} steps": figure(after), "Growth": f"{after / before:.1f}x"}
        rows.append(row)
        if after > most * before:
            section.problems.append(f"'{what}' grows {row['Growth']}, more than {most}x")
    section.blocks = [table(speeds), table(rows), f"frit's error is {error:.0e}."]
    section.data = {"ms": ms, "short": short, "long": long, "error": error}
    return section
