"""The reads that a trace made, as steps that a later call can repeat."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from frit._core import first_failure

Test = Callable[..., Any]
"""Takes a value and what is expected. `type` stands for a test of the exact type."""


@dataclass(slots=True, eq=False)
class Step:
    """Sets value `at` to `read(value parent, key)`, which must be `expected` or pass `test`."""

    at: int
    read: Callable[[Any, Any], Any]
    parent: int
    key: Any
    name: str
    """The Python expression for the value."""
    test: Test | None = None
    expected: Any = None


@dataclass(slots=True, eq=False)
class Place:
    """Where a step finds a value. Unlike the steps, it holds the value, so it ends with tracing."""

    at: int
    value: Any
    name: str


def itself(value: Any, _: Any) -> Any:
    return value


class Guards:
    """Steps lead from a call's static arguments, so they keep no object on the way alive."""

    def __init__(self, arguments: int) -> None:
        # The values before any step has run: the arguments, and what is the same in every call.
        self.start: list[Any] = [None] * arguments
        self.steps: list[Step] = []
        self.aliases: list[tuple[int, Step]] = []
        """Pairs of ways to one object."""
        self.why_once: str | None = None
        """Set if no guard could tell that the trace still holds."""

    def fixed(self, value: Any, name: str) -> Place:
        self.start.append(value)
        return Place(len(self.start) - 1, value, name)

    def add(self, read: Callable[[Any, Any], Any], parent: Place, key: Any, name: str) -> Step:
        self.start.append(None)
        self.steps.append(Step(len(self.start) - 1, read, parent.at, key, name))
        return self.steps[-1]

    def require(self, place: Place, test: Test, expected: Any) -> None:
        step = self.add(itself, place, None, place.name)
        step.test, step.expected = test, expected

    def require_answer(self, question: Callable[[Any], Any], place: Place, name: str) -> Any:
        """The question's answer now, which must stay equal."""
        return self.require_equal(lambda value, _: question(value), place, name)

    def require_equal(self, read: Callable[[Any, Any], Any], place: Place, name: str) -> Any:
        step = self.add(read, place, None, name)
        step.test, step.expected = operator.eq, read(place.value, None)
        return step.expected

    def give_up(self, why: str) -> None:
        self.why_once = self.why_once or why

    @functools.cached_property
    def program(self) -> tuple[tuple[Any, ...], ...]:
        return tuple((x.at, x.read, x.parent, x.key, x.test, x.expected) for x in self.steps)

    def run(self, arguments: list[Any]) -> list[Any] | Step:
        """The values that the steps find, or else the first step that fails."""
        values = arguments + self.start[len(arguments) :]
        if (at := first_failure(self.program, values)) >= 0:
            return self.steps[at]
        for first, step in self.aliases:
            if values[first] is not values[step.at]:
                return step
        return values
