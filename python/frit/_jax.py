"""Handing results to JAX, whose `from_dlpack` costs many times more than a call of frit.

A jitted identity is far cheaper, but it copies, and it compiles for each shape. So it serves only
a tiny result, of a shape that has come often enough to have paid for that compile.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

LARGEST_COPIED_BYTES = 4096
CALLS_BEFORE_COMPILING = 100


@functools.cache
def identity() -> Any:
    host = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    return jax.jit(lambda x: x, in_shardings=host, out_shardings=host)


@functools.lru_cache(maxsize=256)
def calls_with(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[int]:
    return itertools.count()


def to_jax(result: Any) -> Any:
    try:
        view = np.from_dlpack(result)
    except (BufferError, RuntimeError):  # It is bf16, or on a GPU.
        return jax.numpy.from_dlpack(result)
    if (
        view.nbytes <= LARGEST_COPIED_BYTES
        and next(calls_with(view.shape, view.dtype)) >= CALLS_BEFORE_COMPILING
        # Under `jax.disable_jit` the identity returns the view.
        and (array := identity()(view)) is not view
    ):
        return array
    return jax.numpy.from_dlpack(result)
