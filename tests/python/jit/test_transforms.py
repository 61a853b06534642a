"""Transformations against JAX's. Each program is written once, for either library."""

import dataclasses
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import frit

IN_JAX = {
    jax: "checkpoint custom_vjp grad hessian jacfwd jacrev jvp vjp vmap",
    jax.lax: "cond scan stop_gradient while_loop",
    jax.nn: "log_softmax relu softmax",
    jnp: "cumsum exp sin tanh",
}
JAX = types.SimpleNamespace(
    **{name: getattr(home, name) for home, names in IN_JAX.items() for name in names.split()},
    clamp=jnp.clip,
    concat=jnp.concatenate,
    sort=lambda x: (jnp.sort(x), jnp.argsort(x)),
    layer_norm=lambda x, shape, w: jax.nn.standardize(x, epsilon=1e-5) * w,
    conv1d=lambda x, w: jax.lax.conv(x[None], w, (1,), "VALID")[0],
)


def per_example_gradients(t, x, w):
    def loss(w, row):
        hidden = t.relu(t.layer_norm(row @ w, w.shape[1:], w[0]))
        return t.log_softmax(w @ hidden)[0]

    return t.vmap(t.grad(loss), (None, 0))(w, x)


def gradient_of_a_batch(t, x, w):
    def one(row, w):
        y = t.layer_norm(t.softmax(row @ w) * 9, w.shape[1:], w[1])
        return (t.relu(y - y[0]) * t.stop_gradient(y)).sum()

    return t.grad(lambda *both: t.vmap(one, (0, None))(*both).sum(), (0, 1))(x, w)


def nested_with_axes(t, x, w):
    def pair(a, tree):
        return {"dot": t.softmax(a * tree["b"]) @ a, "outer": a[:, None] * tree["b"], "w": w * 2}

    inner = t.vmap(pair, (None, {"b": 1}), {"dot": 0, "outer": -1, "w": None})
    return t.vmap(inner, (0, None), 1)(x, {"b": w})


def indexing_and_sorting(t, x, w):
    def one(row):
        values, order = t.sort(row)
        joined = t.concat([values[::2], row[order[:2]], w[order[0]]])
        return t.cumsum(joined, 0) * row[row.argmax()]

    return t.vmap(one)(x), t.vmap(t.grad(lambda row: t.sin(one(row)).sum()))(x)


def convolutions(t, x, w):
    def loss(kernel, row):
        return t.sin(t.conv1d(row[None], kernel)).sum()

    kernel = w.T[:, None, :2]
    summed = t.grad(lambda kernel: t.vmap(loss, (None, 0))(kernel, x).sum())
    return t.vmap(t.grad(loss, (0, 1)), (None, 0))(kernel, x), summed(kernel)


def recurrence(t, row, w, reverse=False):
    def step(state, item):
        h = t.tanh(w @ (state["h"] @ w) * 0.1 + item[0] * item[1])
        return {"h": h, "count": state["count"] + 1}, (h.sum(), h * state["count"])

    return t.scan(step, {"h": row, "count": 0}, (w[:, 0], row), reverse=reverse)


def scans(t, x, w):
    def loss(row, w):
        last, (sums, each) = recurrence(t, row, w, reverse=True)
        return last["h"].sum() + t.sin(sums * each[0]).sum()

    doubled = t.scan(lambda c, _: (c * 2, c), x[0], None, length=x.shape[0])
    return recurrence(t, x[0], w), t.grad(loss, (0, 1))(x[0], w), doubled


def batched_scans(t, x, w):
    def loss(row, w):
        return t.sin(recurrence(t, row, w)[1][1]).sum()

    summed = t.grad(lambda w: t.vmap(loss, (0, None))(x, w).sum())
    return t.vmap(t.grad(loss, 1), (0, None))(x, w), summed(w)


def examples_that_part_ways(t, x, w):
    def one(row):
        chosen = t.cond(row[0] > 0, lambda: t.sin(row), lambda: row * w[:, 0])
        return t.cond(w[0, 0] > 0, lambda: chosen, lambda: w[:, 1])

    def grow(row):
        return t.while_loop(lambda y: (y * y).sum() < 50, lambda y: y * 2, row)

    return t.vmap(one)(x), t.grad(lambda x: t.vmap(one)(x).sum())(x), t.vmap(grow)(x)


def branches_in_step(t, x, w):
    def one(row):
        return t.cond(w[0, 0] > 0, lambda: t.sin(row), lambda: w[:, 1]).sum() * row[0]

    return t.vmap(t.grad(one))(x), t.grad(lambda x: t.vmap(one)(x).sum())(x)


def forward_mode(t, x, w):
    def f(x, tree):
        y = t.softmax(t.relu(x @ tree["w"]))
        return [y, recurrence(t, x[0], tree["w"])[0]["h"], t.exp(w)], y.argmax()

    twice = t.jvp(lambda x: t.jvp(lambda x: t.sin(x) * x, (x,), (x,))[1], (x,), (t.exp(x),))
    back = t.grad(lambda x: t.jvp(t.tanh, (x,), (x,))[1].sum())(x)
    return t.jvp(f, (x, {"w": w}), (t.sin(x), {"w": w * w}), has_aux=True), twice, back


def jacobians(t, x, w):
    def f(row, tree):
        y = t.tanh(row @ tree["w"]) * tree["scale"]
        return {"y": t.softmax(y), "total": y.sum()}, y

    arguments = x[0], {"w": w, "scale": x[1, 0]}
    return [jacobian(f, (0, 1), has_aux=True)(*arguments) for jacobian in (t.jacfwd, t.jacrev)]


def hessians(t, x, w):
    def f(row):
        return t.log_softmax(t.tanh(row @ w))[0]

    return t.vmap(t.hessian(f))(x), t.hessian(lambda row: recurrence(t, row, w)[0]["h"].sum())(x[0])


def rows_of_a_pullback(t, x, w):
    _, pullback = t.vjp(lambda w: t.softmax(w @ w[0]), w)
    return t.vmap(pullback)(x)


def custom_rules(t, x, w):
    @functools.partial(t.custom_vjp, nondiff_argnums=(0,))
    def clipped(limit, tree, scale):
        return t.sin(tree["a"]) * scale, tree["b"].sum() * scale

    def forward(limit, tree, scale):
        return clipped(limit, tree, scale), tree

    def backward(limit, tree, cotangent):
        first, second = cotangent
        return {
            "b": tree["b"] * second,
            "a": t.clamp(first * tree["a"] + second, -limit, limit),
        }, None

    clipped.defvjp(forward, backward)

    def loss(row, w):
        y, z = clipped(0.5, {"a": row, "b": w}, row[0])
        return (y * row).sum() * z

    def total(x, w):
        return t.vmap(loss, (0, None))(x, w).sum()

    in_a_loop = t.grad(lambda x: t.scan(lambda c, row: (c + loss(row, w), None), 0 * w[0, 0], x)[0])
    second = t.grad(lambda w: t.sin(t.grad(lambda w: loss(x[0], w) + w.sum() ** 2)(w)).sum())
    return (
        total(x, w),
        t.grad(total, (0, 1))(x, w),
        t.vmap(t.grad(loss), (0, None))(x, w),
        in_a_loop(x),
        second(w),
    )


def checkpoints(t, x, w):
    def loss(w, x):
        layer = t.checkpoint(lambda x: {"y": t.tanh(x @ w) @ w.T, "unused": t.exp(x)})
        rows = t.checkpoint(lambda x: recurrence(t, x[0], w)[0]["h"] + layer(x)["y"])
        return t.sin(t.scan(lambda x, _: (rows(x), None), layer(x)["y"], None, length=2)[0]).sum()

    return t.grad(loss, (0, 1))(w, x), t.vmap(t.grad(loss), (None, 0))(w, x[:, None])


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def assert_trees_close(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    "program",
    [
        per_example_gradients, gradient_of_a_batch, nested_with_axes, indexing_and_sorting,
        convolutions, scans, batched_scans, examples_that_part_ways, branches_in_step, forward_mode,
        jacobians, hessians, rows_of_a_pullback, custom_rules, checkpoints,
    ],
)  # fmt: skip
def test_one_compile_agrees_with_jax_at_each_size(program, tmp_path):
    ours = frit.jit(functools.partial(program, frit))
    for rows, depth, width in (3, 4, 5), (2, 6, 3):
        x, w = draw(rows, depth), draw(depth, width)
        with jax.enable_x64():
            want = jax.tree.map(np.asarray, jax.jit(functools.partial(program, JAX))(x, w))
        assert_trees_close(ours(x, w), want)
    assert (ours.stats.traces, ours.stats.graph_compiles) == (1, 1)
    assert ("one after another" in ours.report) == (program is examples_that_part_ways)
    ours.save(tmp_path)
    assert_trees_close(frit.load(tmp_path)(x, w), want)


def test_each_works_outside_jit():
    x = draw(3, 2)
    np.testing.assert_allclose(frit.vmap(frit.grad(lambda v: (v * v).sum()))(x), 2 * x)
    np.testing.assert_allclose(frit.jvp(frit.sin, (x,), (x,))[1], np.cos(x) * x)
    np.testing.assert_allclose(frit.hessian(lambda v: (v**3).sum())(x[0]), np.diag(6 * x[0]))
    np.testing.assert_allclose(frit.scan(lambda c, v: (c + v, c + v), 0 * x[0], x)[1], x.cumsum(0))
    assert frit.scan(lambda c, _: (c + 1, c), 0, length=3)[1].tolist() == [0, 1, 2]
    assert frit.vmap(lambda: frit.ones(2), axis_size=3)().shape == (3, 2)
    assert frit.vmap(frit.softmax)(x[:0]).shape == frit.scan(lambda c, v: (c, v), 0, x[:0])[1].shape


def test_a_rule_leaves_what_a_function_closes_over_its_own_gradient():
    def loss(x, scale):
        f = frit.custom_vjp(lambda x: x * scale)
        f.defvjp(lambda x: (x * scale, None), lambda _, dy: (-dy,))
        return f(x)

    assert frit.grad(loss, (0, 1))(3.0, 5.0) == (-1, 3)


def test_a_rule_that_calls_its_function_serves_higher_derivatives():
    f = frit.custom_vjp(lambda x: frit.stop_gradient(frit.exp(x)))
    f.defvjp(lambda x: (f(x),) * 2, lambda y, dy: (2 * y * dy,))
    third = frit.grad(frit.grad(frit.grad(f)))
    assert third(0.0) == 8
    with pytest.raises(frit.Error, match="has only 3 derivatives"):
        frit.grad(third)(0.0)


def identity_with(t, backward):
    f = t.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, x), lambda x, dy: (backward(x, dy),))
    return f


def solve(b):
    """z = z / 2 + b, to a tolerance."""
    return frit.while_loop(lambda z: abs(z / 2 + b - z).max() > 1e-9, lambda z: z / 2 + b, 0 * b)


def inside(wrap, f):
    return {
        "nothing": f,
        "vmap": lambda x: frit.vmap(f)(x[None])[0],
        "scan": lambda x: frit.scan(lambda c, _: (f(c), None), x, length=1)[0],
        "checkpoint": frit.checkpoint(f),
    }[wrap]


@pytest.mark.parametrize("wrap", ["nothing", "vmap", "scan", "checkpoint"])
@pytest.mark.parametrize(
    ("backward", "cause"),
    [
        (lambda x, dy: solve(dy), "while_loop: it decides when this loop ends"),
        (lambda x, dy: frit.cond(dy.sum() > 0, lambda: dy, lambda: -dy), "which branch runs"),
        (lambda x, dy: frit.clamp(dy, -1, 1), r"test_transforms.py:\d+: clamp: this is not linear"),
        (lambda x, dy: frit.sign(dy), "sign: this"),
        (lambda x, dy: dy / frit.norm(dy), "norm: this is not linear"),
        (lambda x, dy: dy * dy, "mul: this is not linear"),
        (lambda x, dy: frit.where(dy > 0, dy, 0), "gt: this is not linear"),
        (lambda x, dy: dy + x, "add: this joins it"),
        (lambda x, dy: frit.stop_gradient(dy), "hides it"),
        (lambda x, dy: x, "not computed from it"),
    ],
)
def test_forward_mode_refuses_a_rule_that_is_not_linear(backward, cause, wrap):
    f = inside(wrap, identity_with(frit, backward))
    with pytest.raises(frit.Error, match=f"forward mode needs a rule.*{cause}.*jacrev"):
        frit.jacfwd(f)(draw(2))


def test_reverse_mode_is_the_way_out_and_an_idle_rule_is_no_obstacle():
    f, x = identity_with(frit, lambda x, dy: solve(dy)), draw(2)
    with pytest.raises(frit.Error, match="forward mode needs"):
        frit.hessian(lambda x: (f(x) ** 2).sum())(x)
    np.testing.assert_allclose(frit.jacrev(f)(x), 2 * np.eye(2), atol=1e-8)
    idle = frit.jacfwd(lambda y, x: y * f(x) + frit.stop_gradient(f(y)))
    np.testing.assert_allclose(idle(x, x), np.diag(x))


@pytest.mark.parametrize("wrap", ["nothing", "vmap", "scan"])
@pytest.mark.parametrize(
    "backward",
    [
        lambda t, x, dy: 0 * x + (dy @ x) * x / 3 - dy[::-1] + dy.mean(),
        lambda t, x, dy: t.concat([t.cumsum(dy, 0)[1:], 0 * x[:1]]) * (x > 0),
        lambda t, x, dy: t.vjp(lambda v: t.softmax(t.relu(v) * v), x)[1](dy)[0],
        lambda t, x, dy: t.vjp(lambda v: t.layer_norm(v, v.shape, x), x)[1](dy)[0],
        lambda t, x, dy: t.scan(lambda c, v: (c * v[0] + v[1],) * 2, 0 * x[0], (x, dy))[1],
        lambda t, x, dy: t.cond(x.sum() > 0, lambda: dy * x, lambda: 0 * x),
    ],
)
def test_forward_mode_takes_a_linear_rule(backward, wrap):
    f, x = inside(wrap, identity_with(frit, functools.partial(backward, frit))), abs(draw(3))
    with jax.enable_x64():
        want = jax.jacrev(identity_with(JAX, functools.partial(backward, JAX)))(x)
    np.testing.assert_allclose(frit.jacfwd(f)(x), want, atol=1e-9)


@pytest.mark.parametrize("wrap", ["nothing", "vmap", "scan"])
def test_each_call_on_one_value_runs_its_own_rule(wrap, tmp_path):
    clip = inside(wrap, identity_with(frit, lambda x, dy: frit.clamp(dy, -1, 1)))
    x = draw(2)
    assert frit.grad(lambda x: (5 * clip(x) - 3 * clip(x)).sum())(x).tolist() == [0, 0]
    assert frit.grad(lambda x: sum(5 * clip(x) for _ in range(3)).sum())(x).tolist() == [3, 3]
    frit.jit(lambda x: 5 * clip(x) + 5 * clip(x)).save(tmp_path, x)
    leaf = torch.tensor(x, requires_grad=True)
    frit.load(tmp_path)(leaf).sum().backward()
    assert leaf.grad.tolist() == [2, 2]


def test_a_new_rule_reaches_a_function_that_was_traced():
    f = identity_with(frit, lambda x, dy: -dy)
    direct, through = frit.grad(f), frit.grad(lambda x: 2 * f(x))
    assert (direct(1.0), through(1.0), through(1.0), through.stats.traces) == (-1, -2, -2, 1)
    f.defvjp(lambda x: (x, None), lambda _, dy: (7 * dy,))
    assert (direct(1.0), through(1.0), through(1.0), through.stats.traces) == (7, 14, 14, 2)


def test_nothing_to_go_along():
    def sums(start, xs):
        return frit.scan(lambda c, x: (c + x, (c, c + x)), start, xs)[1]

    start, none = draw(3), draw(0, 3)
    assert [y.shape for y in sums(start, none)] == [(0, 3)] * 2
    assert frit.vmap(sums)(draw(2, 3), draw(2, 0, 3))[0].shape == (2, 0, 3)
    slope = frit.grad(lambda *both: sums(*both)[0].sum(), (0, 1))
    assert [x.tolist() for x in slope(start, none)] == [[0, 0, 0], []]
    assert [x.tolist() for x in slope(start, draw(2, 3))] == [[2] * 3, [[1] * 3, [0] * 3]]

    def grow(x, w):
        return frit.while_loop(lambda x: x.sum() < 5, lambda x: x @ w + 1, x)

    each = frit.vmap(grow, (0, None))
    assert each(none, np.eye(3)).shape == (0, 3)
    assert each(np.array([[0.0] * 3, [1.0] * 3]), np.eye(3)).tolist() == [[2] * 3] * 2


def test_a_bool_starts_a_carry():
    @dataclasses.dataclass
    class State:
        count: int
        done: bool = False
        doubles: bool = True

    def step(s):
        return State(s.count * 2 if s.doubles else s.count + 1, s.count > 5)

    last = frit.while_loop(lambda s: frit.logical_not(frit.full((), s.done)), step, State(1))
    assert (last.count, last.done) == (16, True) and last.doubles is True
    assert frit.while_loop(lambda s: ~s[0], lambda s: (s[1] > 2, s[1] + 1), (False, 0))[1] == 4
    seen = frit.scan(lambda seen, x: (seen | (x > 0), seen), False, np.array([0, 1, 0]))
    assert seen[0] and seen[1].tolist() == [False, False, True]
    assert frit.jit(lambda x: frit.cond(x > 0, lambda: True, lambda: False))(-1).item() is False


def test_what_the_examples_share_stays_static():
    @dataclasses.dataclass
    class Layer:
        weight: object
        heads: int = dataclasses.field(default=2, metadata={"static": True})
        name: str = "relu"

    x = draw(2, 3, 4)
    total = frit.vmap(lambda x, axis, more: x.sum(axis) * len(range(more["n"])), (0, None, None))
    for axis in 0, 1:
        np.testing.assert_allclose(total(x, axis, {"n": 3}), 3 * x.sum(axis + 1))
    scaled = frit.vmap(lambda layer: layer.weight * layer.heads, (Layer(1),))
    np.testing.assert_allclose(scaled(Layer(x)), 2 * x.swapaxes(0, 1))


def test_a_compiled_pullback_says_how_to_map_it():
    with pytest.raises(frit.Error, match="Call vjp inside the transformed function"):
        frit.vmap(frit.vjp(frit.sin, draw(3))[1])(np.eye(3))


@pytest.mark.parametrize("transform", [frit.jacfwd, frit.jacrev, frit.hessian])
def test_a_jacobian_prints_once(transform, capfd):
    def f(x):
        return x.debug_print("the x") ** 2 * frit.debug_print(x.shape[0], "the size")

    transform(f)(draw(17))
    first, second = capfd.readouterr().out.split("the size")
    assert (first + second).count("the x") == 1 and "17" in second


def test_a_step_of_descent_leaves_a_dataclass_its_settings():
    @dataclasses.dataclass
    class Layer:
        weight: object
        bias: bool = True
        names: tuple = ("relu", None, np.tanh)

    layer = Layer(np.ones(2))
    slopes = frit.grad(lambda layer: (layer.weight**2).sum())(layer)
    new = frit.tree_map(lambda p, g: p - 0.25 * g, layer, slopes)
    assert new.weight.tolist() == [0.5, 0.5] and new.bias is True and new.names == layer.names
    masked = frit.tree_map(lambda keep, p: p * keep, Layer(False), layer)
    assert masked.weight.tolist() == [0, 0]


def test_a_checkpoint_holds_one_layer_at_a_time():
    def peak(wrap):
        def block(x, w):
            for _ in range(4):
                x = frit.tanh(x @ w)
            return x

        def loss(w, x):
            for _ in range(8):
                x = wrap(block)(x, w)
            return x.sum()

        step = frit.grad(loss)
        return step(draw(32, 32) / 6, draw(500, 32)), step.stats.peak_bytes

    (plain, plain_bytes), (again, fewer_bytes) = peak(lambda f: f), peak(frit.checkpoint)
    np.testing.assert_allclose(again, plain)
    assert fewer_bytes < 0.55 * plain_bytes


def test_tree_map():
    @dataclasses.dataclass
    class Layer:
        weight: float
        name: str = dataclasses.field(metadata={"static": True})

    first, second = {"a": [1, Layer(2, "x")], "b": None}, {"b": None, "a": [10, Layer(20, "y")]}
    assert frit.tree_map(lambda x, y: x + y, first, second) == {
        "a": [11, Layer(22, "x")],
        "b": None,
    }
    assert frit.tree_map(len, first, is_leaf=lambda x: isinstance(x, list))["a"] == 2
    with pytest.raises(frit.Error, match=r"tree_map.*\['a', 'b'\].*\['a'\]"):
        frit.tree_map(max, first, {"a": first["a"]})


def with_rule(backward):
    f = frit.custom_vjp(lambda x, y: x)
    f.defvjp(lambda x, y: (x, y), backward)
    return f


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (frit.vmap(frit.add), r"vmap: the lengths differ: one is 3, but f64\[4, 2\] has 4"),
        (frit.vmap(frit.add, 2), r"vmap: in_axes has 2, but f64\[.*\] has no such axis"),
        (frit.vmap(frit.add, (0, 0, 0)), r"vmap: in_axes has \(0, 0, 0\)"),
        (frit.vmap(frit.add, None), "vmap: needs a tensor to go along, or a length"),
        (frit.vmap(frit.add, 1, None), "out_axes is None for .* which differs"),
        (lambda *xs: frit.scan(lambda c, _: (c, c), 0, xs), "scan: the lengths differ: one is 3"),
        (lambda x, _: frit.scan(lambda c, v: c, 0, x), "scan: the step must give a pair"),
        (lambda x, _: frit.scan(lambda c, v: (v, v), 0.0, x), "scan: .* the rank must be the same"),
        (lambda x, y: frit.jvp(frit.sin, (x,), (y,)), r"jvp: the tangent f64\[4, 2\] must have"),
        (with_rule(lambda y, dy: (y, y)), r"the gradient f64\[4, 2\] must have the shape \[3, 2\]"),
        (with_rule(lambda y, dy: dy), "bwd must give a tuple of 2 gradients"),
        (with_rule(lambda y, dy: (frit.debug_print(dy), y)), "cannot print its cotangents"),
        (frit.custom_vjp(frit.add), "call defvjp before"),
    ],
)
def test_a_mistake_is_named(function, message):
    with pytest.raises(frit.Error, match=message):
        function(draw(3, 2), draw(4, 2))
