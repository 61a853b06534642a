"""The GPU bundle's launcher: its time limits, its turns and its tables."""

import json
import sys
import time

from bench.bundle import tables
from bench.bundle.jobs import PASSED, Job, Outcome, Runner
from bench.bundle.turns import MARK, figures_in
from bench.harness.processes import ROOT


def python(name, program, *arguments):
    return Job(name, [sys.executable, "-u", "-c", program, *arguments])


def test_a_job_that_fails_or_hangs_loses_no_output(tmp_path):
    jobs = [
        Job("crash", ["sh", "-c", "echo before the crash; kill -9 $$"]),
        Job("missing", ["no such program"]),
        Job("good", ["echo", "all is well"]),
        Job("hang", ["sh", "-c", "echo before the hang; sleep 600"]),
        Job("late", ["true"]),
    ]
    outcomes = Runner(ROOT, workers=1).run(jobs, time.monotonic() + 4, tmp_path / "log")
    verdicts = [outcome.verdict.partition(":")[0] for outcome in outcomes]
    assert verdicts == ["STOPPED", "NOT RUN", PASSED, "STOPPED", "NOT RUN"]
    log = (tmp_path / "log").read_text().splitlines()
    assert {"before the crash", "all is well", "before the hang"} <= set(log)


CONTEST = """
import pathlib, time
from bench.bundle.turns import compete, parse_options

options = parse_options("", ["a", "b"])
folder = pathlib.Path(options.lock).parent

def measure():
    start = time.monotonic()
    time.sleep(0.1)
    return {"span": [start, time.monotonic()]}

def prepare():
    (folder / options.name).touch()
    while not ((folder / "a").exists() and (folder / "b").exists()):
        time.sleep(0.01)
    return measure

compete({"broken": lambda: 1 / 0, options.name: prepare}, options, lambda: None)
"""


def test_processes_prepare_together_and_are_timed_apart(tmp_path):
    (lock := tmp_path / "lock").touch()
    jobs = [python(name, CONTEST, name, "--lock", str(lock)) for name in "ab"]
    outcomes = Runner(ROOT, workers=2).run(jobs, time.monotonic() + 120, tmp_path / "log")
    first, second = sorted(figures["span"] for figures in figures_in(outcomes).values())
    assert first[1] <= second[0]
    assert tables.troubles(outcomes)[0].count("broken raised ZeroDivisionError") == 2


SLOW_RIVAL = """
import time
from bench.bundle.turns import compete, parse_options

options = parse_options("", ["a"])
options.span = time.monotonic(), time.monotonic() + 2
rivals = {"quick": lambda: lambda: {"ms": 1}, "slow": lambda: time.sleep(100)}
compete(rivals, options, lambda: None)
"""


def test_a_slow_compile_loses_no_other_figures(tmp_path):
    job = python("a", SLOW_RIVAL, "a")
    outcomes = Runner(ROOT, workers=1).run([job], time.monotonic() + 60, tmp_path / "log")
    assert figures_in(outcomes) == {"quick": {"ms": 1}}
    assert "compiling slow ran out of time" in tables.troubles(outcomes)[0]


def test_the_goal_is_judged_against_inductors_best_way():
    def goal(**ms):
        record = {
            f"w f32 {way.replace('_', ':')}": {"fwd_ms": a, "bwd_ms": b, "error": 0, "GB/s": 1}
            for way, (a, b) in ms.items()
        }
        outcome = Outcome("w", PASSED, MARK + json.dumps(record))
        return tables.workloads([outcome])[-1].split("|")[-2].strip()

    assert goal(copy=(9, 9), frit=(10, 20), inductor_a=(11, 21)) == "met"
    assert goal(copy=(8, 9), frit=(10, 20), inductor_a=(11, 19), inductor_b=(12, 30)) == "copy bwd"
    assert goal(copy=(9, 9), frit=(10, 20)) == "unknown"


def test_attention_names_the_directions_that_miss_their_goal():
    def goal(block, rival, forward, backward):
        figures = {
            f"{block} 64 frit": {"fwd_ms": forward, "bwd_ms": backward, "error": 0.01},
            f"{block} 64 {rival}": {"fwd_ms": 1, "bwd_ms": 1},
        }
        outcome = Outcome(block, PASSED, MARK + json.dumps(figures))
        return tables.attention([outcome])[-1].split("|")[-2].strip()

    assert goal("causal", "flash", 1.2, 1.2) == "met"
    assert goal("causal", "flash", 1.2, 1.3) == "bwd"
    assert goal("learned_bias", "flex", 1.2, 0.9) == "fwd"
    assert goal("capped_window", "flex", 9, 9) == "-"
