"""Traces one call of a function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from frit._core import Error, Inputs, flatten, flatten_arguments, unflatten
from frit._outside.guards import Guards
from frit._outside.kinds import is_plain
from frit._outside.objects import holds_traced
from frit._outside.watcher import Watcher
from frit._support.trees import Static, fields_of, items_of, unwrapped, weakly
from frit._traced.compiled import Compiled
from frit._traced.parameters import (
    by_name,
    describe_leaves,
    describe_statics,
    input_shape,
    leaf_paths,
    leaves_among,
    parameter_names,
)
from frit._values import as_value, new_input
from frit._values.trace import Source, Trace


@dataclass(frozen=True)
class Options:
    shapes: Sequence[Any] = ()
    static: frozenset[int | str] = frozenset()
    """The places and the names of the static arguments."""
    max_iterations: int | None = None
    donated: frozenset[int | str] = frozenset()


@dataclass(eq=False, slots=True)
class TracedCall:
    compiled: Compiled
    structure: tuple[Any, ...]
    """Of the result."""
    guards: Guards
    sources: list[Source]
    returns_argument: bool
    """Whether `structure` holds a static argument that is no plain value."""
    parameters: list[str]
    """Those that hold its inputs."""
    paths: list[str]
    """What the caller calls each of those inputs."""
    held: list[Callable[[], Any] | Static | None]
    """Its static arguments: a plain one in a `Static`, and an object weakly, if at all."""
    used: int = 0

    def statics(self) -> list[Any] | None:
        """Its static arguments, if all of them are still there."""
        found = []
        for held in self.held:
            if isinstance(held, Static):
                found.append(held.value)
            elif held is None or (value := held()) is None:
                return None
            else:
                found.append(value)
        return found

    def captured(self, values: list[Any]) -> list[Any]:
        """For a call in which the guards found these values."""
        return [x.array if x.at is None else values[x.at] for x in self.sources]


def dataclasses_in(tree: Any, whole: Sequence[Any] = ()) -> Iterator[Any]:
    if (items := items_of(tree)) is not None and not any(tree is unwrapped(x) for x in whole):
        if not isinstance(tree, tuple | list | dict):
            yield tree
        for item in items.values():
            yield from dataclasses_in(item, whole)


def refuse_lost_fields(copies: list[tuple[Any, dict[str, Any]]], result: Any) -> None:
    """The function has a copy of each dataclass, so the caller would not see an assignment."""
    for copy, before in copies:
        changed = [name for name, x in before.items() if getattr(copy, name, x) is not unwrapped(x)]
        if changed and not any(x is copy for x in dataclasses_in(result)):
            raise Error(
                f"the function assigns to the field {changed[0]} of its {type(copy).__name__}, "
                "which is a copy: return it"
            )


def trace_call(
    function: Callable[..., Any],
    options: Options,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    inputs: Inputs,
) -> tuple[TracedCall, list[Any]]:
    """Also gives the arrays that this call captures."""
    leaves, structure, statics = flatten_arguments((args, kwargs))
    parameters = parameter_names(function)
    described = describe_leaves(parameters, options.shapes, args, kwargs)
    holders = [name for name, x in by_name(parameters, args, kwargs) if flatten_arguments(x)[0]]
    paths = leaf_paths(parameters, args, kwargs)
    donated = leaves_among(options.donated, args, kwargs)
    watcher = Watcher(function, statics, describe_statics(parameters, args, kwargs))
    with Trace() as trace:
        trace.source_of, trace.max_iterations = watcher.source, options.max_iterations
        trace.require_empty = watcher.require_empty
        values = [
            new_input(name, dtype, input_shape(name, declared, shape), weak=type(x) in (int, float))
            for x, (name, declared), (dtype, shape) in zip(
                leaves, described, inputs.types(), strict=True
            )
        ]
        args, kwargs = unflatten(structure, values, statics)
        args, kwargs = list(map(unwrapped, args)), {k: unwrapped(x) for k, x in kwargs.items()}
        copies = [(x, fields_of(x)) for x in dataclasses_in((args, kwargs), statics)]
        result = watcher.run(lambda: function(*args, **kwargs))
        refuse_lost_fields(copies, result)
        results, structure = flatten(result, settings_from=0)
        if lost := [x for x in structure if holds_traced(x) and not watcher.found_outside(x)]:
            raise Error(
                f"the result holds traced values in a {type(lost[0]).__name__}, which is not taken "
                "apart: return them in a tuple, list, dict or dataclass"
            )
        if not results:
            raise Error(f"a jitted function must return an array, but gave {result!r}")
        outputs = [as_value(item) for item in results]
        for at, output in enumerate(outputs):
            trace.graph.output(f"out{at}", output._handle)
    del result, results
    watcher.finish(statics, structure)

    captured = [source.array for source in trace.captured]
    names = [name for name, _ in described] + [f"_captured{at}" for at in range(len(captured))]
    dtypes = [output.dtype for output in outputs]
    compiled = Compiled(
        trace.graph, names, dtypes, trace.stacks, Inputs(leaves + captured), donated
    )
    sources = [x if x.at is None else Source(None, x.at) for x in trace.captured]
    objects = {id(unwrapped(x)) for x in statics if not is_plain(unwrapped(x))}
    returns_argument = not objects.isdisjoint(map(id, structure))
    held = [Static(x) if is_plain(unwrapped(x)) else weakly(x) for x in statics]
    return TracedCall(
        compiled, structure, watcher.guards, sources, returns_argument, holders, paths, held
    ), captured
