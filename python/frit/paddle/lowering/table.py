"""The table of lowerings.

A lowering takes `out`, which is its node, and then the arguments of Paddle's C++ function. Its
result is cast to the node's dtype. One that raises `frit.Error` leaves its node to Paddle, with the
message as the reason.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from frit._core import DType, Error
from frit._support.dtypes import FLOATING, dtype_named
from frit._values import Value
from frit._values.lowering import need, widen
from frit.paddle.program import Node

Function = TypeVar("Function", bound=Callable[..., Any])


class Role(enum.Enum):
    PLAIN = enum.auto()
    VIEW = enum.auto()
    """It costs Paddle nothing, and gives a tensor as dense as its first argument."""
    REDUCTION = enum.auto()
    """It reads more than it writes, so it is never repeated and runs as soon as it can."""


class Lowering(NamedTuple):
    function: Callable[..., Any]
    role: Role


LOWERINGS: dict[str, Lowering] = {}


def lowers(*ops: str, role: Role = Role.PLAIN) -> Callable[[Function], Function]:
    """An op that works in place, such as `set_value_`, has the lowering of its plain name."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(function, role)))
        return function

    return register


def lowering_of(node: Node) -> Lowering | None:
    return LOWERINGS.get(node.op.removesuffix("_"))


def frits(dtype: Any) -> DType:
    if (found := dtype_named(dtype)) is None:
        raise Error(f"frit has no {str(dtype).removeprefix('paddle.')}")
    return found


def dtype_of(node: Node) -> DType:
    assert node.type is not None
    return frits(node.type.dtype)


def real(x: Value) -> Value:
    """`x` in the dtype that it is computed in."""
    need(x.dtype in FLOATING, "its tensor is not floating")
    return widen(x)
