"""frit.jit on JAX's arrays, against JAX."""

import jax
import jax.numpy as jnp
import pytest

import frit
from frit._jax import CALLS_BEFORE_COMPILING


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int32", "float16", "bfloat16", "float32"]
)
def test_results_are_the_same_however_often_a_shape_comes(dtype):
    f = frit.jit(lambda x, scalar, empty: (x.T, scalar, empty, x.argmax(0)))
    x = (jnp.arange(6) % 4).reshape(2, 3).astype(dtype)
    expected = x.T, x[1, 0], x[:0], x.argmax(0)
    for _ in range(CALLS_BEFORE_COMPILING + 2):
        for ours, theirs in zip(f(x, *expected[1:3]), expected, strict=True):
            assert isinstance(ours, jax.Array) and ours.device == theirs.device
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert ours.tolist() == theirs.tolist()
    with jax.disable_jit():
        assert isinstance(f(x, *expected[1:3])[0], jax.Array)


def test_a_dtype_that_frit_lacks():
    for dtype in ("uint32", "int16", "complex64"):
        with pytest.raises(frit.Error, match=dtype):
            frit.jit(frit.neg)(jnp.zeros(2, dtype))
