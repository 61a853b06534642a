"""What the `torch.compile` backend makes of a model."""

import collections
from dataclasses import dataclass, field

from frit import _core


@dataclass
class Report:
    """What was fused, what fell back to ATen, and why. Print it."""

    graphs: int = 0
    """Forward and backward graphs, each counted."""
    fused: collections.Counter[str] = field(default_factory=collections.Counter)
    """How often each ATen op runs inside frit's kernels. Views are not counted."""
    fallbacks: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    """How often each op runs in ATen, by its name and the reason."""
    failures: list[str] = field(default_factory=list)
    """What frit tried and could not do, and so left to ATen. It covers the calls so far."""
    seconds: float = 0.0
    """The time from AOTAutograd's graphs to frit's plans. Kernels compile later, when first run."""
    _programs: list[_core.Program] = field(default_factory=list, repr=False)

    @property
    def kernels(self) -> int:
        """The kernels that a step launches."""
        return sum(program.stats()[3] for program in self._programs)

    def __str__(self) -> str:
        distinct = len(set(map(id, self._programs)))
        lines = [
            f"{self.graphs} graphs: {self.fused.total()} ops fused into {self.kernels} kernels, in "
            f"{len(self._programs)} programs ({distinct} distinct)",
            *(f"  {count:4} {op}" for op, count in self.fused.most_common()),
            f"{self.fallbacks.total()} ops left to ATen",
            *(f"  {count:4} {op}: {why}" for (op, why), count in self.fallbacks.most_common()),
            *self.failures,
        ]
        return "\n".join(lines)
