"""Runs commands side by side within a time limit, and keeps all that they print."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

PASSED = "passed"
# A job that is interrupted has this long to say what it has found.
GRACE_SECONDS = 2


@dataclass(frozen=True)
class Job:
    name: str
    """Those that are alike up to a dot are shares of one job."""
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    deadline: float = math.inf
    """For one that must end before the others."""


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: str
    output: str = ""
    seconds: float = 0


def send(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, number)


class Runner:
    def __init__(self, folder: Path, workers: int) -> None:
        self.folder, self.workers = folder, workers
        # Each job leads a process group, so that its children can be stopped with it.
        self.groups: set[int] = set()
        self.is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True
        for group in list(self.groups):
            send(group, signal.SIGKILL)

    def run(self, jobs: Sequence[Job], deadline: float, log: Path) -> list[Outcome]:
        """Starts the jobs in order. Each one's output joins `log` as soon as it ends."""

        def logged(job: Job) -> Outcome:
            outcome = self.run_one(job, min(deadline, job.deadline) - GRACE_SECONDS)
            heading = f"==== {job.name}: {outcome.verdict}\n$ {shlex.join(job.command)}"
            with log.open("ab", buffering=0) as file:
                file.write(f"{heading}\n{outcome.output}\n".encode())
            return outcome

        with ThreadPoolExecutor(self.workers) as pool:
            return list(pool.map(logged, jobs))

    def run_one(self, job: Job, deadline: float) -> Outcome:
        start = time.monotonic()
        if self.is_stopped or start > deadline:
            return Outcome(job.name, "NOT RUN: out of time")
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            try:
                process = subprocess.Popen(
                    job.command,
                    cwd=self.folder,
                    env=os.environ | job.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                return Outcome(job.name, f"NOT RUN: {error.strerror}: {job.command[0]}")
            verdict = self.wait(process, deadline - start)
            output.seek(0)
            return Outcome(job.name, verdict, output.read(), time.monotonic() - start)

    def wait(self, process: subprocess.Popen[bytes], seconds: float) -> str:
        self.groups.add(process.pid)
        try:
            status = process.wait(0 if self.is_stopped else seconds)
        except subprocess.TimeoutExpired:
            send(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return "STOPPED: out of time"
        finally:
            send(process.pid, signal.SIGKILL)
            self.groups.discard(process.pid)
        if status < 0:
            return f"STOPPED: {signal.strsignal(-status)}"
        return PASSED if status == 0 else f"FAILED with status {status}"
