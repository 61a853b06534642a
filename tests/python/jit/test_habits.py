"""What people write without thinking."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import frit


def test_an_op_outside_jit_runs_and_answers_in_kind():
    x = np.arange(6.0).reshape(1, 2, 3)
    np.testing.assert_allclose(frit.softmax(x), torch.tensor(x).softmax(-1))
    assert frit.squeeze(x).shape == (2, 3) and len(frit.split(x, 2, 2)) == 2
    assert frit.topk(x, 1)[1].tolist() == [[[2], [2]]]
    assert frit.einsum("bij,bik", x, x).tolist() == (x[0].T @ x[0]).tolist()
    assert frit.exp(x.sum() - 15) == 1 and frit.sum(x, np.int64(1)).shape == (1, 3)
    assert [frit.add(frit.arange(2), y).dtype for y in (1, 1.0)] == [np.int64, np.float32]
    leaf = torch.tensor(x, requires_grad=True)
    frit.concat([leaf, leaf]).sum().backward()
    assert (leaf.grad == 2).all()
    with pytest.raises(frit.Error, match=r"test_habits.py:\d+.*topk: k is 4"):
        frit.topk(x, 4)


def test_pytorchs_keywords_and_casts():
    @frit.jit(shapes=None)
    def f(x):
        total = x.sum(dim=1, keepdim=True).astype(np.float64)
        return total, x.transpose(dim0=0, dim1=1).to(torch.float16), x.to(total), x.astype("int8")

    got = f(np.ones((2, 3), "f4"))
    assert [(y.shape, y.dtype.name) for y in got] == [
        ((2, 1), "float64"), ((3, 2), "float16"), ((2, 3), "float64"), ((2, 3), "int8")
    ]  # fmt: skip
    with pytest.raises(TypeError, match="both axis and dim"):
        frit.sum(got[0], axis=0, dim=1)


@pytest.mark.parametrize(
    ("wrong", "advice", "right"),
    [
        (lambda x: x / len(x), r"x\.shape\[0\]", lambda x: x / x.shape[0]),
        (lambda x: x / math.sqrt(x.shape[-1]), r"size \*\* 0.5", lambda x: x / x.shape[-1] ** 0.5),
        (lambda x: x / float(x.shape[0]), "size / 1", lambda x: x / (x.shape[0] / 1)),
    ],
)
def test_an_error_gives_the_spelling_that_works(wrong, advice, right):
    x = np.ones((2, 9))
    with pytest.raises(frit.Error, match=advice):
        frit.jit(wrong)(x)
    np.testing.assert_allclose(frit.jit(right)(x), wrong(x))


def test_a_value_is_printed_each_time_in_order(capfd):
    def step(total, row):
        frit.debug_print(row.sum(), "row {}")
        return total + row.sum(), None

    def loss(x):
        frit.debug_print(x > 1)
        return frit.debug_print(frit.scan(step, 0.0, x)[0], "total")

    f = frit.grad(loss)
    for _ in range(2):
        assert f(np.array([[0.5, 1], [2, 3]], "f4")).tolist() == [[1, 1], [1, 1]]
        assert capfd.readouterr().out.splitlines() == [
            "bool[2, 2] = [[false, false], [true, true]]",
            "row {}: f32[] = 1.5",
            "row {}: f32[] = 5",
            "total: f32[] = 6.5",
        ]
    frit.vmap(frit.debug_print)(np.arange(100))
    assert capfd.readouterr().out == "i64[100] = [0, 1, 2, ..., 97, 98, 99]\n"


def test_draws_follow_their_distributions():
    count = 200_000
    places = np.arange(1, 20) / 20
    assert np.abs(np.quantile(frit.uniform(count, 1), places) - places).max() < 0.004
    wanted = torch.distributions.Normal(3, 2).icdf(torch.tensor(places)).numpy()
    assert np.abs(np.quantile(frit.normal(count, 2, 3, 2), places) - wanted).max() < 0.03
    odds = np.array([0.5, 0, 0.3, 0.199, 0.001])
    drawn = frit.categorical(np.broadcast_to(torch.tensor(odds).log().float(), (count, 5)), 3)
    spread = np.sqrt(odds * (1 - odds) * count)
    assert (np.abs(np.bincount(drawn) - odds * count) <= 4 * spread).all()
    assert frit.uniform(count, 4, dtype=frit.f16).max() < 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_of_two_are_exact(dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    powers = np.ldexp(np.ones((), dtype), exponents)
    np.testing.assert_array_equal(frit.exp2(exponents.astype(dtype)), powers)
    np.testing.assert_array_equal(frit.log2(powers), exponents)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_long_rows_are_sorted_and_picked_from(dtype):
    ranked = frit.jit(
        lambda x, k: (x.argsort(), x.topk(k.shape[0])[1], x.topk(3, largest=False)[1])
    )
    for length, k in (40, 3), (700, 1), (5000, 50), (5000, 4000):
        x = (torch.randn(3, length) * 300).round().to(dtype)
        x[1] = x[1].sort().values
        if dtype.is_floating_point:
            x[2, ::37] = torch.tensor([math.nan, -math.inf, -0.0, 0.0, math.inf] * 30, dtype=dtype)[
                : len(x[2, ::37])
            ]
        rising, falling = (x.argsort(stable=True, descending=down) for down in (False, True))
        torch.testing.assert_close(ranked(x, x[0, :k]), (rising, falling[:, :k], rising[:, :3]))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 4e-6), (torch.bfloat16, 2e-2)])
def test_convolutions_of_many_blocks_store_no_patches(dtype, tolerance):
    def convolve(t, x, w):
        return t.conv2d(t.conv2d(x, w, padding=1), w, stride=2, padding=1)

    def both(x, w):
        y, pullback = frit.vjp(lambda *a: convolve(frit, *a), x, w)
        return y, *pullback(y)

    ours = frit.jit(both)
    for batch, channels, side in (3, 70, 33), (1, 130, 2), (2, 3, 61):
        x, w = torch.randn(batch, channels, side, side + 1), torch.randn(channels, channels, 3, 3)
        x, w = x.to(dtype), (w / channels**0.5 / 3).to(dtype)
        y, pullback = torch.func.vjp(lambda *a: convolve(F, *a), x.double(), w.double())
        for got, want in zip(ours(x, w), (y, *pullback(y)), strict=True):
            assert (got - want).abs().max() < tolerance * want.abs().max()
    forward = frit.jit(lambda x, w: frit.conv2d(x, w, padding=2))
    x = torch.randn(4, 16, 60, 60).to(dtype)
    forward(x, torch.randn(16, 16, 5, 5).to(dtype))
    assert forward.stats.peak_bytes < 3 * x.nbytes


def test_numpy_scalars_are_sizes_and_options_outside_jit():
    two, x = np.int64(2), np.arange(6.0).reshape(2, 3)
    assert frit.zeros((two, np.int32(3))).shape == (2, 3)
    assert frit.eye(two).tolist() == [[1, 0], [0, 1]]
    assert frit.linspace(np.float32(0), np.float64(1), np.int64(3)).tolist() == [0, 0.5, 1]
    assert frit.sum(x, two - 1, np.True_).tolist() == [[3], [12]]
    assert frit.leaky_relu(np.float64(-4), np.float32(0.5)) == -2
    want = F.layer_norm(torch.tensor(x), [3], eps=0.5)
    np.testing.assert_allclose(frit.layer_norm(x, [3], eps=np.float32(0.5)), want)


@pytest.mark.parametrize("name", ["std", "var"])
def test_a_variance_cannot_mistake_unbiased_for_keepdims(name):
    x, ours, theirs = torch.randn(3, 4), getattr(frit, name), getattr(torch, name)
    for options in {"unbiased": False}, {"unbiased": True, "keepdim": True}, {"correction": 2}:
        torch.testing.assert_close(ours(x, 1, **options), theirs(x, 1, **options))
    for mistake in (1, False), (False,):
        with pytest.raises((TypeError, frit.Error)):
            ours(x, *mistake)
    with pytest.raises(TypeError, match="either correction or unbiased"):
        ours(x, correction=2, unbiased=True)


@pytest.mark.parametrize(("name", "argument"), [("topk", 2), ("sort", 0), ("cummax", 1)])
def test_values_and_indices_have_their_names(name, argument):
    x = torch.randn(3, 4)
    want = getattr(torch, name)(x, argument)
    assert getattr(frit, name)(x, argument).values.equal(want.values)
    assert frit.jit(lambda x: getattr(x, name)(argument).indices)(x).equal(want.indices)


def test_pythons_types_are_dtypes():
    x = np.array([-1.5, 0, 2.5], np.float32)
    for kind in int, float, bool:
        got = frit.jit(lambda x, kind: x.astype(kind))(x, kind)
        np.testing.assert_array_equal(got, x.astype(kind), strict=True)


def test_einsum_broadcasts_a_size_of_one():
    product = frit.jit(lambda a, b: frit.einsum("bij,bjk->bik", a, b))
    for first in (2, 3, 4), (1, 3, 4), (2, 3, 1):
        a, b = torch.randn(first), torch.randn(2, 4, 5)
        torch.testing.assert_close(product(a, b), torch.einsum("bij,bjk->bik", a, b))
    with pytest.raises(frit.Error, match="einsum"):
        product(torch.randn(2, 3, 2), b)


def test_the_nearest_neighbour_is_pytorchs_where_rounding_decides():
    def resized(t, x):
        exact = t.interpolate(x, [x.shape[0] + 1, 5], mode="nearest-exact")
        return t.interpolate(x, scale_factor=[2, 1.5]), exact

    ours = frit.jit(lambda x: resized(frit, x))
    for shape in (2, 1, 6, 10), (4, 2, 2, 14), (6, 1, 4, 3):
        x = torch.randn(shape)
        torch.testing.assert_close(ours(x), resized(F, x), rtol=0, atol=0)
