"""frit.jit on arrays of any layout, with donation, and in loops that change part of their state."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import frit

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("order", itertools.permutations(range(3)))
def test_results_lie_as_pytorchs_do(order):
    x = torch.randn(4, 5, 6).permute(order).requires_grad_()
    bias = torch.randn(x.shape[-1])

    def function(x, bias):
        return (x * x + bias).tanh()

    got, want = frit.jit(function)(x, bias), function(x, bias)
    torch.testing.assert_close(got, want, check_stride=True)
    for root in torch.sum, torch.linalg.norm:
        gradients = (torch.autograd.grad(root(y), x, retain_graph=True) for y in (got, want))
        torch.testing.assert_close(*gradients)


def test_a_new_size_of_a_known_layout_compiles_nothing():
    f = frit.jit(lambda x: x - x.mean(0))
    counts = set()
    for shape in (200, 300), (210, 333):
        x = normal(*shape).T
        assert_allclose(y := f(x), x - x.mean(0), atol=1e-6)
        assert y.flags.f_contiguous
        counts.add((f.stats.specializations, f.stats.kernel_compiles))
    assert len(counts) == 1


def momentum(state, gradients, rate):
    speeds = {key: 0.9 * x + gradients[key] for key, x in state["speeds"].items()}
    weights = {key: x - rate * speeds[key] for key, x in state["weights"].items()}
    return {"weights": weights, "speeds": speeds}


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
@pytest.mark.parametrize("how", [{"donate_argnums": 0}, {"donate_argnames": "state"}])
def test_an_optimizer_updates_what_is_donated(convert, how):
    def arrays():
        return {"w": normal(300, 70), "b": normal(70)}

    want, gradients = {"weights": arrays(), "speeds": arrays()}, arrays()
    state = {part: {key: convert(x) for key, x in each.items()} for part, each in want.items()}
    given = {key: convert(x) for key, x in gradients.items()}
    step, first = frit.jit(momentum, **how), state["weights"]["w"]
    for _ in range(3):
        state, want = step(state, given, 0.1), momentum(want, gradients, 0.1)
    for part, key in itertools.product(want, gradients):
        assert_allclose(state[part][key], want[part][key], atol=1e-6)
    assert_array_equal(given["w"], gradients["w"])
    assert state["weights"]["w"] is first and step.stats.peak_bytes < 100


def test_a_cache_write_costs_its_row():
    write = frit.jit(lambda cache, at, row: cache.index_put([at], row), donate_argnums=0)
    cache = np.zeros((1000, 64), np.float32)
    for at in 3, -1:
        cache = write(cache, at, np.ones(64, np.float32))
    with pytest.raises(frit.Error, match="index 1000 is out of range"):
        write(cache, np.array([5, 1000]), np.ones(64, np.float32))
    assert_array_equal(np.flatnonzero(cache.any(1)), [3, 999])
    assert write.stats.peak_bytes < 1000


def test_what_cannot_be_written_is_left_as_it_is():
    f = frit.jit(lambda x, y: x * 2 + y[::-1], donate_argnums=(0, 1))
    x = normal(100)
    frozen, misaligned = x.copy(), np.frombuffer(bytearray(401), np.float32, offset=1)
    frozen.flags.writeable, misaligned[:] = False, x
    before = x.copy()
    for a, b in (frozen, frozen), (misaligned, frozen), (x, x), (x[:-1], x[1:]):
        assert_allclose(f(a, b), a * 2 + b[::-1], atol=1e-6)
    for each in x, frozen, misaligned:
        assert_array_equal(each, before)


def test_autograd_knows_of_a_donation():
    double = frit.jit(lambda x: x * 2, donate_argnums=0)
    x = torch.ones(5, requires_grad=True)
    double(x).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1] * 5, [2] * 5)
    loss = (x * x).sum()
    with torch.no_grad():
        assert not double(x).requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_donating_a_parameter_that_is_not_there_is_an_error():
    with pytest.raises(frit.Error, match=r"donate_argnums has 1, but the parameters are \['x'\]"):
        frit.jit(lambda x: x, donate_argnums=1)


def one_write(put, t, out):
    return put(out, t, (out[t - 1] + 1).tanh())


def two_writes(put, t, out):
    out = put(out, t, (out[t - 1] * out[t]).tanh())
    return put(out, t - 1, out[t] + out[t - 1].sin())


@pytest.mark.parametrize("body", [one_write, two_writes])
def test_a_loop_that_changes_rows_copies_its_state_only_once(body, tmp_path):
    def looped(x):
        def step(state):
            return state[0] + 1, body(lambda x, t, row: x.index_put([t], row), *state)

        return (frit.while_loop(lambda state: state[0] < x.shape[0], step, (1, x))[1] ** 2).sum()

    x = torch.randn(50, 16, requires_grad=True)
    out = x
    for t in range(1, 50):
        out = body(lambda x, t, row: x.index_put([torch.tensor(t)], row), t, out)
    f = frit.jit(frit.grad(looped))
    torch.testing.assert_close(f(x.detach()), torch.autograd.grad((out**2).sum(), x)[0])
    assert f.stats.peak_bytes < 12 * x.nbytes
    f.dump(tmp_path)
    plans = [path.read_text() for path in tmp_path.glob("region*/plan.txt")]
    assert len(plans) == 2 and not any("cannot take" in plan for plan in plans)


@pytest.mark.parametrize("how", ["sum", "amax"])
@pytest.mark.parametrize("shape", [(300_000,), (30_000, 10)])
def test_threads_share_a_scatter_and_do_not_change_it(shape, how):
    values, bins = torch.randn(shape), torch.full((100, *shape[1:]), -0.0)
    index = torch.randint(99, shape[:1]).reshape(-1, *[1] * len(shape[1:])).expand(shape)
    values[7] = torch.nan
    f, threads = frit.jit(lambda x, i, y: x.scatter_reduce(0, i, y, how)), torch.get_num_threads()
    results = []
    for count in 1, 3, threads:
        torch.set_num_threads(count)
        results.append(f(bins, index, values))
    want = bins.double().scatter_reduce(0, index, values.double(), how).float()
    torch.testing.assert_close(results[0], want, atol=1e-3, rtol=0, equal_nan=True)
    assert all(torch.equal(x.view(torch.int32), results[0].view(torch.int32)) for x in results)
    assert results[0][99].signbit().all()
