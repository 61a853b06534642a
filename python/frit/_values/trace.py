"""The graph that this thread is tracing."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

from frit import _core
from frit._core import Error
from frit._support.locations import location_of

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


TRACED_TEXT = "<traced "
"""How the text of a traced number begins."""


class Tracing(threading.local):
    current: Trace | None = None


tracing = Tracing()


@dataclass(eq=False)
class Source:
    """What each call passes for an array that the function did not get as an argument."""

    array: Any
    at: int | None = None
    """Its place among the values that the guards find. If there is none, it is `array`."""


class Trace:
    """A graph under construction. Ops go to the one whose `with` block is innermost."""

    def __init__(self, *, locate: bool = True) -> None:
        self.graph = _core.Graph()
        self.locate = locate
        self.source_of: Callable[[Any], Source] = Source
        self.require_empty: Callable[[list[Any], str], None] = lambda changes, name: None
        """Makes the trace hold only until something is put in that list."""
        # They are inputs after the function's own.
        self.captured: dict[Source, _core.Value] = {}
        self.max_iterations: int | None = None
        self.stacks = False
        """Whether a backward pass may hold inputs or outputs as the elements of an array."""
        self.watches = 0
        self.is_repeating = False
        """Whether what is being traced is in the graph already, with its prints."""
        self.open_rules: list[object] = []
        """The functions of the `custom_vjp` calls that are being traced."""
        self.is_for_cpu = True
        """For the ops of a framework whose meaning depends on the device."""

    def __enter__(self) -> Trace:
        self.outer, tracing.current = tracing.current, self
        return self

    def __exit__(self, *error: object) -> None:
        tracing.current = self.outer

    def capture(self, array: Any) -> _core.Value:
        source = self.source_of(array)
        if source not in self.captured:
            ((dtype, shape),) = _core.Inputs([source.array]).types()
            self.captured[source] = self.graph.input(f"_captured{len(self.captured)}", dtype, shape)
        return self.captured[source]


def unknown(what: object) -> NoReturn:
    raise Error(
        f"{what!r} is traced, so its value is not known until the call. In place of a Python "
        "`if` or `while`, use frit.cond, frit.where or frit.while_loop; to fix a size or a number "
        "while compiling, as a key or an index must be, use jit's shapes or static_argnums"
    )


class Traced:
    """What values and sizes share: Python can learn nothing from them while tracing."""

    __slots__ = ()
    # Makes NumPy's operators defer to ours.
    __array_ufunc__ = None

    def __bool__(self) -> bool:
        unknown(self)

    def __index__(self) -> int:
        unknown(self)

    def __float__(self) -> float:
        unknown(self)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Error(f"{self!r} is traced, so NumPy cannot compute with it: use frit's own ops")


def active(what: str) -> Trace:
    if tracing.current is None:
        raise Error(f"{what} works only inside a function that frit traces: wrap it in frit.jit")
    return tracing.current


def caller() -> _core.Location:
    """The innermost line outside this package."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return location_of(frame)
