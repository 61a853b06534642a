"""Runs each part of the benchmark in a process of its own, and prints and saves what it finds.

A part is a module of bench/parts/ with `run(options) -> Section`.
"""

import contextlib
import importlib
import json
import os
import shlex
import sys
import time
import traceback
from pathlib import Path

from bench.harness import machine
from bench.harness.options import Options, parse_options
from bench.harness.processes import CACHE, TUNED_MALLOC, Process
from bench.harness.publish import publish
from bench.harness.report import Failure, Section

CHARTED = {"workloads": "Speed-up over the fastest peer", "sweep": "Time an element, by shape"}


def run_here(part: str, options: Options) -> Section:
    if options.device == "cpu":
        # XLA has a thread for each core that it may use, whatever OpenMP is told.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    section: Section = importlib.import_module(f"bench.parts.{part}").run(options)
    return section


def run_apart(part: str, options: Options) -> Section:
    environment = TUNED_MALLOC | {
        "OMP_NUM_THREADS": str(options.threads),
        "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
        "JAX_PLATFORMS": "cpu",
    }
    try:
        with Process(environment) as process:
            return process.call(run_here, part, options)
    except Failure as failure:
        return Section(problems=[str(failure)])
    except Exception as error:  # The other parts can still run.
        traceback.print_exc()
        return Section(problems=[type(error).__name__])


def check_way_to(part: str, folder: Path) -> None:
    """A part's files are replaced only beside the record of an earlier run."""
    record = folder / f"{part}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        if {"command", "problems", "results"} <= set(json.loads(record.read_text())):
            return
    for path in (record, record.with_suffix(".md"), record.with_suffix(".svg")):
        if os.path.lexists(path):
            raise Failure(f"{path} is not from an earlier run; move it, or give another --out")


def save(part: str, section: Section, options: Options) -> None:
    setting = machine.describe(options) | {"command": shlex.join(["./dev", "bench", *sys.argv[1:]])}
    wrong = [f"**Failed:** {problem}." for problem in section.problems]
    source = "From `{command}` on {hardware}; {versions}.".format(**setting)
    text = "\n\n".join([*section.blocks, *wrong, source])
    print(f"## {part}\n\n{text}\n", flush=True)
    record = setting | {"problems": section.problems, "results": section.data}
    (options.out / f"{part}.json").write_text(json.dumps(record, indent=1) + "\n")
    if part in CHARTED:
        from bench.harness import (
            charts,  # The machine that runs the GPU bundle may lack matplotlib.
        )

        if charts.draw(part, section.data, options.out / f"{part}.svg"):
            text = f"![{CHARTED[part]}]({part}.svg)\n\n{text}"
    (options.out / f"{part}.md").write_text(text + "\n")


def main() -> None:
    options = parse_options()
    if options.publish:
        print(f"bench: published {', '.join(publish(options))}")
        return
    for part in options.parts:
        check_way_to(part, options.out)
    options.out.mkdir(parents=True, exist_ok=True)
    problems = []
    for part in options.parts:
        start = time.monotonic()
        section = run_apart(part, options)
        if section.blocks:
            save(part, section, options)
        problems += [f"bench: {part}: {problem}" for problem in section.problems]
        print(f"bench: {part} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError) as failure:
        sys.exit(f"bench: {failure}")
