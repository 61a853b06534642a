"""The report of bench/cuda/report.cpp, which counts under emulation and does not time."""

import subprocess

from bench.harness.options import Options
from bench.harness.processes import ROOT
from bench.harness.report import Failure, Section


def run(options: Options) -> Section:
    program = options.programs / "cuda_report"
    if not program.exists():
        raise Failure(f"{options.programs} has no cuda_report; ./dev build makes it")
    command = [str(program), *(options.workloads or [])]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    problems = ["the CUDA report failed"] if done.returncode != 0 else []
    return Section([done.stdout.strip()], problems=problems)
