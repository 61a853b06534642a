"""Runs one op on arrays, outside any trace.

Its sizes and its numbers are fixed while it compiles, so that it means what it does in PyTorch even
where a result's rank, or the count of results, depends on them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from frit._core import Error, Inputs, flatten, unflatten
from frit._support.trees import Static
from frit._traced.compiled import Compiled
from frit._values import as_value, new_input
from frit._values.trace import Trace, Traced, active

KEPT_PROGRAMS = 256


class Array(NamedTuple):
    """An argument, by its place among the arrays."""

    at: int


class Request:
    """A call. One program serves all that have its key."""

    def __init__(
        self, op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], room: float
    ) -> None:
        """A NumPy scalar is an array only among the first `room` of those, and else a number."""
        self.op, self.arrays, self.room = op, list[Any](), room
        self.args, self.keywords = self.frozen(args), tuple(kwargs)
        self.values = self.frozen(tuple(kwargs.values()))
        self.inputs = Inputs(self.arrays)
        types = tuple((dtype, *shape) for dtype, shape in self.inputs.types())
        where = self.inputs.signature, self.inputs.library
        self.key = op, Static((self.args, self.values)), self.keywords, types, where

    def frozen(self, argument: Any) -> Any:
        if isinstance(argument, Traced):
            active(f"frit.{self.op.__name__} of a traced value")
        if isinstance(argument, tuple | list | range):
            return tuple(map(self.frozen, argument))
        if not (hasattr(type(argument), "__dlpack__") or isinstance(argument, np.generic)):
            return argument
        # A reduction in NumPy gives such a scalar. After an array, it is more likely to be an axis.
        if isinstance(argument, np.integer) and self.arrays:
            return argument.item()
        if isinstance(argument, np.generic) and len(self.arrays) >= self.room:
            return argument.item()
        self.arrays.append(argument)
        return Array(len(self.arrays) - 1)

    def compile(self) -> tuple[Compiled, tuple[Any, ...]]:
        names = [f"x{at}" for at in range(len(self.arrays))]
        with Trace() as trace:
            values = [
                new_input(x, *type_) for x, type_ in zip(names, self.inputs.types(), strict=True)
            ]

            def thawed(argument: Any) -> Any:
                if isinstance(argument, Array):
                    return values[argument.at]
                return tuple(map(thawed, argument)) if isinstance(argument, tuple) else argument

            keywords = dict(zip(self.keywords, thawed(self.values), strict=True))
            results, structure = flatten(self.op(*thawed(self.args), **keywords))
            outputs = [as_value(result) for result in results]
            for at, output in enumerate(outputs):
                trace.graph.output(f"out{at}", output._handle)
        dtypes = [output.dtype for output in outputs]
        return Compiled(trace.graph, names, dtypes, trace.stacks, self.inputs, ()), structure


@functools.lru_cache(KEPT_PROGRAMS)
def slot_for(key: Any) -> list[tuple[Compiled, tuple[Any, ...]]]:
    return []


def run_op(
    op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], room: float = math.inf
) -> Any:
    request = Request(op, args, kwargs, room)
    if not (slot := slot_for(request.key)):
        try:
            slot.append(request.compile())
        except Error as error:
            # Only the op knows which arguments are sizes and options, and those come last.
            scalars = [at for at, x in enumerate(request.arrays) if isinstance(x, np.generic)]
            if not scalars or "got the tensor" not in str(error):
                raise
        if not slot:
            return run_op(op, args, kwargs, scalars[-1])
    compiled, structure = slot[0]
    return unflatten(structure, compiled.run(request.arrays, request.inputs))
