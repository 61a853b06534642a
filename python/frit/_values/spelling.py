"""What each public op adds to the registry's: PyTorch's keywords, and running outside a trace."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from frit._values import Value
from frit._values.trace import tracing

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

SYNONYMS = {
    "axis": ("dim", "dims"),
    "axes": ("dims",),
    "keepdims": ("keepdim",),
    "axis0": ("dim0",),
    "axis1": ("dim1",),
    "axis2": ("dim2",),
    "start_axis": ("start_dim",),
    "end_axis": ("end_dim",),
    "x": ("input",),
}


class Ordered(NamedTuple):
    """Elements that an op has picked by their order, and their positions."""

    values: Value
    indices: Value


def correction_for(correction: Any, unbiased: bool | None) -> Any:
    if unbiased is None:
        return correction
    if type(correction) is not int or correction != 1:
        raise TypeError("give either correction or unbiased")
    return 1 if unbiased else 0


class Outside:
    """How an op runs when nothing is being traced. The layer that compiles supplies it."""

    run: Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def public(op: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    ours = {
        other: own for own in inspect.signature(op).parameters for other in SYNONYMS.get(own, ())
    }

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        for other in ours.keys() & kwargs.keys():
            if ours[other] in kwargs:
                raise TypeError(f"{op.__name__}() got both {ours[other]} and {other}")
            kwargs[ours[other]] = kwargs.pop(other)
        return op(*args, **kwargs) if tracing.current else Outside.run(op, args, kwargs)

    return call
