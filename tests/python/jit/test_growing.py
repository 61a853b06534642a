"""Long programs with no declared size, against the same code run by PyTorch. Nothing is timed."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map

import frit
from bench.programs import growing


def torch_grad(function, argnums=0, with_value=False):
    transform = torch.func.grad_and_value(function, argnums)
    return lambda *args: transform(*args)[::-1] if with_value else transform(*args)[0]


AS_TORCH = SimpleNamespace(
    **{name: getattr(F, name) for name in ("linear", "layer_norm", "gelu", "cross_entropy")},
    **{name: getattr(F, name) for name in ("embedding", "softmax", "relu")},
    **{name: getattr(torch, name) for name in ("arange", "chunk", "concat", "masked_fill")},
    **{name: getattr(torch, name) for name in ("exp", "sin", "sqrt", "tanh")},
    grad=torch_grad,
    value_and_grad=lambda function: torch_grad(function, with_value=True),
)


def assert_as_in_torch(jitted, make, arguments, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(growing, "frit", AS_TORCH)
        wanted = make().function(*tree_map(torch.tensor, arguments))
    for got, exact in zip(tree_leaves(jitted(*arguments)), tree_leaves(wanted), strict=True):
        scale = float(exact.abs().max()) if exact.numel() else 0
        torch.testing.assert_close(torch.tensor(got), exact, rtol=0, atol=1e-4 * scale + 1e-9)


@pytest.mark.parametrize("name", list(growing.FAMILIES)[1:])
def test_a_long_program_gives_pytorchs_result(name, monkeypatch):
    make, count = growing.FAMILIES[name]
    program = make(count)
    jitted = frit.jit(program.function)
    assert_as_in_torch(jitted, lambda: make(count), program.arguments, monkeypatch)
    assert jitted.stats.specializations == 0


def test_one_compile_serves_a_transformer_of_any_width(monkeypatch):
    jitted = frit.jit(growing.transformer(2).function)
    for sizes in (64, 500, 16), (8, 31, 5), (20, 77, 33):
        arguments = growing.transformer(2, *sizes).arguments
        assert_as_in_torch(jitted, lambda: growing.transformer(2), arguments, monkeypatch)
    assert (jitted.stats.traces, jitted.stats.specializations) == (1, 0)


def test_a_transformer_needs_no_more_kernels_for_unknown_sizes_and_compiles_a_layer_once():
    def stats(layers, fixed=False):
        function, arguments = growing.transformer(layers)
        jitted = frit.jit(function, shapes=growing.fixed_shapes(arguments) if fixed else ())
        jitted(*arguments)
        return jitted.stats

    assert stats(3).kernels == stats(3, fixed=True).kernels
    assert stats(20).kernel_compiles == stats(10).kernel_compiles


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: growing.stencil(12), [[(n,)] for n in (30, 0, 1, 2, 3, 4)]),
        (lambda: growing.coupling(12), [[(3, n)] for n in (8, 0, 2, 30)]),
        (
            lambda: growing.flat_weights(14),
            [[(n,), (3, w)] for n, w in ((504, 8), (99, 3), (14, 1))],
        ),
    ],
)
def test_named_sizes_have_the_right_values_at_the_edges(make, shapes, monkeypatch):
    jitted = frit.jit(make().function)
    for call in shapes:
        assert_as_in_torch(jitted, make, [growing.normal(*shape) for shape in call], monkeypatch)
    assert jitted.stats.traces == 1


def test_a_size_of_one_broadcasts_deep_in_a_long_chain(monkeypatch):
    function, (xs,) = growing.all_broadcast(40)
    jitted = frit.jit(function)
    for ones in [], [33], range(30):
        inputs = [x[:1] if at in ones else x for at, x in enumerate(xs)]
        assert_as_in_torch(jitted, lambda: growing.all_broadcast(40), (inputs,), monkeypatch)
    with pytest.raises(frit.Error, match="sizes 6 and 5 differ"):
        jitted([*xs[:-1], xs[0][:5]])


def test_pieces_of_many_sizes_are_joined_and_get_their_gradients():
    pieces = [growing.normal(at % 4, 3) for at in range(70)]
    weights = growing.normal(sum(map(len, pieces)), 3)
    found = frit.grad(lambda xs, w: (frit.concat(xs) ** 2 * w).sum())(pieces, weights)
    np.testing.assert_allclose(np.concatenate(found), 2 * np.concatenate(pieces) * weights, 1e-5)
    assert [x.shape for x in found] == [x.shape for x in pieces]


def test_an_empty_reshape_does_not_make_the_other_sizes_equal():
    jitted = frit.jit(lambda x, w: (x.reshape(x.shape[0], w.shape[0]), w * x.shape[1]))
    for rows, columns, specializations in (2, 3, 0), (0, 3, 0), (0, 5, 1):
        reshaped, scaled = jitted(np.ones((rows, columns)), np.ones(3))
        assert (reshaped.shape, scaled.tolist()) == ((rows, 3), [columns] * 3)
        assert jitted.stats.specializations == specializations


def test_a_named_size_that_equals_a_plain_one_stays_valid():
    pieces, bias = [growing.normal(2, 3)] * 12, growing.normal(72)
    found = frit.jit(lambda xs, b: frit.concat(xs).reshape(-1) + b)(pieces, bias)
    np.testing.assert_allclose(found, np.concatenate(pieces).reshape(-1) + bias)


def test_a_gradient_survives_proofs_that_are_given_up():
    def loss(x, tanh):
        for step in 1, 2, 4, 1, 2, 4, 1, 2, 4:
            y = tanh(x[:, step:] + x[:, :-step])
            x = x[:, -y.shape[1] :] + y
        return (x * x).sum()

    gradient = frit.grad(lambda x: loss(x, frit.tanh))
    for length in 60, 22:
        x = growing.normal(2, length)
        wanted = torch.func.grad(loss)(torch.tensor(x), torch.tanh)
        np.testing.assert_allclose(gradient(x), wanted, rtol=1e-3, atol=1e-3)


def test_a_long_size_is_known_to_be_one_where_it_broadcasts():
    def crop(x, concat):
        y = concat([x[2:] * 0.5 + x[:-2], x[:1]])
        x = x[x.shape[0] - y.shape[0] :] * 0.3 + y
        for _ in range(2):
            y = x[1:] * 0.5 + x[:-1]
            x = x[-y.shape[0] :] * 0.3 + y
        return x

    jitted = frit.jit(lambda x: crop(x, frit.concat))
    for length in 20, 4, 3, 2, 1:
        x = growing.normal(length)
        np.testing.assert_allclose(jitted(x), crop(x, np.concatenate), rtol=1e-5)


def test_sizes_that_differ_beside_a_computed_one_are_refused_before_any_kernel_relies_on_them():
    def f(x, a, b):
        chosen = x[x > a.sum() + b.sum()]
        return frit.concat([chosen, a]) + frit.concat([chosen, b])

    assert frit.jit(f)(np.ones(4), np.zeros(3), np.zeros(3)).tolist() == [2] * 4 + [0] * 3
    for a, b in (3, 20_000_000), (20_000_000, 3):
        with pytest.raises(frit.Error, match="cannot broadcast"):
            frit.jit(f)(np.ones(4), np.zeros(a), np.zeros(b))


def test_patches_of_unknown_images_fuse_as_those_of_fixed_ones():
    def merged(x):
        b, h, w, c = x.shape
        patches = x.reshape(b, h // 2, 2, w // 2, 2, c).transpose(2, 3).reshape(b, -1, 4 * c)
        return patches * patches - 1

    gradient = frit.grad(lambda x: merged(merged(x).reshape(x.shape)).sum())
    unknown, fixed = frit.jit(gradient), frit.jit(gradient, shapes=("2 64 96 3",))
    x = growing.normal(2, 64, 96, 3)
    wanted = torch.func.grad(lambda x: merged(merged(x).reshape(x.shape)).sum())(torch.tensor(x))
    for jitted in unknown, fixed:
        np.testing.assert_allclose(jitted(x), wanted, rtol=1e-4, atol=1e-6)
    assert unknown.stats.kernels <= fixed.stats.kernels
