"""frit.jit on JAX's arrays, against JAX."""

import jax
import jax.numpy as jnp
import pytest

import frit


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int32", "float16", "bfloat16", "float32"]
)
def test_results_are_arrays_of_jax(dtype):
    f = frit.jit(lambda x, scalar, empty: (x.T, scalar, empty, x.argmax(0)))
    x = (jnp.arange(6) % 4).reshape(2, 3).astype(dtype)
    expected = x.T, x[1, 0], x[:0], x.argmax(0)
    for ours, theirs in zip(f(x, *expected[1:3]), expected, strict=True):
        assert isinstance(ours, jax.Array) and ours.device == theirs.device
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tolist() == theirs.tolist()
    with jax.disable_jit():
        assert isinstance(f(x, *expected[1:3])[0], jax.Array)


def test_an_outside_array_that_is_replaced():
    weights = {"w": jnp.ones(2)}
    f = frit.jit(lambda x: x * weights["w"] + weights["w"].sum())
    for _ in range(2):
        weights["w"] += 1
        assert f(jnp.ones(2)).tolist() == (3 * weights["w"]).tolist()


def test_a_dtype_that_frit_lacks():
    for dtype in ("uint32", "int16", "complex64"):
        with pytest.raises(frit.Error, match=dtype):
            frit.jit(frit.neg)(jnp.zeros(2, dtype))
