"""Which calls ATen's kernels refuse. They are left to ATen, which then raises eager's own error.

Tracing checks shapes, but much else is checked only by the kernel: the dtypes that it has, an
option's range, whether a number fits the dtype. So the kernel is tried on tensors of a few
elements.
"""

import functools
import math
import re
import warnings
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from frit._core import Error
from frit._torch.lowering.table import Role, aten
from frit._torch.region import role_of

# Parameters that hold sizes, which shrink as the tensors do.
SIZES = ("size", "normalized_shape", "N", "C", "HxW", "group", "pad")
# The arguments of these would not fit together once shrunk, or would not give a small result.
UNSHRINKABLE = (
    aten.glu_backward,
    aten.arange,
    aten.convolution,
    aten.max_pool2d_with_indices,
    aten.avg_pool2d,
)
# A number that only the call knows is tried at the ends of these ranges.
INTEGER_RANGE = -(2**31), 2**31 - 1
REAL_RANGE = -3e38, 3e38


class Miniature(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    fill: Any = None


class Number(NamedTuple):
    """With its type, since as keys 1, 1.0 and True are equal."""

    kind: type
    value: Any


@functools.cache
def can_shrink(target: OpOverload) -> bool:
    """Nor can an op that takes positions, as other SymInts or as a list of indices."""
    names = re.findall(r"(?:SymInt\S*|Tensor\?\[\]) (\w+)", str(target._schema))
    has_positions = bool(set(names) - {*SIZES, "ignore_index"})
    return not (has_positions or target.overloadpacket in UNSHRINKABLE)


def shrunk(size: Any) -> Any:
    if isinstance(size, tuple | list):
        return tuple(map(shrunk, size))
    return size if isinstance(size, int) and size in (0, 1) else 2


def stand_in(given: Any, end: int) -> Any:
    """An argument as a key. `end` is 0 for the least that a number may be, and 1 for the most."""
    if isinstance(given, tuple | list):
        return tuple(stand_in(item, end) for item in given)
    value = given.meta.get("val") if isinstance(given, fx.Node) else given
    if isinstance(value, torch.Tensor):
        return Miniature(shrunk(value.shape), value.dtype, value.device)
    if isinstance(value, torch.SymInt):
        symbolic: Any = value.node
        bounds = symbolic.shape_env.bound_sympy(symbolic.expr)
        least, most = INTEGER_RANGE
        value = int(min(max((bounds.lower, bounds.upper)[end], least), most))
    elif isinstance(value, torch.SymFloat):
        value = REAL_RANGE[end]
    elif isinstance(value, torch.SymBool):
        value = bool(end)
    return Number(type(value), value) if isinstance(value, int | float) else value


def small_arguments(node: fx.Node, target: OpOverload, end: int) -> tuple[tuple[str, Any], ...]:
    names = (parameter.name for parameter in target._schema.arguments)
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    small = {name: shrunk(x) if name in SIZES else stand_in(x, end) for name, x in given.items()}
    if isinstance(value := small.get("value"), Miniature) and value.dtype != torch.bool:
        # The kernel reads this tensor as a number.
        limits = (torch.finfo if value.dtype.is_floating_point else torch.iinfo)(value.dtype)
        small["value"] = value._replace(fill=(limits.min, limits.max)[end])
    if "HxW" in small:
        small["HxW"] = math.prod(small["input"].shape[2:])
    return tuple(small.items())


def made(argument: Any, fill: int) -> Any:
    if isinstance(argument, Miniature):
        fill = fill if argument.fill is None else argument.fill
        return torch.full(argument.shape, fill, dtype=argument.dtype, device=argument.device)
    if isinstance(argument, Number):
        return argument.value
    return [made(item, fill) for item in argument] if isinstance(argument, tuple) else argument


@functools.lru_cache(maxsize=4096)
def complaint(target: OpOverload, arguments: tuple[tuple[str, Any], ...]) -> str | None:
    """What the kernel says of both zeros, which are good indices, and ones, good divisors."""
    with _disable_current_modes(), torch._C._DisableAutocast(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for fill in 0, 1:
            try:
                target(**{name: made(argument, fill) for name, argument in arguments})
                return None
            except torch.OutOfMemoryError:
                raise  # It says nothing of the arguments, and must not be remembered.
            except (RuntimeError, ValueError, IndexError, TypeError) as error:
                said = str(error).partition("\n")[0]
    return said


def check_accepted(node: fx.Node) -> None:
    """Raises `frit.Error` if ATen's kernel refuses the node's arguments, or may in some call."""
    target = node.target
    if not isinstance(target, OpOverload) or role_of(node) is Role.VIEW or not can_shrink(target):
        return
    least, most = (small_arguments(node, target, end) for end in (0, 1))
    if (said := complaint(target, least) or complaint(target, most)) is not None:
        raise Error(f"ATen {'refuses' if least == most else 'may refuse'} it: {said}")
