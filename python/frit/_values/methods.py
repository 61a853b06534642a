"""Importing this gives `Value` the methods that are built on it: the ops, and indexing."""

from typing import Any

from frit import _ops as ops
from frit._values import METHODS, Dim, Value, as_value
from frit._values.indexing import subscript
from frit._values.trace import tracing


def debug_print(x: Any, label: str = "") -> Any:
    """`x`, a tensor or a size, which is written to the standard output as the program runs."""
    if tracing.current is None:
        return ops.debug_print(x, label)
    if not tracing.current.is_repeating:
        ops.debug_print(as_value(x), label)
    return x if isinstance(x, Dim | int | float) else as_value(x)


METHODS.update({name: getattr(ops, name) for name in ops.NAMES}, debug_print=debug_print)
Value.__getitem__ = subscript
