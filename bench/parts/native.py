"""The workloads from C++, each direction by itself. This is the part that also runs on a GPU."""

import traceback

from bench.contestants import check, peers
from bench.contestants.frit_bench import FritBench, Results, progress, step_ms
from bench.harness.options import Options
from bench.harness.processes import Process
from bench.harness.report import TITLES, Section, figure, table, times
from bench.programs.workloads import WORKLOADS


def gpu_goal(frit: Results, inductor: Results) -> str:
    misses = {
        "Below 85% of a copy, forward": [n for n in frit if frit[n]["fwd_of_copy"] < 0.85],
        "Slower than Inductor, forward": [
            n for n in frit if frit[n]["fwd_ms"] > inductor[n]["fwd_ms"]
        ],
        "Slower than Inductor, backward": [
            n for n in frit if frit[n]["bwd_ms"] > inductor[n]["bwd_ms"]
        ],
    }
    return "\n".join(f"- {miss}: {', '.join(names) or 'none'}." for miss, names in misses.items())


def run(options: Options) -> Section:
    section = Section()
    frit_bench = FritBench(options)
    names = options.workloads_among(WORKLOADS)
    # A rehearsal may be on the stand-in driver, which PyTorch cannot use.
    device = "cpu" if options.tiny else options.device

    frit = frit_bench.time("step", names)
    unfused = frit_bench.time("unfused", names) if options.among("unfused") else {}
    batches = {name: int(row.get("batches", 1)) for name, row in frit.items()}
    others: dict[str, Results] = {}
    for peer in options.among("eager", "inductor"):
        progress(f"{peer}: step")
        try:
            with Process() as process:
                others[peer] = process.call(peers.time_workloads, peer, batches, device, options)
        except Exception:
            traceback.print_exc()
            section.problems.append(f"{TITLES[peer]} failed, and is left out of the tables")
    errors = {name: check.error_of(frit_bench, name, device, section.problems) for name in names}

    steps, directions = [], []
    for name, ours in frit.items():
        row = {"Workload": name, "frit": figure(step_ms(ours))}
        row |= {TITLES[peer]: figure(step_ms(theirs[name])) for peer, theirs in others.items()}
        if others:
            fastest = min(step_ms(theirs[name]) for theirs in others.values())
            row["Speed-up"] = times(fastest / step_ms(ours))
        row |= {"GB/s": figure(ours["GB/s"]), "Of copy": f"{ours['of_copy']:.0%}"}
        if unfused:
            row[TITLES["unfused"]] = figure(step_ms(unfused[name]))
        steps.append(row | {"Error": f"{errors[name]:.0e}"})

        row = {"Workload": name}
        for way in ("fwd", "bwd"):
            row[f"frit {way}"] = figure(ours[f"{way}_ms"])
            row[f"Of copy {way}"] = f"{ours[f'{way}_of_copy']:.0%}"
            for peer, theirs in others.items():
                row[f"{TITLES[peer]} {way}"] = figure(theirs[name][f"{way}_ms"])
        directions.append(row)

    section.data = {"error": errors}
    if options.tiny:
        rows = [{title: row[title] for title in ("Workload", "Error")} for row in steps]
        section.blocks = ["**A rehearsal on tiny inputs, which gives no timings.**", table(rows)]
        return section
    section.data |= {"frit": frit, "unfused": unfused} | others
    section.blocks = [
        f"Milliseconds for a step. A copy moves {figure(frit[names[0]]['copy_GB/s'])} GB/s.",
        table(steps),
        "Each direction, in milliseconds.",
        table(directions),
    ]
    if options.device == "cuda" and "inductor" in others:
        section.blocks.append(gpu_goal(frit, others["inductor"]))
    return section
