"""The traces of one function, and the programs that they share."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from frit import _core
from frit._outside.guards import Step
from frit._support.libraries import same_elements
from frit._support.once import ProcessLock
from frit._support.stats import Stats, combined
from frit._support.trees import objects_in, unwrapped
from frit._traced import TracedCall
from frit._traced.compiled import Compiled

KEPT_TRACES = 64
# Those for objects that the caller still holds, such as the layers of a model, hold little else.
KEPT_TRACES_OF_OBJECTS = 1024
# A call tries each trace that has its key.
KEPT_FOR_A_KEY = 16
# Programs that no kept trace uses, as when the function is traced for each call.
SPARE_PROGRAMS = 8
KEPT_NOTES = 16

Found = tuple[TracedCall, list[Any]]
"""A trace, and the arrays that it captures in this call."""


class Traces:
    def __init__(self) -> None:
        # Calls read these without the lock, so a list is replaced and never changed.
        self.by_key: dict[Any, list[TracedCall]] = {}
        self.compiled: list[Compiled] = []
        self.objects: dict[Any, list[weakref.ref[Any]]] = {}
        self.lock = ProcessLock()
        self.clock = itertools.count()
        self.count = 0
        self.of_dropped: tuple[int, ...] = (0,) * 5
        self.notes: list[str] = []
        self.methods: dict[int, Any] = {}
        """By the id of each living instance: the function as its method."""

    def find(
        self, key: Any, statics: list[Any], failed: list[tuple[TracedCall, Step]] | None = None
    ) -> Found | None:
        try:
            candidates = self.by_key.get(key, ())
        except TypeError as error:
            raise TypeError(
                "an argument that is no array, number, tuple, list, dict or dataclass is static, "
                f"and must be hashable: {error}. An object that is named in static_argnums is not "
                "taken apart"
            ) from None
        for traced in candidates:
            values = traced.guards.run(statics) if traced.guards.steps else []
            if isinstance(values, list):
                traced.used = next(self.clock)
                return traced, traced.captured(values) if traced.sources else []
            if failed is not None:
                failed.append((traced, values))
        return None

    def make(self, key: Any, statics: list[Any], trace: Callable[[], Found]) -> Found:
        """The first thread that asks traces the call, while the others wait."""
        with self.lock.here():
            failed: list[tuple[TracedCall, Step]] = []
            if found := self.find(key, statics, failed):
                return found
            traced, captured = trace()
            self.count += 1
            self.share_programs(traced)
            # Elements seldom change back, and such a trace holds copies of them.
            kept = [old for old, step in failed if step.test is not same_elements]
            if why := traced.guards.why_once:
                self.note(f"a trace of the function served only one call, since {why}")
            else:
                if failed:
                    self.note(f"the function was traced again, since {failed[0][1].name} changed")
                traced.used = next(self.clock)
                kept = sorted([traced, *kept], key=lambda x: -x.used)[:KEPT_FOR_A_KEY]
            self.by_key[key], self.objects[key] = kept, list(objects_in(key))
            self.evict()
            return traced, captured

    def share_programs(self, traced: TracedCall) -> None:
        """A trace that gave a known graph compiles nothing."""
        traced.compiled = next(filter(traced.compiled.is_like, self.compiled), traced.compiled)
        self.compiled = [*(x for x in self.compiled if x is not traced.compiled), traced.compiled]

    def evict(self) -> None:
        room = {False: KEPT_TRACES, True: KEPT_TRACES_OF_OBJECTS}
        latest = {key: max((x.used for x in each), default=0) for key, each in self.by_key.items()}
        for key in sorted(latest, key=latest.__getitem__, reverse=True):
            objects, count = self.objects[key], len(self.by_key[key])
            is_weak = bool(objects) and not any(x.returns_argument for x in self.by_key[key])
            if 0 < count <= room[is_weak] and all(x() is not None for x in objects):
                room[is_weak] -= count
            else:
                del self.by_key[key], self.objects[key]
        used = {traced.compiled for each in self.by_key.values() for traced in each}
        dropped = set([x for x in self.compiled if x not in used][:-SPARE_PROGRAMS])
        stats = [program.stats() for x in dropped for program in list(x.programs.values())]
        self.of_dropped = combined([self.of_dropped, *stats])
        self.compiled = [x for x in self.compiled if x not in dropped]

    def latest(self, instance: object = None) -> TracedCall | None:
        """With an `instance`, among the calls of its own method."""
        every = [traced for each in list(self.by_key.values()) for traced in each]
        if instance is not None:
            every = [x for x in every if unwrapped((x.statics() or [None])[0]) is instance]
        return max(every, key=lambda traced: traced.used, default=None)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes = [*self.notes, text][-KEPT_NOTES:]

    def programs(self) -> list[_core.Program]:
        # Copied, since another thread may be adding to them.
        return [program for x in self.compiled for program in list(x.programs.values())]

    def stats(self) -> Stats:
        each = [self.of_dropped, *(program.stats() for program in self.programs())]
        return Stats(*combined(each), self.count)  # type: ignore[call-arg]

    def report(self) -> str:
        compiling = "".join(program.report() for program in self.programs())
        return compiling + "".join(f"{note}\n" for note in self.notes)
