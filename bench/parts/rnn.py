"""A small RNN: its speed beside a Python loop and `jax.lax.scan`, and its growth with length."""

import jax
import jax.numpy as jnp

from bench import check
from bench.frit_bench import FritBench, step_ms
from bench.options import Options
from bench.race import Race
from bench.report import Section, figure, table, times
from bench.steps import Problem, Step
from bench.workloads import RNN

# Ten times the steps no longer fit in the same cache, so linear time is somewhat above 10x.
MOST_TIME_GROWTH = 20

State = tuple[jax.Array, jax.Array]


def scan(x: jax.Array, w: jax.Array) -> jax.Array:
    """As in workloads/rnn.frit."""

    def advance(state: State, row: jax.Array) -> tuple[State, None]:
        h = jnp.tanh(state[0] @ w + row)
        return (h, state[1] + h), None

    zeros = jnp.zeros(x.shape[1:], x.dtype)
    return jax.lax.scan(advance, (zeros, zeros), x)[0][1]


def scan_step(problem: Problem) -> Step:
    """Both directions are one program with static sizes, which is XLA's best case."""

    @jax.jit
    def both(x: jax.Array, w: jax.Array, cotangent: jax.Array) -> tuple[jax.Array, ...]:
        total, backward = jax.vjp(scan, x, w)
        return total, *backward(cotangent)

    arrays = [jnp.array(tensor.detach().numpy()) for tensor in (*problem.inputs, problem.cotangent)]
    return lambda: jax.block_until_ready(both(*arrays))


def run(options: Options) -> Section:
    section = Section()
    frit_bench = FritBench(options)
    error = check.error_of(frit_bench, "rnn", "cpu", section.problems)
    problem = Problem("rnn", RNN.program, RNN.make_inputs("cpu", tiny=False))
    every = {"eager": problem.eager, "xla": scan_step(problem)}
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
