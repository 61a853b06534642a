"""Gradients where a loop or a branch leaves a value unused, against PyTorch's autograd.

Each program takes the root of 0 somewhere, so a gradient of zeros that reached it would be NaN.
"""

import random

import pytest
import torch
from torch.testing import assert_close

import frit


class Eager:
    @staticmethod
    def cond(pred, first, second):
        return first() if pred else second()

    @staticmethod
    def while_loop(test, body, state):
        while test(state):
            state = body(state)
        return state

    class TensorArray:
        def __init__(self, *_):
            self.elements = {}

        def write(self, at, x):
            self.elements[at] = x

        def append(self, x):
            self.write(len(self.elements), x)

        def read(self, at):
            return self.elements[at]

        def stack(self):
            return torch.stack([self.elements[at] for at in range(len(self.elements))])


def repeat(m, n, body, state):
    return m.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, body(s[0], s[1])), (0, state))[1]


def overwritten(m, x, n):
    return repeat(m, n, lambda t, s: (x * t).sqrt(), x)


def start_overwritten(m, x, n):
    return repeat(m, n + 1, lambda t, s: x * x, (x - x).sqrt())


def read_by_no_iteration(m, x, n):
    root = (x * n).sqrt()
    return repeat(m, n, lambda t, s: s * root, x)


def last_state_unused(m, x, n):
    step = lambda t, s: ((x * (n - 1 - t)).sqrt(), s[1] + s[0] * s[0])  # noqa: E731
    return repeat(m, n, step, (x, x))[1]


def untaken(m, x, n):
    root = (x * n).sqrt()
    return m.cond(n > 0, lambda: root * x, lambda: x * x)


def untaken_in_a_loop(m, x, n):
    def step(t, s):
        root = (x * t).sqrt()
        return m.cond(t > 0, lambda: s * root, lambda: s * x)

    return repeat(m, n, step, x)


def unused_product(m, x, n):
    w = x[:, None] * x
    return repeat(m, n + 2, lambda t, s: (x / t)[None] @ w, x[None])


def unused_index(m, x, n):
    return repeat(m, n + 2, lambda t, s: (x[t % 3] * t).sqrt() * x, x)


def elements(m, x, n, where):
    def step(t, array):
        array.write(where(t), (x * t).sqrt())
        return array

    return repeat(m, n + 2, step, m.TensorArray(x.dtype, x.shape))


def element_never_read(m, x, n):
    return elements(m, x, n, lambda t: t).read(n + 1)


def element_overwritten(m, x, n):
    return elements(m, x, n, lambda t: t * 0).stack()


def loop_before_an_untaken_branch(m, x, n):
    root = repeat(m, 2, lambda t, s: (s * n).sqrt(), x)
    return m.cond(n > 0, lambda: root, lambda: x * x)


def inner_loop_without_iterations(m, x, n):
    def step(t, s):
        root = (s * t).sqrt()
        return repeat(m, t, lambda u, r: r + root, s * x)

    return repeat(m, n, step, x)


def expect_like_eager(program, order):
    def ours(x, n):
        loss = lambda x: (program(frit, x, n) ** 2).sum()  # noqa: E731
        slope = frit.grad(loss)
        return slope(x) if order == 1 else frit.grad(lambda x: (slope(x) ** 2).sum())(x)

    jitted = frit.jit(ours)
    for n in 0, 2, 3:
        x = torch.tensor([1.5, 0.5, 2.0], dtype=torch.float64, requires_grad=True)
        wanted = program(Eager, x, n)
        for _ in range(order):
            (wanted,) = torch.autograd.grad((wanted**2).sum(), x, create_graph=True)
        assert_close(jitted(x.detach(), n), wanted.detach(), equal_nan=True)
        yield wanted


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "program",
    [
        *(overwritten, start_overwritten, read_by_no_iteration, last_state_unused, untaken),
        *(untaken_in_a_loop, unused_product, unused_index, element_never_read, element_overwritten),
        *(loop_before_an_untaken_branch, inner_loop_without_iterations),
    ],
)
def test_an_unused_value_adds_nothing(program, order):
    assert all(wanted.isfinite().all() for wanted in expect_like_eager(program, order))


def random_block(dice, depth):
    """A function from three values to three, of arithmetic, loops and branches."""
    kind = dice.choice(["map", "map", "loop", "branch", "both"] if depth else ["map"])
    if kind == "map":
        picks = [(dice.randrange(5), dice.randrange(3), dice.randrange(3)) for _ in range(3)]

        def one(how, a, b, t):
            root = (a * a * t).sqrt()
            return [a, a * b / 2, (a + b).sin(), root, root + b][how]

        return lambda m, s, t: tuple(one(how, s[a], s[b], t) for how, a, b in picks)
    first, second = random_block(dice, depth - 1), random_block(dice, depth - 1)
    if kind == "loop":
        return lambda m, s, t: second(m, repeat(m, t, lambda u, r: first(m, r, u), s), t)
    if kind == "branch":
        return lambda m, s, t: m.cond(t > 0, lambda: first(m, s, t), lambda: second(m, s, t + 1))
    return lambda m, s, t: second(m, first(m, s, t), t)


def random_program(seed):
    dice = random.Random(seed)
    blocks = [random_block(dice, 2) for _ in range(2)]

    def program(m, x, n):
        state = repeat(m, n, lambda t, s: blocks[0](m, s, t), (x, x * 2, x.cos()))
        return blocks[1](m, state, n)[0] + x

    return program


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    assert len(list(expect_like_eager(random_program(seed), 1))) == 3
