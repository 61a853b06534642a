"""Signal handlers run during long calls and compiles, and what they raise ends the call."""

import contextlib
import functools
import os
import signal

import numpy as np
import pytest
import torch

import frit


def calls_frit(frame):
    file = frame.f_code.co_filename
    return file.startswith(("<eval_with_key>", os.path.dirname(frit.__file__)))


@contextlib.contextmanager
def ticking(handler):
    """Calls `handler` at the third tick within one call into the extension."""
    places = []

    def tick(_, frame):
        places.append((frame, frame.f_lasti))
        if calls_frit(frame) and places[-3:] == places[-1:] * 3:
            handler()

    before = signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def ctrl_c():
    signal.setitimer(signal.ITIMER_REAL, 0)
    raise KeyboardInterrupt


def first_interrupted(prepare):
    """Doubles a size until the call that `prepare(size)` gives is long enough to interrupt."""
    for size in (2**power for power in range(7, 13)):
        call = prepare(size)
        try:
            with ticking(ctrl_c):
                call()
        except KeyboardInterrupt:
            return call
    pytest.fail("no call was interrupted")


def shuffles(times):
    """Slow to plan, though its kernels are all alike. On a square matrix it only transposes."""

    def function(x, y):
        x = x + y
        for _ in range(times):
            x = x.T.reshape(x.shape)
        return x

    return frit.jit(function)


X = np.arange(9, dtype=np.float32).reshape(3, 3)


def test_ctrl_c_ends_a_compile():
    call = first_interrupted(lambda size: functools.partial(shuffles(size), X, X))
    assert (call() == 2 * X).all()


def test_ctrl_c_ends_a_specialization():
    made = []

    def prepare(size):
        f = shuffles(size)
        f(X, X)
        made.append(f)
        return lambda: f(X, X[:1])

    call = first_interrupted(prepare)
    assert (call() == X + X[:1]).all()
    assert made[-1].stats.specializations == 1


def test_ctrl_c_ends_the_kernel_compiles_of_a_pytorch_graph():
    def softmaxes(x, count):
        for i in range(count):
            x = torch.softmax(x * (1 + i / 1024) + i, i % 2)
        return x

    x = torch.rand(5, 6)
    f = torch.compile(softmaxes, backend="frit", dynamic=False)
    call = first_interrupted(lambda size: functools.partial(f, x, size // 8))
    torch.testing.assert_close(call(), softmaxes(*call.args))


def test_a_handler_that_raises_nothing_may_call_frit_and_restarts_nothing():
    # The loop watches an array that the handler clears, and counts its iterations.
    @frit.jit
    def wait(flag):
        return frit.while_loop(lambda n: flag[n % 2] > 0, lambda n: n + 1, 0)

    flag, inner = np.ones(2, np.int32), []
    wait(0 * flag)

    def handler():
        flag[:] = 0
        inner.append(wait(flag))

    with ticking(handler):
        assert wait(flag) > 0
    assert inner[0] == 0
