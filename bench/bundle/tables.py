"""The short table that ends each part."""

import re
import statistics
from collections.abc import Sequence

from bench.bundle.jobs import PASSED, Outcome
from bench.bundle.turns import Figures, figures_in
from bench.harness.report import figure, table

# As GoogleTest and `pytest -v` print them.
GOOD = re.compile(r"^\[       OK \]|::.* PASSED", re.MULTILINE)
BAD = re.compile(r"^\[  FAILED  \] (\S+).*ms\)$|::(\S+).* (?:FAILED|ERROR) +\[", re.MULTILINE)
PROBLEM = re.compile(r"^problem: (.*)", re.MULTILINE)
MOST_NAMED = 8
WAYS = ("fwd", "bwd")
TITLES = {"frit": "frit", "inductor": "Inductor", "eager": "eager"}


def some_of(names: Sequence[str]) -> str:
    more = [f"and {len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else []
    return ", ".join([*names[:MOST_NAMED], *more])


def failed_tests(outcomes: Sequence[Outcome]) -> list[str]:
    return ["".join(found) for outcome in outcomes for found in BAD.findall(outcome.output)]


def troubles(outcomes: Sequence[Outcome]) -> list[str]:
    """A paragraph that names the jobs that did not pass, if there are any."""
    lines = [
        f"- {each.name}: {some_of(PROBLEM.findall(each.output))[:200] or each.verdict}"
        for each in outcomes
        if each.verdict != PASSED
    ]
    return ["\n".join(lines)] if lines else []


def tests(outcomes: Sequence[Outcome]) -> list[str]:
    by_job: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        by_job.setdefault(outcome.name.partition(".")[0], []).append(outcome)
    rows = [
        {
            "Job": name,
            "Tests passed": str(sum(len(GOOD.findall(each.output)) for each in shares) or "-"),
            "Failed": str(len(failed_tests(shares)) or "-"),
            "Seconds": f"{max(each.seconds for each in shares):.0f}",
            "Result": min(each.verdict for each in shares),  # Any other sorts before PASSED.
        }
        for name, shares in by_job.items()
    ]
    failed = failed_tests(outcomes)
    return [f"Failed: {some_of(failed)}."] * bool(failed) + [table(rows)]


def by_subject(outcomes: Sequence[Outcome]) -> dict[str, dict[str, Figures]]:
    """Of a contestant's several ways, each figure is the least."""
    subjects: dict[str, dict[str, Figures]] = {}
    for name, figures in figures_in(outcomes).items():
        subject, _, way = name.rpartition(" ")
        best = subjects.setdefault(subject, {}).setdefault(way.partition(":")[0], {})
        best |= {
            key: value for key, value in figures.items() if key not in best or value < best[key]
        }
    return subjects


def cells(entries: dict[str, Figures], key: str, title: str) -> dict[str, str]:
    found = {who: entries.get(who, {}).get(key) for who in TITLES}
    return {f"{title}{TITLES[who]}": figure(x) for who, x in found.items() if x is not None}


def error_cell(entries: dict[str, Figures]) -> dict[str, str]:
    return {"Error": f"{entries['frit']['error']:.0e}"} if "frit" in entries else {}


def workloads(outcomes: Sequence[Outcome]) -> list[str]:
    subjects, rows = by_subject(outcomes), []
    for subject, entries in subjects.items():
        row, misses = {"Workload": subject}, []
        ours, copy, rival = (entries.get(who) for who in ("frit", "copy", "inductor"))
        for way in WAYS:
            key = f"{way}_ms"
            row |= cells(entries, key, f"{way} ")
            if ours and copy:
                row[f"{way}/copy"] = f"{copy[key] / ours[key]:.0%}"
                misses += ["copy"] * (way == "fwd" and copy[key] < 0.85 * ours[key])
            misses += [way] * bool(ours and rival and ours[key] > rival[key])
        met = "met" if ours and copy and rival else "unknown"
        rows.append(row | error_cell(entries) | {"Goal": " ".join(misses) or met})
    speeds = [entries["copy"]["GB/s"] for entries in subjects.values() if "copy" in entries]
    if not speeds:
        return troubles(outcomes)
    legend = (
        f"Milliseconds, and frit's share of a copy's {figure(statistics.median(speeds))} GB/s. Goal"
        " names the misses: under 85% of a copy forward, or slower than Inductor in a direction."
    )
    return [*troubles(outcomes), legend, table(rows)]


def attention(outcomes: Sequence[Outcome]) -> list[str]:
    rows, titles = [], TITLES | {"flash": "Flash", "flex": "Flex"}
    for subject, entries in by_subject(outcomes).items():
        row, misses = {"Block": subject}, []
        ours = entries.get("frit")
        rival, share = entries.get("flash"), 0.8
        if "bias" in subject:
            rival, share = entries.get("flex"), 1
        for way in WAYS:
            key = f"{way}_ms"
            row |= {f"{way} {titles[who]}": figure(x[key]) for who, x in entries.items()}
            misses += [way] * bool(ours and rival and rival[key] < share * ours[key])
        met = "met" if ours and rival else "-"
        rows.append(row | error_cell(entries) | {"Goal": " ".join(misses) or met})
    legend = (
        "Milliseconds. Goal names the misses: under 80% of FlashAttention-2's speed, or slower than"
        " FlexAttention on the bias."
    )
    return [*troubles(outcomes), *([legend, table(rows)] if rows else [])]


def training(outcomes: Sequence[Outcome]) -> list[str]:
    rows = [
        {"Model": subject}
        | cells(entries, "step_ms", "ms, ")
        | cells(entries, "peak_GiB", "GiB, ")
        | cells({who: x for who, x in entries.items() if who != "eager"}, "first_s", "First s, ")
        | error_cell(entries)
        for subject, entries in by_subject(outcomes).items()
    ]
    return troubles(outcomes) + ([table(rows)] if rows else [])
