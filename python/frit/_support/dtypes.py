"""frit's dtypes, and what other libraries call them."""

import contextlib
from typing import Any

import numpy as np

from frit._core import DType

FLOATING = (DType.f16, DType.bf16, DType.f32, DType.f64)

DTYPE_NAMED = {
    "bool": DType.boolean,
    "uint8": DType.u8,
    "int8": DType.i8,
    "int32": DType.i32,
    "int64": DType.i64,
    "float16": DType.f16,
    "bfloat16": DType.bf16,
    "float32": DType.f32,
    "float64": DType.f64,
}


def is_dtype(value: Any) -> bool:
    """Of frit or of any other library."""
    return isinstance(value, DType | np.dtype) or type(value).__name__ == "dtype"


def dtype_named(spelling: Any) -> DType | None:
    """For a dtype of NumPy, PyTorch, Paddle or JAX, or a class of scalars."""
    if spelling is int or spelling is float:
        spelling = np.dtype(spelling)
    name = getattr(spelling, "__name__", None) or str(spelling)
    return DTYPE_NAMED.get(name.removeprefix("torch.").removeprefix("paddle."))


def equals(dtype: DType, other: Any) -> bool:
    """A traced value has frit's dtype, but code written for its array tests for another."""
    if isinstance(other, DType):
        return dtype is other
    if isinstance(other, str | type) and dtype_named(other) is None:
        with contextlib.suppress(TypeError):
            other = np.dtype(other)
    return dtype is dtype_named(other)


def in_numpy(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.bf16:
        raise AttributeError("NumPy has no bf16")
    return np.dtype(next(name for name, ours in DTYPE_NAMED.items() if ours is dtype))


setattr(DType, "__eq__", equals)  # noqa: B010
setattr(DType, "dtype", property(in_numpy))  # noqa: B010
