"""cond, while_loop and TensorArray, against the same programs in plain Python."""

import os
import signal
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

import frit


def test_branches_may_differ_in_size_and_have_gradients():
    def f(x):
        out = frit.cond(x.sum() > 0, lambda v: {"y": v[1:] ** 2}, lambda v: {"y": 3 * v}, x)
        return out["y"].sum()

    step = frit.value_and_grad(f)
    assert_allclose(np.hstack(step(np.array([1.0, 2, 3]))), [13, 0, 4, 6])
    assert_allclose(np.hstack(step(np.array([-1.0, -2]))), [-9, 3, 3])
    assert step.stats.graph_compiles == 1


def test_the_order_of_keys_does_not_matter():
    @frit.jit
    def f(x):
        body = lambda s: {"y": s["y"] * 3, "i": s["i"] + 1}  # noqa: E731
        y = frit.while_loop(lambda s: s["i"] < 2, body, {"i": 0, "y": x})["y"]
        chosen = frit.cond(x > 0, lambda: [{"a": x, "b": y}], lambda: [{"b": -y, "a": -x}])
        pullback = frit.vjp(lambda x: {"a": x, "b": 5 * x}, x)[1]
        return chosen[0]["a"], chosen[0]["b"], pullback({"b": y, "a": x})[0]

    assert_array_equal([f(1.0), f(-2.0)], [(1, 9, 46), (2, 18, -92)])


def test_a_number_takes_the_dtype_of_the_tensor_in_its_place():
    @frit.jit
    def f(x):
        body = lambda s: (s[0] + 1, s[1] + x[s[0]])  # noqa: E731
        _, total = frit.while_loop(lambda s: s[0] < x.shape[0], body, (0, 0.0))
        return total, frit.cond(x.shape[0] > 3, lambda: 1, lambda: x.max())

    for x, choice in [(np.arange(5, dtype=np.float32), 1), (np.array([7, 2], np.float32), 7)]:
        assert_array_equal(f(x), (x.sum(), np.float32(choice)), strict=True)


def test_a_loop_may_change_a_size_and_read_an_outside_array():
    step = np.array([2.0])
    grow = lambda v: frit.concat([v, v[-1:] * step])  # noqa: E731
    f = frit.jit(lambda x, limit: frit.while_loop(lambda v: v[-1] < limit, grow, x))
    assert_array_equal(f(np.array([1.0]), 20.0), [1, 2, 4, 8, 16, 32])
    assert_array_equal(f(np.array([5.0, 9]), 3.0), [5, 9])


def test_a_recurrence_takes_part_in_autograd():
    @frit.jit
    def ours(xs, w):
        inputs = frit.TensorArray.unstack(xs)

        def body(state):
            t, h, outputs = state
            h = frit.tanh(inputs.read(t) + h @ w)
            outputs.append(h)
            return t + 1, h, outputs

        start = 0, frit.full(xs.shape[1:], 0.0), frit.TensorArray(xs.dtype, xs.shape[1:])
        return frit.while_loop(lambda state: state[0] < inputs.length(), body, start)[2].stack()

    def theirs(xs, w):
        outputs = [torch.zeros_like(xs[0])]
        for x in xs:
            outputs.append(torch.tanh(x + outputs[-1] @ w))
        return torch.stack(outputs[1:])

    torch.manual_seed(0)
    for shape in [(4, 2, 3), (1, 5, 2)]:
        args = (
            torch.randn(shape, requires_grad=True),
            torch.randn(shape[2], shape[2]).requires_grad_(),
        )
        y, expected, dy = ours(*args), theirs(*args), torch.randn(shape)
        assert_close(y, expected)
        assert_close(torch.autograd.grad(y, args, dy), torch.autograd.grad(expected, args, dy))


def test_arrays_of_unequal_pieces():
    @frit.jit
    def f(x, sizes):
        pieces = frit.TensorArray.split(x, sizes)
        pieces.write(0, -pieces.read(2))
        return pieces.concat(), pieces.sizes(), frit.TensorArray.of([x[:1], x]).sizes()

    joined, sizes, others = f(np.arange(5.0), np.array([1, 1, 3]))
    assert joined.tolist() == [-2, -3, -4, 1, 2, 3, 4]
    assert (sizes.tolist(), others.tolist()) == ([3, 1, 3], [1, 5])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: frit.cond(x[0] > 0, lambda: (x, x), lambda: x), "the first branch gives"),
        (lambda x: frit.cond(x > 0, lambda: x, lambda: x), "must be one bool"),
        (lambda x: frit.while_loop(lambda v: v.sum() > 0, frit.sum, x), "rank must be the same"),
        (lambda x: frit.TensorArray.unstack(x), "stack or concat"),
    ],
)
def test_errors(function, message):
    with pytest.raises(frit.Error, match=message):
        frit.jit(function)(np.ones(3))


def count_down(x):
    return frit.while_loop(lambda v: v != 0, lambda v: v - 1, x)


def test_the_limit_of_an_inner_function_holds_for_its_own_loops():
    inner = frit.jit(count_down, max_iterations=10)
    for limit, most in (None, 10), (100, 10), (5, 5):
        outer = frit.jit(lambda a, b: inner(a) + count_down(b), max_iterations=limit)
        assert outer(most, limit or 50) == 0
        with pytest.raises(frit.Error, match=f"limit of {most} iterations"):
            outer(most + 1, 0)


def test_an_iteration_limit():
    f = frit.jit(count_down, max_iterations=10)
    assert f(10) == 0
    with pytest.raises(frit.Error, match="10"):
        f(11)


def test_ctrl_c_stops_an_endless_loop():
    # The limit ends the test if the signal does not. The timer can run only if the GIL is free.
    f = frit.jit(count_down, max_iterations=10**8)
    f(1)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            f(-1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert f(3) == 0


def test_a_handler_that_only_notes_ctrl_c_lets_a_loop_finish():
    f = frit.jit(count_down)
    f(1)
    noted = []
    before = signal.signal(signal.SIGINT, lambda *_: noted.append(True))
    try:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        while not noted:
            assert f(100_000) == 0
    finally:
        signal.signal(signal.SIGINT, before)
