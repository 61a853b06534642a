"""What a part of the benchmark hands back, and how figures are written as Markdown."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

TITLES = {
    "compile": "frit, torch.compile",
    "jit": "frit.jit",
    "static": "frit, static",
    "eager": "Eager",
    "inductor": "Inductor",
    "chunker": "Inductor, chunker",
    "xla": "XLA",
    "copy": "Copy",
    "matmuls": "Bare matmuls",
    "unfused": "frit unfused",
}
"""Each contestant, by the name that options and JSON use."""


class Failure(Exception):
    """Ends a part with one line, and no traceback."""


@dataclass
class Section:
    blocks: list[str] = field(default_factory=list)
    """Paragraphs and tables."""
    data: dict[str, Any] = field(default_factory=dict)
    """The same figures unrounded, for JSON and charts."""
    problems: list[str] = field(default_factory=list)
    """What makes the run fail, such as a wrong result. A slow result is not among these."""


def table(rows: list[dict[str, str]]) -> str:
    """The first column is aligned left and the others right. A cell that a row lacks is a dash."""
    titles = list(dict.fromkeys(title for row in rows for title in row))
    lines = [titles, *([row.get(title, "-") for title in titles] for row in rows)]
    first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |"
        for name, *cells in lines
    )


def print_table(rows: list[dict[str, str]]) -> None:
    print(table(rows), end="\n\n", flush=True)


def figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{figure(ratio)}x"


def mean_ratio(ratios: Iterable[float]) -> str:
    return times(statistics.geometric_mean(ratios))
