"""Draws the workloads and the sweep as SVG.

The background is clear, and every colour has a contrast of 3 or more on both white and near black.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from bench.harness.report import TITLES

INK = "#767d86"
COLOURS = {"compile": "#2f81f7", "jit": "#d9690f", "static": "#2da44e", "eager": INK}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "frit",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "legend.frameon": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], INK),
}


def workloads(data: dict[str, Any]) -> Figure | None:
    rows = {name: row["speed_up"] for name, row in data["rows"].items() if row["speed_up"]}
    if not rows:
        return None
    chart = Figure((7.5, 1.2 + 0.34 * len(rows)), layout="constrained")
    axes = chart.subplots()
    paths = list(next(iter(rows.values())))
    thickness = 0.8 / len(paths)
    for order, path in enumerate(paths):
        places = [at - 0.4 + (order + 0.5) * thickness for at in range(len(rows))]
        ratios = [row[path] for row in rows.values()]
        bars = axes.barh(places, ratios, thickness * 0.9, color=COLOURS[path], label=TITLES[path])
        axes.bar_label(bars, fmt="{:.2f}x", padding=3, fontsize=8)
    axes.axvline(1, color=INK, linewidth=1, linestyle="--", label="The fastest peer")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.margins(x=0.08)
    timed = {name for row in data["rows"].values() for name in row["ms"]}
    peers = ", ".join(TITLES[name] for name in ("eager", "inductor", "xla") if name in timed)
    axes.set_xlabel(f"Speed-up of forward + backward over the fastest peer ({peers})")
    chart.legend(loc="outside upper center", ncols=3)
    return chart


def sweep(data: dict[str, Any]) -> Figure:
    ops = list(dict.fromkeys(point["op"] for point in data["points"]))
    sizes = list(dict.fromkeys(point["varies"] for point in data["points"]))
    chart = Figure((1.5 + 2.4 * len(ops), 0.5 + 2.4 * len(sizes)), layout="constrained")
    grid = chart.subplots(len(sizes), len(ops), sharey="row", squeeze=False)
    for size, panels in zip(sizes, grid, strict=True):
        for op, axes in zip(ops, panels, strict=True):
            points = [p for p in data["points"] if (p["op"], p["varies"]) == (op, size)]
            points.sort(key=lambda point: point[size])
            for name in reversed(points[0]["ms"]):
                axes.loglog(
                    [p[size] for p in points],
                    [p["ms"][name] * 1e6 / (p["rows"] * p["length"]) for p in points],
                    color=COLOURS[name],
                    linewidth=3 if name == "static" else 1.4,
                    label="frit, one compile" if name == "jit" else TITLES[name],
                )
            axes.set_title(op)
            axes.set_xlabel("Row length" if size == "length" else f"Rows of {points[0]['length']}")
            axes.set_xticks([1, 100, 10**4, 10**6], ["1", "100", "10k", "1M"])
            axes.minorticks_off()
            axes.yaxis.set_major_formatter("{x:g}")
        if size == "length":  # These span few powers of ten.
            panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panels[0].set_ylabel("Nanoseconds an element")
    chart.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return chart


CHARTS: dict[str, Callable[[dict[str, Any]], Figure | None]] = {
    "workloads": workloads,
    "sweep": sweep,
}


def draw(part: str, data: dict[str, Any], path: Path) -> bool:
    """Says whether the data held anything to draw."""
    path.unlink(missing_ok=True)
    with matplotlib.rc_context(STYLE):
        if chart := CHARTS[part](data):
            chart.savefig(path, transparent=True, metadata={"Date": None})
    return chart is not None
