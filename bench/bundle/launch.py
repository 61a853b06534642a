#!/usr/bin/env python3
"""Tests and times frit on this GPU. Use a Python that has PyTorch, transformers and pytest."""

import argparse
import itertools
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from bench.bundle.jobs import PASSED, Runner
from bench.bundle.parts import PARTS, TOP, Session

REHEARSAL = "# A rehearsal on the stand-in driver and the CPU: nothing here is a GPU's result"


def parse_options() -> argparse.Namespace:
    listing = [f"  {name:<10} {part.about}" for name, part in PARTS.items()]
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(["parts, in their order:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="the default is all")
    add("--minutes", type=float, help="for all the parts; the default is 9.3, or a day to rehearse")
    add("--out", type=Path, help="for the report and logs; the default is $OUT, or results/ here")
    add("--rehearse", action="store_true", help="use the stand-in driver, and the CPU for PyTorch")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part named {unknown[0]}: there are {', '.join(PARTS)}")
    if options.minutes is None:
        options.minutes = 24 * 60 if options.rehearse else 9.3
    if not 0 < options.minutes <= 24 * 60:
        parser.error(f"--minutes must be above 0 and at most a day, got {options.minutes}")
    options.parts = [name for name in PARTS if name in (options.parts or PARTS)]
    options.out = (options.out or Path(os.environ.get("OUT") or TOP / "results")).resolve()
    return options


def new_folder(parent: Path) -> Path:
    folder = next(x for n in itertools.count(1) if not os.path.lexists(x := parent / f"run{n}"))
    folder.mkdir(parents=True)
    return folder


def run_part(name: str, session: Session, say: Callable[[str], None]) -> bool:
    say(f"## {name}: {PARTS[name].about}")
    try:
        for block in PARTS[name].run(session):
            say(block)
    except Exception:  # The other parts can still run.
        say(traceback.format_exc())
        return False
    return all(outcome.verdict == PASSED for outcome in session.outcomes)


def main() -> None:
    start, options = time.monotonic(), parse_options()
    try:
        folder = new_folder(options.out)
    except OSError as error:
        sys.exit(f"cannot write results in {options.out}: {error.strerror}")
    runner = Runner(TOP, min(len(os.sched_getaffinity(0)), 16))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: runner.stop())

    def say(block: str) -> None:
        with (folder / "report.md").open("a") as report:
            print(block, end="\n\n", file=report)
        print(block, end="\n\n", flush=True)

    say(REHEARSAL if options.rehearse else "# frit on a GPU")
    verdicts = dict.fromkeys(options.parts, "NOT RUN")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ.update(OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive", FRIT_CACHE_SIZE="0")
        for at, name in enumerate(options.parts):
            now, part = time.monotonic(), PARTS[name]
            share = part.weight / sum(PARTS[later].weight for later in options.parts[at:])
            seconds = share * (start + 60 * options.minutes - now)
            seconds = seconds if options.rehearse else min(seconds, part.most_seconds)
            log = folder / f"{name}.log"
            session = Session(runner, options.rehearse, Path(scratch), log, now + seconds)
            verdict = PASSED if run_part(name, session, say) else "FAILED"
            verdicts[name] = f"{verdict} in {time.monotonic() - now:.0f} s"
            if runner.is_stopped:
                break
    summary = ", ".join(f"{name} {verdict}" for name, verdict in verdicts.items())
    say(f"Parts: {summary}. The report and logs are in {folder}.")
    sys.exit(0 if all(verdict.startswith(PASSED) for verdict in verdicts.values()) else 1)


if __name__ == "__main__":
    main()
