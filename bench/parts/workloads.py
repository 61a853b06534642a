"""frit's two Python paths beside eager PyTorch, Inductor, XLA and a copy."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

from tqdm import tqdm

from bench.contestants.copies import TRAFFIC_BYTES, copies
from bench.contestants.lineup import FRIT, PEERS, fastest, problem_of, steps_of
from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import TITLES, Section, figure, mean_ratio, table, times
from bench.programs.workloads import WORKLOADS

Row = dict[str, Any]


def measure(
    name: str, copiers: Mapping[str, Callable[[], object]], options: Options, problems: list[str]
) -> Row:
    problem = problem_of(name)
    steps = steps_of(options.some_of(*FRIT, *PEERS), problem)
    row: Row = {"error": problem.check(steps, problems)}
    race = Race(steps | {f"copy:{way}": copy for way, copy in copiers.items()}, separate_pools=True)
    race.run(options.seconds, options.rounds)
    ms = fastest(race.ms())
    if copiers:
        row["copy_GB/s"] = TRAFFIC_BYTES / ms["copy"] / 1e6
        ms["copy"] *= WORKLOADS[name].passes * problem.inputs[0].nbytes / TRAFFIC_BYTES
    ours = [path for path in FRIT if path in ms]
    peers = [ms[peer] for peer in PEERS if peer in ms]
    return row | {
        "ms": ms,
        "speed_up": {path: min(peers) / ms[path] for path in ours if peers},
        "over_copy": {path: ms[path] / ms["copy"] for path in ours if copiers},
        "turns_s": race.turns,
        "page_faults": race.faults_per_step(),
    }


def ratios(rows: dict[str, Row]) -> list[dict[str, str]]:
    lines = []
    for name, row in rows.items():
        line = {"Workload": name}
        line |= {f"Speed-up, {path}": times(ratio) for path, ratio in row["speed_up"].items()}
        line |= {f"Over copy, {path}": times(ratio) for path, ratio in row["over_copy"].items()}
        if errors := [e for way, e in row["error"].items() if way.startswith(FRIT)]:
            line["frit's error"] = f"{max(errors):.0e}"
        lines.append(line)
    # XLA cannot compile a mask selection, so such a row has a weaker field.
    counted = [row["speed_up"] for name, row in rows.items() if not WORKLOADS[name].selects]
    if len(counted) > 1 and counted[0]:
        means = {f"Speed-up, {p}": mean_ratio(each[p] for each in counted) for p in counted[0]}
        lines.append({"Workload": f"Geometric mean of the first {len(counted)}"} | means)
    return lines


def warm(names: list[str]) -> None:
    for name in tqdm(names, "warming Inductor's cache", leave=False, disable=None):
        for step in steps_of(["inductor"], problem_of(name)).values():
            step()


def run(options: Options) -> Section:
    section = Section()
    names = sorted(options.workloads_among(WORKLOADS), key=list(WORKLOADS).index)
    if options.warm:
        warm(names)
        return section
    copiers = copies(options.threads) if options.among("copy") else {}
    rows = {
        name: measure(name, copiers, options, section.problems)
        for name in tqdm(names, "workloads", leave=False, disable=None)
    }
    heading = "Milliseconds for a forward and a backward pass, in f32."
    if copiers:
        speeds = [row["copy_GB/s"] for row in rows.values()]
        heading += f" A copy moved {figure(statistics.median(speeds))} GB/s."
    ms = [
        {"Workload": name} | {TITLES[who]: figure(value) for who, value in row["ms"].items()}
        for name, row in rows.items()
    ]
    section.blocks = [
        heading,
        table(ms),
        "frit's speed-up over the fastest peer, and its time over the copy's, through"
        " `torch.compile` and `frit.jit`.",
        table(ratios(rows)),
    ]
    section.data = {"rows": rows}
    return section
