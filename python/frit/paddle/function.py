"""A function that is traced once for each kind of call, and then runs what was compiled."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import traceback
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import paddle

from frit import _core
from frit._core import Error
from frit._outside.guards import Guards, Step
from frit._support.once import ProcessLock
from frit._support.report import Failures, Report, summary_of
from frit._support.stats import Stats, combined
from frit._support.trees import objects_in
from frit.paddle import eager
from frit.paddle.calls import Call, Shapes, shapes_to_try
from frit.paddle.compiled import Compiled
from frit.paddle.first_call import FirstCall, Overlaps
from frit.paddle.program import Untraceable
from frit.paddle.region import Setting
from frit.paddle.tracing.lending import Changes
from frit.paddle.tracing.names import is_users
from frit.paddle.tracing.state import State

# Each layer that shares a decorated method has kinds of its own.
KEPT_KINDS = 1024
# For one kind of call. Past this, a call that none of them fits runs in dynamic mode.
MOST_TRACES = 16


class Options(NamedTuple):
    input_spec: Sequence[Any] = ()
    denied: frozenset[str] = frozenset()
    full_graph: bool = False

    def of_method(self) -> Options:
        return self._replace(input_spec=(None, *self.input_spec))


@dataclass(eq=False)
class Entry:
    numbers: list[Any]
    guards: Guards
    compiled: Compiled | None = None
    """None if calls run in dynamic mode."""
    state: list[int] = field(default_factory=list)
    """The places of the outside tensors among the values that the guards find."""
    fixed: list[tuple[int, int, int]] = field(default_factory=list)
    """An argument, an axis and its size."""


@dataclass(eq=False)
class Kind:
    """The calls whose arguments have one structure, and tensors of the same dtypes and ranks."""

    entries: list[Entry] = field(default_factory=list)
    """Calls read it without the lock, so it is replaced and never changed."""
    has_changed_state: bool = False
    shapes: Shapes | None = None
    """Of the last call that was traced."""


class Miss(NamedTuple):
    entries: list[Entry]
    """None of these fits the call."""
    change: str
    """How it differs from the latest."""


class StaticFunction:
    """A function that `to_static` compiles."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function = function
        self.options = options
        self._setting = Setting(Failures(Report(framework="Paddle")))
        self._kinds: dict[Any, Kind] = {}
        self._varying: set[str] = set()
        """The names of the variables in which it has stored tensors."""
        self._lock = ProcessLock()
        self._traces = 0
        self.warns = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # It is part of another trace, frit's or Paddle's.
        if not paddle.in_dynamic_mode():
            return self.dygraph_function(*args, **kwargs)
        call = Call(self.dygraph_function, args, kwargs)
        try:
            kind = self._kinds.get(key := call.key())
        except TypeError as error:
            return self._fall_back(call.dynamic, Untraceable(f"an argument is an {error}"))
        while type(result := self._run(kind.entries if kind else [], call)) is Miss:
            with self._lock.here():
                kind = self._kind_for(key)
                if kind.entries == result.entries:
                    return self._prepare(kind, call, result.change)
        return result

    def _run(self, entries: list[Entry], call: Call) -> Any:
        change = ""
        for entry in entries:
            if entry.numbers != call.numbers:
                change = change or "a number among its arguments"
            elif any(call.tensors[at].shape[axis] != size for at, axis, size in entry.fixed):
                change = change or "a size that it needs while it is traced"
            elif isinstance(found := entry.guards.run(call.statics), Step):
                change = change or found.name
            elif (compiled := entry.compiled) is None:
                return call.dynamic()
            else:
                tensors = call.tensors + [found[at] for at in entry.state]
                if compiled.overlaps(tensors):
                    return call.dynamic()
                try:
                    results = compiled.compute(tensors)
                except _core.PartialUpdate:
                    raise
                except Exception as error:
                    # If the call is at fault, tracing it ends in the error that the user knows.
                    is_unfit = isinstance(error, eager.Unfit)
                    change = change or (str(error) if is_unfit else "what its sizes need")
                else:
                    return compiled.commit(results, tensors, found)
        return Miss(entries, change)

    def _kind_for(self, key: Any) -> Kind:
        alive = [x for x in self._kinds if all(ref() is not None for ref in objects_in(x[0]))]
        kinds = {x: self._kinds[x] for x in alive[-KEPT_KINDS:]}
        kind = kinds.setdefault(key, self._kinds.get(key) or Kind())
        self._kinds = kinds
        return kind

    def _prepare(self, kind: Kind, call: Call, change: str) -> Any:
        declared = call.declared(self.options.input_spec)
        if len(kind.entries) >= MOST_TRACES:
            why = f"it has been traced {MOST_TRACES} times, and {change} has changed again"
            return self._fall_back(call.dynamic, Untraceable(why))
        state = State(self.dygraph_function, call.statics, self._varying)
        if isinstance(found := state.guards.run(call.statics), Step):
            return self._fall_back(call.dynamic, Untraceable(f"{found.name} is new at each read"))
        first = FirstCall(call, state, found, self._setting, self.options.denied)
        flexible = [True] * len(call.tensors) + list(map(state.is_varying, state.tensors))
        sizes = [list(x.shape) for x in first.tensors]
        outcome = first.search(shapes_to_try(sizes, flexible, declared, kind.shapes))

        entry = Entry(call.numbers, state.guards)
        if isinstance(outcome, Overlaps):
            return first.dynamic()
        if isinstance(outcome, Changes):
            if not kind.has_changed_state:
                kind.has_changed_state = True
                return first.dynamic()
            entry.guards = Guards(len(call.statics))
        if isinstance(outcome, Exception):
            result = self._fall_back(first.dynamic, outcome)
        else:
            result, count = outcome.result, len(call.tensors)
            entry.compiled, entry.state = outcome.compiled, [x.at for x in state.tensors]
            outcome.compiled.update_in_place()
            entry.fixed = [
                (at, axis, size)
                for at, shape in enumerate(outcome.shapes[:count])
                for axis, size in enumerate(shape)
                if size >= 0
            ]
            state.require_sizes(outcome.shapes[count:])
            self._varying |= {store.name for store in outcome.compiled.traced.stores}
            self.report.include(outcome.compiled.report)
        if change:
            self.report.note(f"{self._name} was traced again, since {change} changed")
        kind.entries = [entry, *kind.entries] if entry.compiled else [*kind.entries, entry]
        kind.shapes = sizes
        self._traces += 1
        return result

    def _fall_back(self, dynamic: Callable[[], Any], failure: Exception) -> Any:
        """A call that is at fault raises its own error, and is no reason for a warning."""
        why = str(failure)
        if isinstance(failure, eager.Unfit):
            why = f"{why} is not what its trace assumes"
        elif not isinstance(failure, Error):
            why = f"Paddle cannot trace it: {summary_of(failure)}{users_line(failure)}"
        result = dynamic()
        if self.options.full_graph:
            raise Error(f"{self._name} cannot be compiled whole, since {why}") from failure
        line = f"{self._name} runs in dynamic mode, since {why}"
        if line not in self.report.failures:
            self.report.failures.append(line)
        if self.warns:
            self.warns = False
            warnings.warn(f"frit: {line}", stacklevel=users_level())
        return result

    @property
    def _name(self) -> str:
        return str(getattr(self, "__qualname__", "the function"))

    def __set_name__(self, owner: type, name: str) -> None:
        self.options = self.options.of_method()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.dygraph_function)

    def __repr__(self) -> str:
        return f"frit.paddle.to_static({self._name})"

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return StaticFunction(copy.deepcopy(self.dygraph_function, memo), self.options)

    @property
    def report(self) -> Report:
        """What was fused, and what was left to Paddle and why, over all traces so far."""
        return self._setting.failures.report

    def _programs(self) -> list[_core.Program]:
        # Copied, since another thread may be adding to them.
        return [x for each in [*self._setting.programs.values()] for x in [*each.programs.values()]]

    @property
    def stats(self) -> Stats:
        """The counts of traces, compiles and kernels, and the peak of memory."""
        each = [(0,) * 5, *(program.stats() for program in self._programs())]
        return Stats(*combined(each), self._traces)  # type: ignore[call-arg]

    def dump(self, folder: str | os.PathLike[str]) -> None:
        """Writes every stage, group and kernel of each region, in `program0/` and so on."""
        if not (programs := self._programs()):
            raise Error("there is nothing to dump: no call has compiled anything")
        numbered = {f"program{at}/": program for at, program in enumerate(programs)}
        _core.dump(os.fspath(folder) or ".", numbered, False, [], [])


def users_line(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [
        (x.f_code.co_filename, line) for x, line in frames if is_users(x.f_globals.get("__name__"))
    ]
    return " ({}:{})".format(*lines[-1]) if lines else ""


def users_level() -> int:
    """The stack level of the user's call, as seen from the caller of this."""
    frames = traceback.walk_stack(inspect.currentframe())
    return next(
        (at for at, (x, _) in enumerate(frames) if is_users(x.f_globals.get("__name__"))), 1
    )
