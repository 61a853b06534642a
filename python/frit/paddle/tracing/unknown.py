"""What Paddle's own code sees for a size that may change.

It expects -1. But some of it goes on to compute with that, or finds two such sizes equal, and so
builds a wrong program. An `Unknown` is a -1 that refuses arithmetic, and has each call check that
the real sizes compare as it did.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import paddle
from paddle.jit.dy2static.convert_operators import convert_assert

from frit.paddle.tracing.trees import Value

# These build the same program whatever the sizes are, or one that gives the same results.
SOUND_MODULES = ("static", "jit", "pir", "base", "utils", "nn.functional.conv")
SOUND_FUNCTIONS = {"layer_norm", "reshape", "get_attr_shape"}
# Their comparisons have no bearing on the program.
SOUND_COMPARISONS = {"where", "chunk", "_interpolate_wrapper", *SOUND_FUNCTIONS}


def is_used_by(functions: set[str]) -> bool:
    """Whether one of these, or a sound module, has called a method of `Unknown`."""
    frame = sys._getframe(2)
    while frame.f_code.co_name.startswith("<") and frame.f_back is not None:
        frame = frame.f_back
    module = str(frame.f_globals.get("__name__")).removeprefix("paddle.")
    return module.startswith(SOUND_MODULES) or frame.f_code.co_name in functions


def comparing(compare: Callable[[Any, Any], Any]) -> Callable[[Unknown, Any], Any]:
    def method(self: Unknown, other: Any) -> Any:
        answer = compare(-1, -1 if isinstance(other, Unknown) else other)
        # A comparison with 0 or -1 asks whether the size is known.
        is_with_size = isinstance(other, Unknown) or (type(other) is int and other > 0)
        if is_with_size and not is_used_by(SOUND_COMPARISONS):
            truth = compare(self.traced(), other.traced() if isinstance(other, Unknown) else other)
            convert_assert(truth if answer else paddle.logical_not(truth))
        return answer

    return method


def computing(name: str) -> Callable[..., Any]:
    def method(self: Unknown, *other: Any) -> Any:
        if not is_used_by(SOUND_FUNCTIONS):
            raise ValueError("Paddle computes with a size that may change")
        return getattr(int, name)(self, *other)

    return method


class Unknown(int):
    tensor: Value
    axis: int

    def __new__(cls, tensor: Value = None, axis: int = 0) -> Unknown:
        self = super().__new__(cls, -1)
        self.tensor, self.axis = tensor, axis
        return self

    def traced(self) -> Value:
        return paddle.shape(self.tensor)[self.axis]

    def __hash__(self) -> int:
        return hash(-1)

    def __deepcopy__(self, memo: object) -> Unknown:
        return self


def with_real_sizes(op: Callable[..., Value], x: Value, shape: Any, *rest: Any) -> Value:
    """For `reshape` and `expand`, which would give the -1 another meaning."""
    if isinstance(shape, list | tuple) and any(isinstance(size, Unknown) for size in shape):
        sizes = [size.traced() if isinstance(size, Unknown) else size for size in shape]
        shape = paddle.utils.get_int_tensor_list(sizes)
    return op(x, shape, *rest)


for name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Unknown, f"__{name}__", comparing(getattr(operator, name)))
for name in "add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow":
    setattr(Unknown, f"__{name}__", computing(f"__{name}__"))
    setattr(Unknown, f"__r{name}__", computing(f"__r{name}__"))
for name in "__neg__", "__float__":
    setattr(Unknown, name, computing(name))
