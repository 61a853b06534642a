"""Lets processes compile side by side, and then be timed one at a time.

A process shares a lock while it compiles, and holds it alone while it is timed. It prints each
contestant's figures as soon as it has them, so a crash loses only its later ones.
"""

import argparse
import faulthandler
import fcntl
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from bench.bundle.jobs import Outcome

MARK = "figures: "
# Of the time for all the processes. No compile starts after the first share. One that still runs
# after the second is stopped, or nothing could be timed.
LAST_START, LAST_END = 0.55, 0.8

Figures = dict[str, Any]
Contestant = Callable[[], Callable[[], Figures]]
"""Compiles, and gives the function that measures. A wrong result is named under "problems"."""


class OutOfTime(BaseException):
    """No compiler catches it, and the contestants that are ready can still be timed."""


def stop_compiling(*_: object) -> NoReturn:
    raise OutOfTime


def parse_options(description: str | None, names: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("name", choices=list(names))
    parser.add_argument("--lock", default=__file__, help="a file that all the processes lock")
    parser.add_argument(
        "--span", nargs=2, type=float, help="their start and end, as in monotonic()"
    )
    parser.add_argument("--rehearse", action="store_true", help="use tiny tensors on the CPU")
    options = parser.parse_args()
    options.device = "cpu" if options.rehearse else "cuda"
    return options


def compete(
    contestants: Mapping[str, Contestant], options: argparse.Namespace, tidy: Callable[[], None]
) -> NoReturn:
    """The last contestants are the first to miss out for lack of time. `tidy` follows each."""
    problems = []

    def seconds_until(share: float) -> float:
        start, end = options.span or (time.monotonic(), time.monotonic() + 1e6)
        return float(start + share * (end - start) - time.monotonic())

    def attempt(name: str, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except Exception as error:
            traceback.print_exc()
            problems.append(f"{name} raised {type(error).__name__}")
            return None
        finally:
            tidy()

    with open(options.lock) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        signal.signal(signal.SIGALRM, stop_compiling)
        seconds = max(1, round(seconds_until(LAST_END)))
        signal.alarm(seconds)
        # For a compile that is stuck where Python cannot stop it.
        faulthandler.dump_traceback_later(seconds + 5, exit=True)
        ready = {}
        try:
            for name, contestant in contestants.items():
                if seconds_until(LAST_START) < 0:
                    problems.append(f"there was no time to compile {name}")
                elif measure := attempt(name, contestant):
                    ready[name] = measure
        except OutOfTime:
            problems.append(f"compiling {name} ran out of time")
        signal.alarm(0)
        faulthandler.cancel_dump_traceback_later()

        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, measure in ready.items():
            if figures := attempt(name, measure):
                problems += figures.pop("problems", [])
                print(MARK + json.dumps({name: figures}), flush=True)
        print(*(f"problem: {problem}" for problem in problems), sep="\n", flush=True)
        sys.stderr.flush()
        # The others would wait while Python unloads PyTorch.
        os._exit(1 if problems else 0)


def figures_in(outcomes: Iterable[Outcome]) -> dict[str, Figures]:
    lines = (line for outcome in outcomes for line in outcome.output.splitlines())
    records = (json.loads(line.removeprefix(MARK)) for line in lines if line.startswith(MARK))
    return {name: figures for record in records for name, figures in record.items()}
