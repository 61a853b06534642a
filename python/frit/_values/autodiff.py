"""Adds gradients to the graph that is being traced."""

from collections.abc import Sequence

from frit import _core
from frit._values import Value, apply, unwrap, wrap
from frit._values.trace import active


def gradients(
    results: Sequence[Value], sources: Sequence[Value], cotangents: Sequence[Value]
) -> list[Value]:
    return list(wrap(_core.gradients(unwrap(results), unwrap(sources), unwrap(cotangents))))


def watch(x: Value) -> Value:
    """`x` as a source of its own: a gradient by it counts only what is computed from it."""
    trace = active("a gradient")
    trace.watches += 1
    result: Value = apply("watch", x, trace.watches)
    return result
