"""What frit makes of a framework's model, and what it tried and could not do."""

import collections
import logging
import os
from dataclasses import dataclass, field
from typing import Any

from frit import _core
from frit._support.locations import location_at

log = logging.getLogger("frit")

SHOWN_LINES = 3


def brief(lines: list[str]) -> str:
    more = f" and {len(lines) - SHOWN_LINES} more" if len(lines) > SHOWN_LINES else ""
    return f" ({', '.join(lines[:SHOWN_LINES])}{more})" if lines else ""


def summary_of(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


@dataclass
class Report:
    """What was fused, what was left to the framework, and why. Print it."""

    graphs: int = 0
    """PyTorch's forward and backward graphs, each counted, or Paddle's programs."""
    fused: collections.Counter[str] = field(default_factory=collections.Counter)
    """How often each op runs inside frit's kernels. Views and sizes are not counted."""
    fallbacks: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    """How often each op runs in the framework, by its name and the reason."""
    lines: dict[str | tuple[str, str], dict[str, None]] = field(default_factory=dict)
    """The user's lines that each key of `fallbacks` came from, and for Paddle of `fused` too."""
    failures: list[str] = field(default_factory=list)
    """What frit tried and could not do, and so left to the framework, in the calls so far."""
    notes: list[str] = field(default_factory=list)
    """Why a function was traced again, or in another way."""
    seconds: float = 0.0
    """The time from the framework's graphs to frit's plans. Kernels compile when first run."""
    framework: str = "ATen"
    _programs: list[_core.Program] = field(default_factory=list, repr=False)

    @property
    def kernels(self) -> int:
        """The kernels that a step launches."""
        return sum(program.stats()[3] for program in self._programs)

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def counts(self) -> tuple[Any, ...]:
        return self.graphs, self.fused.copy(), self.fallbacks.copy(), self._programs.copy()

    def restore(self, counts: tuple[Any, ...]) -> None:
        """Forgets the graphs of an attempt that was given up."""
        self.graphs, self.fused, self.fallbacks, self._programs = counts

    def include(self, other: "Report") -> None:
        """Adds the counts of another graph."""
        self.graphs += other.graphs
        self.seconds += other.seconds
        self.fused += other.fused
        self.fallbacks += other.fallbacks
        for key, lines in other.lines.items():
            self.lines.setdefault(key, {}).update(lines)

    def dump(self, folder: str | os.PathLike[str]) -> None:
        """Writes each program's stages and kernels, and a page that also has the other ops."""
        self.add_to_dump(os.fspath(folder) or ".", 0, False)

    def add_to_dump(self, folder: str, first: int, adds: bool) -> int:
        """Numbers its programs from `first`, and gives how many there are."""
        distinct = {id(x): x for x in self._programs}.values()
        named = {f"program{at}/": program for at, program in enumerate(distinct, first)}
        left = [
            (op, why, count, [location_at(x) for x in self.lines.get((op, why), ())])
            for (op, why), count in self.fallbacks.most_common()
        ]
        _core.dump(folder, named, adds, left, [*self.failures, *self.notes])
        return len(named)

    def since(self, counts: tuple[Any, ...]) -> "Report":
        """The programs and the other ops that came after those counts."""
        _, _, fallbacks, programs = counts
        later = self._programs[len(programs) :]
        return Report(fallbacks=self.fallbacks - fallbacks, lines=self.lines, _programs=later)

    def __str__(self) -> str:
        distinct = len(set(map(id, self._programs)))
        where = collections.defaultdict(str, {k: brief([*x]) for k, x in self.lines.items()})
        lines = [
            f"{self.graphs} graphs: {self.fused.total()} ops fused into {self.kernels} kernels, in "
            f"{len(self._programs)} programs ({distinct} distinct)",
            *(f"  {count:4} {op}{where[op]}" for op, count in self.fused.most_common()),
            f"{self.fallbacks.total()} ops left to {self.framework}",
            *(
                f"  {count:4} {op}: {why}{where[op, why]}"
                for (op, why), count in self.fallbacks.most_common()
            ),
            *self.failures,
            *self.notes,
        ]
        return "\n".join(lines)


class Failures:
    def __init__(self, report: Report) -> None:
        self.report = report

    def note(self, what: str, error: Exception) -> str:
        """Gives the line for the report. All but frit's own refusals are bugs, and so warnings."""
        line = f"{what} failed: {summary_of(error)}"
        if line not in self.report.failures:
            self.report.failures.append(line)
            level = logging.INFO if isinstance(error, _core.Error) else logging.WARNING
            traceback = error if log.isEnabledFor(logging.INFO) else None
            message = "frit leaves work to %s, since %s"
            log.log(level, message, self.report.framework, line, exc_info=traceback)
        return line
