"""The graph that this thread is tracing."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any

from frit import _core
from frit._core import Error

PACKAGE = os.path.dirname(__file__) + os.sep


class Tracing(threading.local):
    current: Trace | None = None


tracing = Tracing()


class Trace:
    """A graph under construction. Ops go to the one whose `with` block is innermost."""

    def __init__(self, *, locate: bool = True) -> None:
        self.graph = _core.Graph()
        self.locate = locate
        # Arrays that the function read from outside. They are inputs after its own.
        self.captured: dict[int, tuple[Any, _core.Value]] = {}
        self.watches = 0

    def __enter__(self) -> Trace:
        self.outer, tracing.current = tracing.current, self
        return self

    def __exit__(self, *error: object) -> None:
        tracing.current = self.outer

    def capture(self, array: Any) -> _core.Value:
        if id(array) not in self.captured:
            ((dtype, shape),) = _core.Inputs([array]).types()
            value = self.graph.input(f"_captured{len(self.captured)}", dtype, shape)
            self.captured[id(array)] = array, value
        return self.captured[id(array)][1]


def active(what: str) -> Trace:
    if tracing.current is None:
        raise Error(f"{what} works only inside a function that frit traces: wrap it in frit.jit")
    return tracing.current


def caller() -> str:
    """The innermost line outside this package."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame is not None else ""
