"""Compares compiled code with Paddle's dynamic mode."""

import copy

import numpy as np
import paddle

from frit.paddle import to_static

TOLERANCES = {"float32": 2e-5, "float64": 1e-10}


def tensor(array, needs_gradient=True):
    array = np.asarray(array)
    return paddle.to_tensor(array, stop_gradient=not (needs_gradient and array.dtype.kind == "f"))


def normal(*shape, dtype="float32"):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def assert_close(got, want, slack=1):
    assert type(got) is type(want), (got, want)
    if isinstance(want, float):
        # It is the `item` of an f32 tensor, whose sum each library takes in its own order.
        got, want = (paddle.to_tensor(x, "float32") for x in (got, want))
    if not isinstance(want, paddle.Tensor):
        assert got == want
        return
    ours, theirs = ((list(x.shape), x.dtype, x.stop_gradient) for x in (got, want))
    assert ours == theirs, (ours, theirs)
    a, b = got.numpy(), want.numpy()
    if (tolerance := TOLERANCES.get(b.dtype.name)) is None:
        np.testing.assert_array_equal(a, b)
        return
    largest = np.abs(b).max(initial=0.1, where=np.isfinite(b))
    np.testing.assert_allclose(a, b, rtol=0, atol=slack * tolerance * largest)


def step(function, arrays, kwargs):
    """The results, the gradients of the arguments and parameters, and the state afterwards."""
    args = [tensor(x) if isinstance(x, np.ndarray) else x for x in arrays]
    is_layer = isinstance(function, paddle.nn.Layer)
    parameters = function.parameters() if is_layer else []
    for parameter in parameters:
        parameter.clear_gradient(set_to_zero=False)
    paddle.seed(1)
    results = paddle.utils.flatten(function(*args, **kwargs))
    roots = [y for y in results if isinstance(y, paddle.Tensor) and not y.stop_gradient]
    if roots:
        weights = [tensor(normal(*y.shape), False).astype(y.dtype) for y in roots]
        sum((y * w).sum().astype("float64") for y, w in zip(roots, weights, strict=True)).backward()
    sources = [x for x in (*args, *parameters) if isinstance(x, paddle.Tensor)]
    gradients = [None if x.grad is None else x.grad.detach() for x in sources]
    state = [x.detach() for x in function.state_dict().values()] if is_layer else []
    return results + gradients + state


def compiled_part(static):
    return static.forward if isinstance(static, paddle.nn.Layer) else static


def agree(function, *calls, left=(), traces=1, slack=1, kwargs=None, **options):
    """Each call gives dynamic mode's values and gradients. Only the ops in `left` are Paddle's."""
    static = to_static(copy.deepcopy(function), full_graph=True, **options)
    for arrays in calls:
        got, want = (step(f, arrays, kwargs or {}) for f in (static, function))
        for at, pair in enumerate(zip(got, want, strict=True)):
            try:
                assert_close(*pair, slack)
            except AssertionError as error:
                raise AssertionError(f"item {at} of {len(got)}: {error}") from None
    found = compiled_part(static)
    assert found.report.failures == [], found.report.failures
    assert {op for op, _ in found.report.fallbacks} == set(left), found.report.fallbacks
    assert found.stats.traces == traces, found.stats
    return found
