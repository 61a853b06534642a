"""What a compiled function has cost."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """What a jitted function has cost so far, over all of its traces."""

    graph_compiles: int = 0
    specializations: int = 0
    """Further compiles: where a size of 1 broadcasts, for other orders of axes, and for updates."""
    kernel_compiles: int = 0
    """Kernel variants turned into machine code."""
    kernels: int = 0
    peak_bytes: int = 0
    """The most memory that one call's tensors have held at once: outputs, but no step's scratch."""
    traces: int = 0
    """How often its Python code has run."""


def combined(each: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    *counts, peaks = zip(*each, strict=True)
    return *map(sum, counts), max(peaks)
