"""frit.jit on NumPy arrays, against NumPy."""

import collections
import copy
import dataclasses
import inspect
import numbers
import os
import pickle
import subprocess
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import frit

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


def test_a_new_size_never_traces_again_and_a_new_rank_or_dtype_does():
    traces = []

    @frit.jit
    def f(x):
        traces.append(repr(x))
        return frit.softmax(x)

    for shape in [(3, 5), (1, 1), (0, 4), (7, 7), (2, 300)]:
        x = normal(*shape)
        assert_allclose(f(x), softmax(x), rtol=1e-5)
    assert (f.stats.graph_compiles, f.stats.kernels) == (1, 1)
    f(normal(4))
    f(normal(4, dtype=np.float64))
    assert traces == ["f32[x_0, x_1]", "f32[x_0]", "f64[x_0]"]


def test_a_size_of_one_broadcasts_without_tracing_again():
    f = frit.jit(lambda a, b: a + b)
    for a, b in [(normal(3, 4), normal(3, 4)), (normal(3, 1), normal(1, 4))]:
        assert_array_equal(f(a, b), a + b)
    assert (f.stats.graph_compiles, f.stats.specializations) == (1, 1)


def test_arguments_and_results_nest():
    Pair = collections.namedtuple("Pair", "a b")

    @frit.jit
    def f(tree, *, how):
        total = tree["w"][0] + tree["w"][1].a if how == "add" else tree["w"][0]
        return {"total": [total, None], "pair": Pair(total * 2, how)}

    x, y = normal(3), normal(3)
    out = f({"w": [x, Pair(y, None)]}, how="add")
    assert_array_equal(out["total"][0], x + y)
    assert_array_equal(out["pair"].a, (x + y) * 2)
    assert out["total"][1] is None and out["pair"].b == "add"
    assert_array_equal(f({"w": [x, Pair(y, None)]}, how="keep")["total"][0], x)
    assert_array_equal(f(collections.defaultdict(list, w=[x]), how="keep")["total"][0], x)


@dataclasses.dataclass(frozen=True)
class Batch:
    x: np.ndarray
    scale: float = 1.0
    axis: int = dataclasses.field(default=0, metadata={"static": True})

    def __post_init__(self):
        assert isinstance(self.x, np.ndarray)


@dataclasses.dataclass(slots=True)
class State:
    step: int
    named: dict


def test_dataclasses_are_taken_apart():
    @frit.jit(shapes=[{"x": "n 3"}])
    def f(batch):
        total = batch.x.sum(batch.axis) * batch.scale
        body = lambda s: State(s.step + 1, {"b": s.named["b"], "a": s.named["a"] * 2})  # noqa: E731
        return frit.while_loop(lambda s: s.step < 2, body, State(0, {"a": total, "b": total}))

    for rows, scale in (2, 0.5), (5, 3.0):
        batch = Batch(normal(rows, 3), scale)
        found, alive = f(batch), weakref.ref(batch.x)
        assert type(found) is State and found.step == 2
        assert_allclose(found.named["a"], batch.x.sum(0) * scale * 4, rtol=1e-5)
        del batch
        assert alive() is None
    assert f.stats.traces == 1
    assert f(Batch(normal(2, 3), axis=1)).named["a"].shape == (2,)
    slope = frit.grad(lambda batch: (batch.x * batch.scale).sum())(Batch(np.ones(2), 3.0))
    assert (slope.x.tolist(), slope.scale) == ([3, 3], 2)


def test_an_assignment_to_a_dataclass_must_be_returned():
    def advance(state):
        state.step += 1
        return state

    assert frit.jit(advance)(State(1, {})).step == 2
    with pytest.raises(frit.Error, match="field step of its State, which is a copy"):
        frit.jit(lambda state: advance(state).step)(State(1, {}))


def test_a_hashable_dataclass_without_arrays_and_a_dataclass_as_self_are_static():
    @dataclasses.dataclass(frozen=True)
    class Config:
        layers: int

    @dataclasses.dataclass
    class Model:
        w: np.ndarray
        layers: int

        @frit.jit
        def __call__(self, x, config):
            for _ in range(self.layers + config.layers):
                x = x * self.w
            return x

    model = Model(np.full(1, 2.0), 1)
    assert [model(np.ones(1), Config(n))[0] for n in (1, 2, 1)] == [4, 8, 4]
    model.w = np.full(1, 3.0)
    assert model(np.ones(1), Config(1))[0] == 9
    assert model.__call__.stats.traces == 2

    @frit.jit
    def step(state):
        body = lambda s: (s[0] * s[1].layers, s[1])  # noqa: E731
        x, config = frit.while_loop(lambda s: s[0] < 3, body, state)
        return sum(x for _ in range(config.layers)), config

    assert step(step((np.ones(()), Config(2)))) == (16, Config(2))


@pytest.mark.parametrize(
    "test",
    [
        *(
            "n in {1, 2}",
            "{1: True}.get(n)",
            "n in {1: 0}",
            "x.shape[0] in {3}",
            "x.shape in {(3,)}",
        ),
        *(
            "x.sum() in {3}",
            "x.shape[0] == np.array(3)",
            "f'w{n}'.endswith('1')",
            "len({n, 1}) == 1",
            "{'w1': True}.get(f'w{n}')",
            "'w%d' % n == 'w1'",
        ),
        *(
            "str(x.shape[0]) == '3'",
            "f'w{n}' in ('w1',)",
            "type(n) is int",
            "type(n) == int",
            "(lambda key: {'w1': 1}.get(key))(f'w{n}'.lower())",
            "str(x.dtype) == 'float32'",
            "'float' in str(x.dtype)",
            "x.dtype.name == 'float32'",
        ),
        *("x.dtype in {np.dtype('f4')}", "x.dtype is np.dtype('f4')"),
        *("{np.dtype('f4'): True}.get(x.dtype)", "x.dtype in {torch.float32, torch.half}"),
    ],
)
def test_a_branch_that_cannot_be_pythons_is_refused(test):
    function = eval(f"lambda x, n: x * 2 if {test} else x")
    with pytest.raises(frit.Error, match=r"static_argnums|use `==`|use isinstance"):
        frit.jit(function)(np.ones(3, np.float32), 1)


@pytest.mark.parametrize(
    "test",
    [
        *("x.dtype == np.float32", "x.dtype != np.float32", "x.dtype == np.float64"),
        *(
            "np.dtype('f4') == x.dtype",
            "x.dtype == 'float32'",
            "x.dtype == float",
            "x.dtype == 'f4'",
        ),
        *("x.dtype in (np.float16, np.float32)", "np.issubdtype(x.dtype, np.floating)"),
        *("isinstance(n, int)", "isinstance(n, float)", "isinstance(n / 2, float)"),
        *(
            "isinstance(n, numbers.Number)",
            "np.isscalar(n)",
            "isinstance(x, int)",
            "n is None",
            "np.finfo(x.dtype).eps > 1e-10",
            "n == 'auto'",
            "n != None",
        ),
    ],
)
def test_tests_of_a_dtype_or_a_type_take_pythons_branch(test):
    function = eval(f"lambda x, n: x * 2 if {test} else x", {"np": np, "numbers": numbers})
    for x in np.ones(3, np.float32), np.ones(3):
        assert_array_equal(frit.jit(function)(x, 1), function(x, 1))


def test_dtypes_of_pytorch_and_of_frit_and_printing():
    def function(x, n):
        print(n, x.shape[0], f"{n} of {x.shape}", "n is " + str(n))
        return (
            x
            * {frit.f16: 2, frit.f32: 1, np.float16: 2}.get(x.dtype, 1)
            * (3 if x.dtype == torch.half else 1)
        )

    f = frit.jit(function)
    assert [f(torch.ones(1, dtype=dtype), 1).item() for dtype in (torch.half, torch.float)] == [
        6,
        1,
    ]


def test_python_numbers_are_traced_and_do_not_widen():
    f = frit.jit(lambda x, rate, n: (x * rate, x.sum() * (rate / 2), x + n))
    x = normal(5)
    for rate, n in [(0.5, 1), (0.25, -7)]:
        scaled, total, shifted = f(x, rate, n)
        assert scaled.dtype == total.dtype == shifted.dtype == np.float32
        assert_array_equal(scaled, x * rate)
        assert_array_equal(shifted, x + n)
    assert f.stats.graph_compiles == 1
    assert_array_equal(f(x, np.float32(2), np.int64(1))[0], x * 2)


def test_python_numbers_do_not_widen_a_scalar_or_a_list():
    f = frit.jit(lambda x, n: (x.max() * n, frit.stack([x[0], n]), x + frit.full(x.shape, n)))
    for dtype, n in [("float16", 0.5), ("int32", 3)]:
        x = np.array([1, 2], dtype)
        expected = x.max() * n, np.array([1, n], x.dtype), x + n
        for ours, theirs in zip(f(x, n), expected, strict=True):
            assert_array_equal(ours, theirs, strict=True)


def test_python_numbers_keep_their_digits():
    x = np.ones(2)
    for found in frit.jit(lambda x, n: (x * (1 / n), x * (n * 0.1) / 0.9))(x, 3):
        assert_allclose(found, x / 3, rtol=1e-15)
    wide = frit.jit(lambda x, rate: x * frit.full(x.shape, rate, frit.f64))
    assert_array_equal(wide(np.ones(2, np.float32), 0.1), x * 0.1, strict=True)


def test_static_arguments():
    x = normal(2, 3)
    with pytest.raises(frit.Error, match="static_argnums"):
        frit.jit(lambda x, axis: frit.sum(x, axis))(x, 0)
    f = frit.jit(lambda x, axis: frit.sum(x, axis), static_argnames="axis")
    assert_allclose(f(x, 0), x.sum(0), rtol=1e-6)
    assert_allclose(f(x, axis=(0, 1)), x.sum(), rtol=1e-5)
    with pytest.raises(frit.Error, match="static_argnums"):
        frit.jit(frit.reshape)(x, (3, 2))
    with pytest.raises(TypeError, match="hashable"):
        f(x, [0])
    with pytest.raises(frit.Error, match=r"has .axes., but the parameters are \[.x., .axis.\]"):
        frit.jit(frit.softmax, static_argnames="axes")
    with pytest.raises(frit.Error, match="static_argnums has 2"):
        frit.jit(frit.softmax, static_argnums=2)


def test_static_arguments_that_are_equal_but_act_differently():
    f = frit.jit(
        lambda x, scales: 1 / (x * scales[0]) if x.ndim else x * scales[0], static_argnums=1
    )
    assert f(np.int64(1), (2,)).dtype == np.int64
    assert f(np.int64(1), (2.0,)).dtype.kind == "f"
    assert f(np.ones(1), (0.0,)) == np.inf
    assert f(np.ones(1), (-0.0,)) == -np.inf
    assert all(np.isnan(f(np.ones(1), (float("nan"),))) for _ in range(3))
    assert f.stats.graph_compiles == 5
    assert frit.jit(lambda x, name: x * len(name))(2, np.str_("abc")) == 6


@pytest.mark.parametrize("x", [np.ones(3, ">f4"), np.ones(3, "f4, u1")["f0"]])
def test_an_array_that_numpy_will_not_share(x):
    with pytest.raises(frit.Error, match="copy it to a plain one: DLPack"):
        frit.jit(frit.neg)(x)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_inside_torch_compile(needs_gradient):
    f = frit.jit(frit.softmax)
    x = torch.randn(5, requires_grad=needs_gradient)
    f(x)
    y = torch.compile(lambda x: f(x * 2) + 1, backend="eager")(x)
    torch.testing.assert_close(y, (x * 2).softmax(0) + 1)
    assert y.requires_grad == needs_gradient


def test_declared_shapes():
    @frit.jit(shapes=["b 2*n", {"w": "n 3"}])
    def f(x, params):
        assert params["w"].shape[1] == 3 and x.shape[1] == 2 * params["w"].shape[0]
        return x[:, ::2] @ params["w"]

    x, w = normal(5, 8), normal(4, 3)
    assert_allclose(f(x, {"w": w}), x[:, ::2] @ w, atol=1e-5)
    with pytest.raises(frit.Error, match=r"input x: expected f32\[b, 2\*n\], got f32\[5, 7\]"):
        f(normal(5, 7), {"w": w})
    with pytest.raises(frit.Error, match="cannot read the shape"):
        frit.jit(frit.neg, shapes=["a + b"])(x)


def test_captured_arrays_are_read_at_each_call():
    table = normal(4)
    f = frit.jit(lambda x: table * x)
    x = normal(2, 4)
    f(x)
    table += 1
    assert_array_equal(f(x), table * x)


def test_strided_and_read_only_inputs_and_writable_results():
    x = normal(6, 8)[::-2, 1::3].T
    x.flags.writeable = False
    y = frit.jit(lambda x: x)(x)
    assert_array_equal(y, x)
    assert y.flags.writeable and not np.shares_memory(x, y)


def test_subclasses_of_a_tensor_share_its_trace():
    class Tagged(torch.Tensor):
        pass

    f, x = frit.jit(frit.neg), torch.ones(2, dtype=torch.bfloat16)
    for given in x.as_subclass(Tagged), torch.nn.Parameter(x, requires_grad=False), x:
        torch.testing.assert_close(f(given), -x)
    assert f.stats.graph_compiles == 1


def test_memory_that_is_not_aligned():
    x = normal(4, 6)
    shifted = torch.frombuffer(bytearray(b"?" + x.tobytes()), dtype=torch.float32, offset=1)
    assert_array_equal(frit.jit(frit.neg)(shifted.view(4, 6).t()[1:]), -x.T[1:])


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (a + b, 1 - a, a * b, a // b, a % b, 7 // b, -a, abs(a), a**2),
        lambda a, b: (a < b, a <= b, a > 1, a >= b, a == b, a != b, ~(a < b)),
        lambda a, b: (a & b, a | b, a ^ b, a << 2, a >> 1, a.T, a.reshape(-1), a.sum(0)),
        lambda a, b: (a * a.shape[0], a + (a.shape[1] + 1) // 2, a.reshape(a.shape[1], -1)),
    ],
)
def test_operators(formula):
    a, b = rng.integers(-9, 9, (3, 4)), rng.choice([-3, 2, 5], (3, 4))
    for ours, theirs in zip(frit.jit(formula)(a, b), formula(a, b), strict=True):
        assert_array_equal(ours, theirs, strict=True)


INDEXES = """
1; -1; 1, -2; ..., 0; None, :, None; 1:; :-1, ::2; ::-1; 3:0:-2; -2::-1; :, 9:; ..., None
i; :, i; i, i; i, :, i; 0, :, i; :, 1, i; i[:, None], i; [0, -1]; i, None, i; i, ..., 1:
range(2); :, (0, 2); [i[0], 0]
m; m, 1:; m[:, 0]; :, m[0]; x > 0; m, 2; :x.shape[0] // 2; x.shape[0] - 1
-x.shape[0]; x.shape[2] - 5
"""


@pytest.mark.parametrize("index", INDEXES.strip().replace("\n", "; ").split("; "))
def test_indexing(index):
    pick = eval(f"lambda x, i, m: x[{index}]")
    f = frit.jit(pick)
    for shape in [(4, 5, 3), (3, 3, 6)]:
        arguments = normal(*shape), np.array([2, -1, 0, 2]), rng.random(shape[:2]) < 0.5
        assert_array_equal(f(*arguments), pick(*arguments), strict=True)
    assert f.stats.graph_compiles == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"frit\.cond"),
        (lambda x: x if x.shape[0] > 2 else -x, r"frit\.cond"),
        (lambda x: [x for _ in range(x.shape[0])], "x_0 is traced"),
        (lambda x: np.asarray(x), "NumPy cannot compute"),
        (lambda x: x.reshape(-1, 7), r"test_jit\.py:\d+: reshape: .*\[3, 4\]"),
        (lambda x: x[5], r"f32\[3, 4\]"),
        (lambda x: x[-x.shape[1]], r"f32\[3, 4\]"),
        (lambda x: x[frit.arange(5)], "index [34]"),
        (lambda x: x[{0}], r"expected a tensor or a number, got \{0\}"),
        (lambda x: x.cast(frit.bf16), "bf16, which NumPy lacks"),
        (lambda x: (x, types.SimpleNamespace(y=x)), "traced values in a SimpleNamespace"),
        (lambda x: None, "must return an array"),
    ],
)
def test_errors(function, message):
    with pytest.raises(frit.Error, match=message):
        frit.jit(function)(normal(3, 4))


def test_ops_outside_a_trace_and_unknown_dtypes():
    np.testing.assert_allclose(frit.exp(x := normal(3)), np.exp(x), rtol=1e-6)
    with pytest.raises(frit.Error, match=r"wrap it in frit\.jit"):
        frit.TensorArray(frit.f32, [3])
    with pytest.raises(frit.Error, match="complex64"):
        frit.jit(frit.neg)(np.zeros(2, np.complex64))


def test_ops_have_the_registry_signatures():
    assert str(inspect.signature(frit.softmax)).startswith("(x: Any, axis: Any = -1)")
    assert "sum to 1" in str(frit.softmax.__doc__)
    assert not hasattr(frit, "take_at")


def test_the_public_names():
    names = {name for name in dir(frit) if not name.startswith("_")} - set(frit._ops.NAMES)
    # The subpackage is there once something has imported it.
    assert names - {"paddle"} == {
        *("jit", "grad", "value_and_grad", "vjp", "cond", "while_loop", "explain"),
        *("vmap", "scan", "jvp", "jacfwd", "jacrev", "hessian", "custom_vjp", "checkpoint"),
        *("tree_map", "load", "clear_cache", "empty_pool"),
        *("Value", "Dim", "TensorArray", "Error", "InternalError", "DType"),
        *(dtype.name for dtype in frit.DType),
    }


@frit.jit
def doubled(x):
    return 2 * x


def test_copying_and_pickling():
    assert copy.deepcopy(doubled) is doubled is pickle.loads(pickle.dumps(doubled))
    summed = pickle.loads(pickle.dumps(frit.jit(frit.sum, static_argnames="axis")))
    assert_array_equal(summed(np.ones((2, 3)), 1), [3, 3])


def test_threads_share_one_compile():
    f = frit.jit(frit.softmax)
    inputs = [normal(50 + n, 40) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(f, inputs), strict=True):
            assert_allclose(y, softmax(x), rtol=1e-5)
    assert f.stats.graph_compiles == 1


def test_programs_share_the_kernels_that_they_have_in_common():
    def wave(x):
        return frit.erf(frit.cos(x) * 1.75)

    first, second = frit.jit(wave), frit.jit(lambda other: wave(other))
    first(normal(3))
    second(normal(30000))
    assert first.stats.kernel_compiles == second.stats.kernel_compiles == 2


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_masked_array_is_refused():
    by_numpy = np.ma.masked_array([1.0, 2.0], mask=[False, True])
    by_torch = torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))
    for masked in by_numpy, by_torch:
        with pytest.raises(frit.Error, match="would lose its mask"):
            frit.jit(frit.sum)(masked)
    with pytest.raises(frit.Error, match="would lose its mask"):
        frit.jit(lambda x: x + by_numpy)(np.ones(2))
    assert frit.jit(frit.sum)(by_numpy.filled(0)) == 1


def test_dump(tmp_path):
    f = frit.jit(frit.softmax)
    f(normal(2, 3))
    f.dump(tmp_path)
    assert "softmax" in (tmp_path / "0-source.frit").read_text()
    f(normal(3))
    f.dump(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {".frit-dump", "index.html", "0", "1"}
    (tmp_path / "1/report.txt").write_text("mine")
    stages = (tmp_path / "0/stages.txt").stat().st_ino
    with pytest.raises(frit.Error, match=r"1/report.txt is in the way"):
        f.dump(tmp_path)
    assert (tmp_path / "1/report.txt").read_text() == "mine"
    assert (tmp_path / "0/stages.txt").stat().st_ino == stages


@pytest.mark.parametrize("order", ["frit, jax, triton, torch", "torch, triton, jax, frit"])
def test_beside_other_compilers(order):
    script = f"""
import {order}
y = frit.jit(frit.exp)(jax.jit(lambda x: x * 0)(jax.numpy.ones(3)))
assert isinstance(y, jax.Array) and y.tolist() == [1, 1, 1]
assert frit.jit(frit.exp)(torch.zeros(2)).tolist() == [1, 1]
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
