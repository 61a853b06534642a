"""The table of lowerings, and what they share.

A lowering takes `out`, the type that PyTorch has inferred for the result, and then the arguments
of the op's schema. Its result is cast to that dtype and checked against that shape. One that raises
`frit.Error` leaves its node to ATen, with the message as the reason.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import fx
from torch._ops import OpOverload

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import FLOATING
from frit._values import Size, Value
from frit._values.autodiff import gradients, watch
from frit._values.lowering import (
    compute_dtype,
    need,
)

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims
Function = TypeVar("Function", bound=Callable[..., Any])


class Type(NamedTuple):
    dtype: DType
    shape: tuple[Size, ...]


class Role(enum.Enum):
    PLAIN = enum.auto()
    VIEW = enum.auto()
    """Its result shares its first argument's memory."""
    REDUCTION = enum.auto()
    """It reads more than it writes, so it is never repeated and runs as soon as it can."""
    TEMPLATE = enum.auto()
    """It does not read the elements of its first argument, and is given None for it."""


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    role: Role
    check: Callable[[fx.Node], None] | None
    """Raises `frit.Error` for a node that ATen does better, by its layout, device or users."""


LOWERINGS: dict[Any, Lowering] = {}


def overloads_of(op: Any) -> list[OpOverload]:
    return [op] if isinstance(op, OpOverload) else [getattr(op, name) for name in op.overloads()]


def lowers(
    *targets: Any, role: Role = Role.PLAIN, check: Callable[[fx.Node], None] | None = None
) -> Callable[[Function], Function]:
    """Registers a lowering. An op stands for each of its overloads."""

    def register(function: Function) -> Function:
        for target in targets:
            for overload in overloads_of(target):
                if not overload._schema.is_mutable:
                    LOWERINGS[overload] = Lowering(function, role, check)
        return function

    return register


def real(x: Value, out: Type) -> Value:
    """`x` in the dtype that a floating result is computed in."""
    need(out.dtype in FLOATING, "the result is not floating")
    return ops.cast(x, compute_dtype(out.dtype))


def pullback(function: Callable[[Value], Value], x: Value, dy: Value) -> Value:
    """A backward op, from frit's own gradient of the forward one."""
    source = watch(x)
    return gradients([function(source)], [source], [dy])[0]
