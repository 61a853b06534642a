#!/usr/bin/env python3
"""Runs frit's tests, some under compute-sanitizer too, and then its benchmarks, on this GPU.

Use a Python that has PyTorch. The report and each job's log go to results/.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

TOP = Path(__file__).resolve().parent
RESULTS = TOP / "results"
TOOLKIT = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")

# Between them these launch every schedule.
SANITIZED = "Rows.Take*:Rows.WorkAtEvery*:Columns.*:Totals.*:Pointwise.*:Transposes.*:Scans.*"
SANITIZED += ":Compaction.*:Gathers.*:Scatters.*:General.*"
# What a rehearsal may load from outside the bundle.
ALLOWED = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s|nvrtc.*))\.so")


# Each job leads a process group, so that its children can be stopped with it.
running: set[int] = set()


def stop(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    running.discard(group)


def interrupt(number: int, _frame: object) -> None:
    for group in list(running):
        stop(group)
    os._exit(128 + number)  # An ordinary exit would wait for the queued jobs.


@dataclass(frozen=True)
class Job:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def log(self) -> Path:
        return RESULTS / f"{self.name}.log"

    def run(self, deadline: float | None, output: Path | None = None) -> str:
        """Returns "passed", or what went wrong."""
        if deadline is not None and time.monotonic() > deadline:
            return "NOT RUN: out of time"
        with self.log.open("w") as log, (output or self.log).open("a") as printed:
            process = subprocess.Popen(
                self.command,
                cwd=TOP,
                env=os.environ | self.environment,
                stdout=printed if output else log,
                stderr=log,
                start_new_session=True,
            )
        running.add(process.pid)
        try:
            status = process.wait(None if deadline is None else deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return "STOPPED: out of time"
        finally:
            stop(process.pid)
        return "passed" if status == 0 else f"FAILED with status {status}"


def library_path(rehearse: bool) -> str:
    folders = [TOP / "lib"]
    if rehearse:
        folders.append(TOP / "build/standin")
    else:
        folders += [Path(path) for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if path]
    folders.append(TOOLKIT / "lib64")
    folders += [Path(path, "nvidia/cu13/lib") for path in sys.path]  # PyTorch's own CUDA.
    return ":".join(str(folder) for folder in folders if folder.is_dir())


def test_jobs(environment: dict[str, str], shards: int) -> list[Job]:
    jobs = []
    for name, command in json.loads((TOP / "tests.json").read_text()).items():
        count = shards if command[0].endswith("_test") else 1
        for shard in range(count):
            share = {"GTEST_TOTAL_SHARDS": str(count), "GTEST_SHARD_INDEX": str(shard)}
            jobs.append(Job(f"{name}.{shard}", command, environment | share))
    return jobs


def sanitizer_jobs(environment: dict[str, str], rehearse: bool) -> list[Job]:
    subset = ["build/tests/cuda_test", f"--gtest_filter={SANITIZED}"]
    if rehearse:
        return [Job("subset-without-sanitizer", subset, environment)]
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(TOOLKIT / "bin/compute-sanitizer")
    return [
        Job(tool, [str(sanitizer), "--tool", tool, "--error-exitcode", "1", *subset], environment)
        for tool in (("memcheck", "racecheck", "synccheck") if sanitizer else ())
    ]


def benchmark_job(libraries: str, rehearse: bool) -> Job:
    command = [sys.executable, "-m", "bench.run", "native", "--programs", "bin", "--device", "cuda"]
    command += ["--out", str(RESULTS), "--contestants", "eager"]
    command += ["--tiny", "--seconds", "0.01"] if rehearse else ["inductor", "--seconds", "0.2"]
    cache = {"XDG_CACHE_HOME": str(TOP / "cache")}
    return Job("benchmarks", command, {"FRIT_LIBRARY_PATH": libraries} | cache)


def foreign_libraries(traces: Path) -> str:
    """Reads the loader's own record of each process that loaded frit."""
    loaded = set()
    for trace in traces.iterdir():
        text = trace.read_text()
        if "libfrit_internal.so" in text:
            loaded |= {Path(TOP, path) for path in re.findall(r"calling init: (.+)", text)}
    if TOP / "lib/libfrit_internal.so" not in loaded:
        return "FAILED: the loader left no record"
    foreign = [str(p) for p in loaded if not p.is_relative_to(TOP) and not ALLOWED.match(p.name)]
    return f"FAILED: {', '.join(sorted(foreign))} came from outside" if foreign else "passed"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8, help="stop after this long")
    parser.add_argument("--only", choices=["tests", "benchmarks"])
    parser.add_argument(
        "--rehearse", action="store_true", help="use the stand-in driver, with no time limit"
    )
    options = parser.parse_args()
    if options.only != "tests" and not all(map(find_spec, ["torch", "numpy"])):
        parser.error(f"{sys.executable} lacks PyTorch or NumPy: use another, or --only tests")
    return options


def main() -> None:
    options = parse_options()
    start = time.monotonic()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)

    def deadline(share: float) -> float | None:
        return None if options.rehearse else start + share * options.minutes * 60

    if RESULTS.exists():
        RESULTS.rename(tempfile.mkdtemp(prefix="earlier-results-", dir=TOP))
    RESULTS.mkdir()
    libraries = library_path(options.rehearse)
    environment = {
        "LD_LIBRARY_PATH": libraries,
        "FRIT_SOURCE_DIR": str(TOP),
        # With a folder that holds no driver, the tests cannot fall back on emulation.
        "FRIT_STANDIN_DIR": str(TOP / "build/standin" if options.rehearse else RESULTS),
        "FRIT_TEST_EMULATE": str(int(options.rehearse)),
        "OMP_NUM_THREADS": "2",
        "OMP_WAIT_POLICY": "passive",
    }
    traces = RESULTS / "loader"
    if options.rehearse:
        traces.mkdir()
        os.environ.update(LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(traces / "process"))

    first = ["build/frit", "run", "examples/predictor.frit", "--device", "cuda", "--check"]
    probe = Job("predictor", first, environment)
    outcomes = {probe.name: probe.run(deadline(1))}
    if outcomes[probe.name] != "passed":
        print(probe.log.read_text(), file=sys.stderr)
        if "CUDA is not available" in probe.log.read_text():
            sys.exit(1)

    if options.only != "benchmarks":
        workers = min(len(os.sched_getaffinity(0)), 16)
        jobs = sanitizer_jobs(environment, options.rehearse)
        if not jobs:
            outcomes["compute-sanitizer"] = f"NOT RUN: it is neither on PATH nor in {TOOLKIT}/bin"
        jobs += test_jobs(environment, workers)
        print(f"Running {len(jobs)} test jobs; their logs are in {RESULTS}", file=sys.stderr)
        limit = deadline(1 if options.only else 0.35)
        with ThreadPoolExecutor(workers) as pool:
            outcomes |= pool.map(lambda job: (job.name, job.run(limit)), jobs)

    report = RESULTS / "report.md"
    rehearsal = (
        "# A rehearsal on the stand-in driver: no GPU was used, and nothing here is a timing"
    )
    report.write_text(f"{rehearsal if options.rehearse else '# frit on a GPU'}\n\n")
    if options.only != "tests":
        print("Running the benchmarks", file=sys.stderr)
        job = benchmark_job(libraries, options.rehearse)
        outcomes[job.name] = job.run(deadline(0.99), report)
    if options.rehearse:
        outcomes["libraries"] = foreign_libraries(traces)

    problems = {name: outcome for name, outcome in outcomes.items() if outcome != "passed"}
    passed = dict.fromkeys(name.split(".")[0] for name in outcomes)
    for name in problems:
        passed.pop(name.split(".")[0], None)
    with report.open("a") as file:
        print(f"Passed: {', '.join(passed) or 'nothing'}.", file=file)
        for name, outcome in problems.items():
            print(f"- {name}: {outcome}", file=file)
        print(f"\nThe run took {time.monotonic() - start:.0f} s. Logs are in {RESULTS}.", file=file)
    print(report.read_text())
    sys.exit(1 if problems else 0)


if __name__ == "__main__":
    main()
