"""Runs the C++ benchmark, frit_bench, and reads its results."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable

from bench.harness.options import Options
from bench.harness.processes import ROOT
from bench.harness.report import Failure

# Figures by name, for each workload.
Results = dict[str, dict[str, float]]


def progress(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def step_ms(row: dict[str, float]) -> float:
    return row["fwd_ms"] + row["bwd_ms"]


class FritBench:
    def __init__(self, options: Options) -> None:
        if not (options.programs / "frit_bench").exists():
            raise Failure(f"{options.programs} has no frit_bench; ./dev build makes it")
        self.command = [str(options.programs / "frit_bench")]
        self.command += ["--cuda"] * (options.device == "cuda") + ["--tiny"] * options.tiny
        self.seconds = options.seconds

    def time(self, family: str, names: Iterable[str]) -> Results:
        progress(f"frit: {family}")
        command = [*self.command, f"--benchmark_filter=^{family}/({'|'.join(names)})/"]
        command += [f"--benchmark_min_time={self.seconds}", "--benchmark_format=json"]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        if done.returncode != 0:
            causes = dict.fromkeys(re.findall(r'"error_message": "(.*)"', done.stdout))
            raise Failure("; ".join([f"{' '.join(command)} failed", *causes]))
        return {row["name"].split("/")[1]: row for row in json.loads(done.stdout)["benchmarks"]}
