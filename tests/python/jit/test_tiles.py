"""Chains of products, at sizes that run in blocks, against PyTorch in f64."""

import os
import random

import pytest
import torch

import frit

INF = float("inf")
LOWEST = torch.finfo(torch.float32).min


class Torch:
    """PyTorch's functions, under frit's names."""

    @staticmethod
    def cast(x, dtype):
        return x.to(dtype)

    def __getattr__(self, name):
        return getattr(torch, name)


def distance(f, q, k):
    return f.arange(q.shape[-2])[:, None] - f.arange(k.shape[-2])[None, :]


def scores(f, q, k):
    return q @ f.transpose(k, -1, -2) / 4


def plain(f, q, k, v):
    return f.softmax(scores(f, q, k), -1) @ v


def causal(f, q, k, v):
    return f.softmax(f.where(distance(f, q, k) < 0, -INF, scores(f, q, k)), -1) @ v


def given_mask(f, q, k, v, keep):
    return f.softmax(f.where(keep, scores(f, q, k), -INF), -1) @ v


def added_mask(f, q, k, v, mask):
    return f.softmax(scores(f, q, k) + mask, -1) @ v


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def heads(batch, queries, keys, depth=16, dtype=torch.float32):
    torch.manual_seed(queries)
    return [normal(*batch, length, depth, dtype=dtype) for length in (queries, keys, keys)]


def step(function, inputs):
    y = function(*inputs)
    sources = [x for x in inputs if x.requires_grad]
    cotangent = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [y, *torch.autograd.grad(y, sources, cotangent.to(y.dtype), materialize_grads=True)]


def widened(inputs):
    return [
        x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x
        for x in inputs
    ]


def assert_agree(got, want, tolerance=2e-5):
    for ours, theirs in zip(got, want, strict=True):
        scale = theirs.nan_to_num().abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(
            ours.double(), theirs, rtol=0, atol=tolerance * max(scale, 1), equal_nan=True
        )


def check(program, inputs, jitted=None, tolerance=2e-5):
    jitted = jitted or jit(program)
    want = step(lambda *x: program(Torch(), *x), widened(inputs))
    assert_agree(step(jitted, inputs), want, tolerance)
    return jitted


def jit(program):
    return frit.jit(lambda *tensors: program(frit, *tensors))


def tiles_of(jitted, folder):
    jitted.dump(folder)
    return "".join(path.read_text() for path in sorted(folder.rglob("tiles.txt")))


@pytest.mark.parametrize("program", [plain, causal])
def test_lengths_on_either_side_of_each_block(program):
    jitted = jit(program)
    for queries, keys in [(0, 0), (0, 5), (5, 0), (1, 1), (1, 4200), (4200, 1)]:
        check(program, heads([4], queries, keys), jitted)
    for length in 47, 48, 49, 95, 96, 97, 127, 129, 191, 193, 385, 769:
        check(program, heads([600_000 // length**2 + 4], length, length), jitted)
    check(program, heads([1], 1100, 700), jitted)


def test_scores_are_never_stored(tmp_path):
    length, held = 2048, 2 * 2048 * 2048 * 4
    inputs = heads([2], length, length)
    jitted = check(causal, inputs)
    assert jitted.stats.peak_bytes < held / 4
    assert tiles_of(jitted, tmp_path).count("finds the columns to skip") == 2

    def loss(f, *tensors):
        return (causal(f, *tensors) ** 2).sum()

    joint = frit.jit(frit.grad(lambda *x: loss(frit, *x), argnums=(0, 1, 2)))
    wide = widened(inputs)
    assert_agree(
        joint(*(x.detach() for x in inputs)), torch.autograd.grad(loss(Torch(), *wide), wide)
    )
    assert joint.stats.peak_bytes < held / 4


def test_masked_columns_are_not_read():
    q, k, v = (x.detach() for x in heads([8], 300, 300))
    keep = torch.arange(300) < 100
    jitted = jit(given_mask)
    want = jitted(q, k, v, keep)
    v[:, 200:] = torch.nan
    assert torch.equal(jitted(q, k, v, keep), want)


def test_a_row_that_keeps_nothing_gives_what_the_program_says():
    inputs = heads([8], 300, 300)
    keep = torch.ones(8, 300, 300, dtype=torch.bool).tril(-1)
    keep[1:, 0, 0] = True
    keep[3, 200] = False
    check(given_mask, [*inputs, keep])
    check(added_mask, [*inputs, torch.where(keep, 0, -INF)])
    check(added_mask, [*inputs, torch.where(keep, 0, LOWEST)])


FINITE_MASKS = {
    "padded queries": lambda f, s, later, row: f.where(row, f.where(later, LOWEST, s), LOWEST),
    "a threshold": lambda f, s, later, row: f.where(later, LOWEST, f.where(s > 1, s, LOWEST)),
    "infinite rows": lambda f, s, later, row: f.where(later, LOWEST, f.where(row, s, -INF)),
    "low rows": lambda f, s, later, row: f.where(later, -1e4, f.where(row, s, -2e4)),
}


@pytest.mark.parametrize("name", FINITE_MASKS)
def test_a_finite_mask_counts_in_a_row_that_holds_nothing_larger(name, tmp_path):
    def program(f, q, k, v, row):
        masked = FINITE_MASKS[name](f, scores(f, q, k), distance(f, q, k) < 0, row)
        return f.softmax(masked, -1) @ v

    jitted = check(program, [*heads([8], 300, 300), (torch.arange(300) % 120 > 4)[:, None]])
    tiles = tiles_of(jitted, tmp_path)
    assert tiles.count("finds the columns to skip") == tiles.count("tile kernel: batch") > 0


def test_what_the_program_makes_of_a_mask_is_kept():
    def entropy(f, q, k, v, keep):
        s = f.where(keep, scores(f, q, k), -INF)
        return (f.softmax(s, -1) * f.log_softmax(s, -1)).sum(-1)

    def finite(f, q, k, v, keep):
        return f.where(f.where(keep, scores(f, q, k), LOWEST) == -INF, 0.0, 1.0).sum(-1)

    inputs = [*(x.detach() for x in heads([8], 300, 300)), torch.arange(300) < 128]
    assert jit(entropy)(*inputs).isnan().all()
    assert (jit(finite)(*inputs) == 300).all()


def test_rows_of_zeros_store_no_scores():
    q, k, v = (x.detach() for x in heads([1], 2048, 2048, 64))
    q[1500:] = 0
    jitted = jit(plain)
    assert_agree([jitted(q, k, v)], [plain(Torch(), *widened([q, k, v]))])
    assert jitted.stats.peak_bytes < 2048 * 2048 * 4 / 2


def test_a_factor_keeps_a_half_product_in_range():
    def program(q, k):
        blank = q.new_zeros(())
        return torch.baddbmm(blank, q, k.mT, beta=0, alpha=1 / 128).softmax(-1)

    q = torch.full((2, 32, 128), 30.0, dtype=torch.float16)
    assert (torch.compile(program, backend="frit")(q, q.clone()) == 1 / 32).all()


def test_huge_scores():
    q, k, v = heads([8], 300, 300)
    whole = [(x.detach() * 300).round().requires_grad_() for x in (q, k)]
    got, want = jit(causal)(*whole, v), causal(Torch(), *widened([*whole, v]))
    assert_agree([got], [want])


def test_an_index_is_checked_where_a_mask_drops_it():
    def program(f, q, k, v, table, index):
        biased = scores(f, q, k) + table[index]
        return f.softmax(f.where(distance(f, q, k) < 0, -INF, biased), -1) @ v

    index = torch.zeros(8, 300, 300, dtype=torch.int64)
    index[5, 0, 299] = 9
    with pytest.raises(frit.Error, match="out of range"):
        jit(program)(*(x.detach() for x in heads([8], 300, 300)), torch.zeros(4), index)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_dtypes(dtype):
    tolerance = 1e-13 if dtype == torch.float64 else 4 * torch.finfo(dtype).eps
    jitted = jit(causal)
    for batch, length in (8, 300), (1, 800):
        check(causal, heads([batch], length, length, dtype=dtype), jitted, tolerance)


def test_bits_do_not_depend_on_the_threads():
    before, results = torch.get_num_threads(), []
    jitted = jit(causal)
    try:
        for threads in 1, 2, 5:
            torch.set_num_threads(threads)
            results.append(step(jitted, heads([2], 900, 900)))
    finally:
        torch.set_num_threads(before)
    for other in results[1:]:
        assert all(map(torch.equal, results[0], other))


def test_epilogues():
    def program(f, x, w, gate, bias, residual):
        return f.tanh(x @ w + bias) * (x @ f.transpose(gate, 0, 1)) + residual

    jitted = jit(program)
    for rows, columns in (700, 900), (4100, 130):
        inputs = [(2, rows, 24), (24, columns), (columns, 24), (columns,), (2, rows, columns)]
        inputs = [normal(*shape) for shape in inputs]
        check(program, inputs, jitted)
        with torch.no_grad():
            assert_agree([jitted(*inputs)], [program(Torch(), *widened(inputs))])


SELECTIONS = {
    "last token": lambda f, y, at, keep: y[:, -1],
    "a position for each": lambda f, y, at, keep: y[f.arange(y.shape[0]), at],
    "mask": lambda f, y, at, keep: y[keep],
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_rows_that_are_not_read_are_not_computed(name):
    def program(f, x, up, down, at, keep):
        hidden = f.tanh(x @ up) * f.softmax(x, -1)[..., :1]
        return SELECTIONS[name](f, hidden @ down, at, keep)

    keep = torch.rand(4, 200) < 0.02
    inputs = [normal(4, 200, 8), normal(8, 300), normal(300, 2000), torch.arange(4) * 60, keep]
    check(program, inputs)
    jitted = jit(program)
    with torch.no_grad():
        assert_agree([jitted(*inputs)], [program(Torch(), *widened(inputs))])
    assert jitted.stats.peak_bytes < 4 * 200 * 300 * 4


def test_a_shared_matrix_has_no_gradient_for_each_of_the_batch():
    jitted = check(lambda f, w, x: w @ x, [normal(300, 300), normal(32, 300, 4)])
    assert jitted.stats.peak_bytes < 4 * 300 * 300 * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_shared_matrix_by_narrow_ones(dtype):
    jitted = frit.jit(lambda w, x: w @ x)
    for batch, columns in (2, 1), (7, 3), (3, 15):
        w, x = torch.randint(-1, 2, (70, 65)), torch.randint(-1, 2, (batch, 65, columns + 2))
        found = jitted(w.to(dtype), x.to(dtype)[..., 2:])
        assert torch.equal(found.long(), w @ x[..., 2:])


def test_a_shared_matrix_is_not_copied_for_each_of_the_batch():
    inputs = [torch.randn(300, 300), torch.randn(32, 300, 2)]
    jitted = frit.jit(lambda w, x: (w @ x).sum(0))
    assert_agree([jitted(*inputs)], [(inputs[0].double() @ inputs[1].double()).sum(0)])
    assert jitted.stats.peak_bytes < 2 * 300 * 300 * 4


def random_chain(seed):
    """A program, and its inputs."""
    dice = random.Random(seed)
    torch.manual_seed(seed)
    batch, groups, count = dice.choice([(2, 2, 2), (1, 3, 2), (1, 1, 1), (5, 1, 1)])
    queries = dice.randrange(280, 400) * (3 if batch * groups * count == 1 else 1)
    keys = dice.choice([queries, queries, queries + dice.randrange(1, 200)])
    depth, width = dice.choice([1, 5, 16, 24]), dice.choice([1, 7, 16, 40])
    spelling = dice.choice(["rows", "rows", "columns", "heads inside", "distances"])
    steps = dice.sample(["cap", "bias", "table", "slope"], dice.randrange(3))
    masks = dice.sample(["causal", "window", "padding", "data", "added"], dice.randrange(3))
    weights = dice.choice(["softmax"] * 4 + ["sigmoid", "squares", "two softmaxes", "dropout"])
    fill = dice.choice([-INF, -INF, LOWEST, -1e4]) if weights != "squares" else 0.0
    keeps_weights = dice.random() < 0.1

    def program(f, q, k, v, bias, table, lengths, keep, added):
        if spelling == "heads inside":
            q, k, v = (f.permute(x, (0, 2, 3, 1, 4)) for x in (q, k, v))
        if spelling == "columns":
            s = f.transpose(k @ f.transpose(q, -1, -2), -1, -2) / 3
        else:
            s = scores(f, q, k)
        if spelling == "distances":
            s = s - (q * q).sum(-1)[..., None] / 8 - (k * k).sum(-1)[..., None, :] / 8
        apart = distance(f, q, k)
        for name in steps:
            if name == "cap":
                s = 5 * f.tanh(s / 5)
            elif name == "slope":
                s = s - f.cast(abs(apart), s.dtype) / 64
            else:
                s = s + (bias if name == "bias" else table[f.clamp(apart, -8, 7) + 8])
        for name in masks:
            if name == "added":
                s = s + added if fill else s
            elif name == "padding":
                s = f.where(f.arange(k.shape[-2]) < lengths, s, fill)
            elif name == "data":
                s = f.where(keep, s, fill)
            else:
                s = f.where(apart < 0 if name == "causal" else abs(apart) > 70, fill, s)
        if weights in ("sigmoid", "squares"):
            p = (f.sigmoid(s) if weights == "sigmoid" else s * s) / 64
        else:
            p = f.softmax(s, -1)
        if weights == "two softmaxes":
            p = p - f.softmax(s * 2, -1) / 2
        if weights == "dropout":
            p = f.where(keep, p * 2, 0.0)
        if spelling == "columns":
            y = f.transpose(f.transpose(v, -1, -2) @ f.transpose(p, -1, -2), -1, -2)
        else:
            y = p @ v
        return y + p[..., :1] if keeps_weights else y

    def tensor(count, length, last):
        if spelling == "heads inside":
            return normal(batch, length, groups, count, last)
        return normal(batch, groups, count, length, last)

    # Each row keeps its first column or its own, so that the masks leave none empty together.
    inside = (torch.arange(queries)[:, None] - torch.arange(keys)).abs() <= dice.choice([30, 200])
    keep = (inside & (torch.rand(queries, keys) < 0.7)) | torch.eye(queries, keys, dtype=bool)
    shortest = queries if {"window", "data", "added"} & set(masks) else 1
    return program, [
        tensor(count, queries, depth),
        tensor(1, keys, depth),
        tensor(1, keys, width),
        normal(groups, count, queries, keys).detach().requires_grad_(dice.random() < 0.5),
        normal(16),
        torch.randint(shortest, keys + 1, (batch, 1, 1, 1, 1)),
        keep,
        torch.where(inside, torch.randn(queries, keys), fill),
    ]


SEEDS = range(*map(int, os.environ.get("FRIT_CHAIN_SEEDS", "0:12").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_chains(seed):
    check(*random_chain(seed))


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_random_chains_under_torch_compile(seed):
    torch._dynamo.reset()
    program, inputs = random_chain(seed + 1000)
    functions = Torch()
    compiled = torch.compile(lambda *x: program(functions, *x), backend="frit", dynamic=True)
    check(program, inputs, compiled)


@pytest.mark.parametrize("rate", [0.0, 0.25])
def test_torch_compile_saves_no_scores(rate):
    def attention(q, k, v):
        hidden = distance(torch, q, k) < 0
        weights = scores(torch, q, k).masked_fill(hidden, -INF).softmax(-1)
        return torch.nn.functional.dropout(weights, rate) @ v

    def seeded(function):
        torch.manual_seed(3)
        return step(function, inputs)

    torch._dynamo.reset()
    inputs, saved = heads([2, 4], 300, 300), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        got = seeded(torch.compile(attention, backend="frit", dynamic=True))
    assert_agree(got, [x.double() for x in seeded(attention)])
    large = [x.dtype for x in saved if x.numel() >= 300 * 300]
    assert large == ([torch.bool] if rate else [])
