"""grad, value_and_grad, vjp and PyTorch's autograd, against PyTorch and calculus."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch.autograd import forward_ad
from torch.testing import assert_close

import frit


def predictor(x, mask, label, w, bias):
    rows = x[frit.expand_as(mask[..., None], x)].reshape(-1, 8)
    return frit.cross_entropy(frit.linear(rows, w, bias).view(-1, 16), label)


def test_the_predictor_at_several_sizes():
    step = frit.jit(frit.value_and_grad(predictor, argnums=(0, 3)), shapes=["b s 8"])
    torch.manual_seed(0)
    for b, s in [(3, 5), (1, 1), (9, 20)]:
        mask = torch.rand(b, s) < 0.7
        mask[0, 0] = True
        label = torch.randint(16, (int(mask.sum()),))
        x, w, bias = torch.randn(b, s, 8), torch.randn(16, 8), torch.randn(16)
        loss, found = step(x, mask, label, w, bias)
        sources = x.requires_grad_(), w.requires_grad_()
        expected = F.cross_entropy(F.linear(x[mask], w, bias), label)
        assert_close((loss, found), (expected, torch.autograd.grad(expected, sources)))
    assert step.stats.graph_compiles == 1


def test_nested_arguments_aux_and_stop_gradient():
    def loss(params, x):
        y = params["a"] * x + frit.stop_gradient(params)["b"][0] * params["b"][0]
        return y.sum(), {"y": y}

    a, b, x = np.random.default_rng(0).random((3, 4))
    found, aux = frit.grad(loss, has_aux=True)({"a": a, "b": [b]}, x)
    assert_allclose([found["a"], found["b"][0], aux["y"]], [x, b, a * x + b * b])


def test_gradients_of_gradients():
    assert_allclose(frit.grad(frit.grad(frit.sin))(0.5), -np.sin(0.5))


def test_a_gradient_counts_only_its_own_argument():
    inner = frit.jit(lambda y: frit.grad(lambda x: x * y * y)(y))
    assert_allclose(inner(3.0), 9)
    assert_allclose(frit.grad(inner)(3.0), 6)
    both = frit.jit(lambda y: frit.grad(lambda a, b: a * 2 + b, (0, 1))(y, y))
    assert_allclose(both(1.0), (2, 1))


def test_vjp_inside_and_outside_a_trace():
    def f(x, y):
        return (frit.exp(x) * y, x.argmax()), x * 3

    def pull(x, y, dy):
        (_, index), pullback, _ = frit.vjp(f, x, y, has_aux=True)
        return pullback((dy, index))

    x, y, dy = np.random.default_rng(0).random((3, 5))
    for run in (pull, frit.jit(pull)):
        assert_allclose(run(x, y, dy), (np.exp(x) * y * dy, np.exp(x) * dy))


def test_a_gradient_keeps_the_options_of_a_jitted_function():
    @frit.jit(shapes=["2"], static_argnums=1, max_iterations=3)
    def f(x, power):
        grown = frit.while_loop(lambda v: v[0] < 4, lambda v: v * 2, x)
        return sum(item ** int(power) for item in grown)

    assert_allclose(frit.grad(f)(np.ones(2), 2), [32, 32])
    with pytest.raises(frit.Error, match="3"):
        frit.grad(f)(np.full(2, 0.01), 2)
    with pytest.raises(frit.Error, match="none can be static"):
        frit.vjp(f, np.ones(2), 2)


def test_errors():
    x = np.ones(3, np.float32)
    with pytest.raises(frit.Error, match=r"floating scalar, got f32\[x_0\]"):
        frit.grad(lambda x: x)(x)
    with pytest.raises(frit.Error, match="floating arguments only"):
        frit.grad(frit.sum)(np.arange(3))
    with pytest.raises(frit.Error, match="argnums is 2"):
        frit.grad(frit.sum, 2)(x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_a_jitted_function_takes_part_in_autograd(dtype, tolerance):
    torch.manual_seed(0)
    w = torch.randn(6, dtype=dtype, requires_grad=True)
    f = frit.jit(lambda x, scale: (frit.softmax(x * w) * scale, x.argmax(-1)))
    for rows in (4, 9):
        x = torch.randn(rows, 6, dtype=dtype, requires_grad=True)
        dy = torch.randn(rows, 6, dtype=dtype)
        y, index = f(x.sin(), 2.0)
        expected = (x.sin() * w).softmax(-1) * 2
        assert_close((y, index), (expected, x.sin().argmax(-1)))
        found = [torch.autograd.grad(result, (x, w), dy) for result in (y, expected)]
        assert_close(*found, atol=tolerance, rtol=tolerance)
    with torch.no_grad():
        assert not f(x, 2.0)[0].requires_grad


def test_identical_gradients_have_memory_of_their_own():
    def f(a, b):
        return frit.sin(a + b).sum()

    a, b = torch.zeros(3, requires_grad=True), torch.zeros(3, requires_grad=True)
    for _ in range(2):
        frit.jit(f)(a, b).backward()
    assert_close([a.grad, b.grad], [torch.full((3,), 2.0)] * 2)
    x = np.zeros(3)
    assert not np.shares_memory(*frit.vjp(f, x, x)[1](1.0))
    assert not np.shares_memory(*frit.grad(f, (0, 1))(x, x))


def looped_square(x):
    return frit.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] * x), (0, x))[1]


@pytest.mark.parametrize(
    ("function", "slope"),
    [(lambda x: x * x, lambda x: 2 * x), (frit.exp, np.exp), (looped_square, lambda x: 2 * x)],
)
def test_a_pullback_outlasts_a_change_to_its_arguments_and_results(function, slope):
    x = np.array([1.0, 2.0])
    wanted = slope(x)
    y, pullback = frit.vjp(function, x)
    x *= 10
    y.fill(0)
    assert_allclose(pullback(np.ones(2))[0], wanted)

    x = torch.tensor([1.0, 2.0])
    y, pullback = frit.vjp(function, x)
    x *= 10
    y.fill_(0)
    with pytest.raises(frit.Error, match="changed in place"):
        pullback(torch.ones(2))


def test_backward_outlasts_a_change_to_a_numpy_array():
    w, batch, outside = torch.ones(2, dtype=torch.float64, requires_grad=True), *np.ones((2, 2))
    loss = frit.jit(lambda w, x: (w * x * outside).sum())(w, batch)
    batch *= 10
    outside *= 10
    loss.backward()
    assert w.grad.tolist() == [1, 1]


def test_the_result_of_vjp_takes_part_in_autograd():
    w = torch.tensor([1.0, 2.0], requires_grad=True)
    y, pullback = frit.vjp(lambda w, n: (w * w * n).sum(), w, 2.0)
    (y + w.sum()).backward()
    assert w.grad.tolist() == [5, 9] and pullback(1.0)[0].tolist() == [4, 8]


def test_a_result_that_nothing_uses_adds_nothing():
    def function(x):
        return (x * 3).sum(), x.sqrt()

    x = torch.tensor([0.0, 4.0], requires_grad=True)
    for pick in lambda y: y[0], lambda y: y[1][1], lambda y: y[0] + y[1].sum():
        found = [torch.autograd.grad(pick(f(x)), x) for f in (frit.jit(function), function)]
        assert_close(*found, equal_nan=True)
    assert frit.vjp(function, np.zeros(1), has_aux=True)[1](1.0)[0] == 3


def test_autograd_sees_a_saved_input_change():
    x = torch.ones(3, requires_grad=True).clone()
    y = frit.jit(frit.sin)(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_forward_mode_tangent_is_refused():
    with forward_ad.dual_level(), pytest.raises(frit.Error, match="forward-mode"):
        frit.jit(frit.sin)(forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_a_lazy_negation_is_refused():
    with pytest.raises(frit.Error, match="resolve_neg"):
        frit.jit(frit.sin)(torch.tensor([1 + 2j]).conj().imag)


@pytest.mark.parametrize(
    "step",
    [
        lambda y: y[1:] - y[:-1] / 2,
        lambda y: y[1:-1] + 0.25 * (y[2:] - 2 * y[1:-1] + y[:-2]),
        lambda y: y[-40:-1] * 2,
    ],
)
def test_slices_of_slices(step):
    def loss(y):
        for _ in range(12):
            y = step(y)
        return (y * y).sum()

    jitted = frit.value_and_grad(loss)
    for size in 0, 1, 12, 13, 25, 100:
        x = torch.randn(size, dtype=torch.float64, requires_grad=True)
        wanted = loss(x)
        assert_close(jitted(x.detach()), (wanted, *torch.autograd.grad(wanted, x)))


def test_a_gradient_can_be_pickled():
    slope = pickle.loads(pickle.dumps(frit.grad(frit.grad(frit.sin))))
    assert_allclose(slope(np.float64(1)), -np.sin(1))


@pytest.mark.parametrize(
    "name",
    [
        *("_jit.Jitted", "_traced.Options", "_jit.Stats", "_ops.sin", "_values.Value"),
        *("_values.Dim", "_control.while_loop", "_control.TensorArray", "_gradients.traced_grad"),
        "_gradients.traced_value_and_grad",
    ],
)
def test_what_a_stored_pickle_names_is_still_there(name):
    module, _, attribute = f"frit.{name}".rpartition(".")
    assert pickle.loads(f"c{module}\n{attribute}\n.".encode()).__name__ == attribute
