"""What a jitted function reads from outside its arguments, against the plain Python function."""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import math
import operator  # noqa: F401
import os
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import frit

X = np.array([1.0, 2.0])
SCALE = 2.0
OFFSETS = {"a": 1.0}


def follows(function, *changes, traces=None, compiles=None, arguments=(X,)):
    """The jitted function agrees with the plain one at first, and after each change."""
    jitted = frit.jit(function)
    results = []
    for change in (lambda: None, *changes):
        change()
        results.append(function(*arguments))
        for _ in range(2):
            assert_allclose(jitted(*arguments), results[-1], rtol=1e-6)
    assert all(np.any(a != b) for a, b in itertools.pairwise(results))
    assert jitted.stats.traces == (traces or len(results)), jitted.report
    assert compiles in (None, jitted.stats.graph_compiles)
    return jitted


def setting(owner, **values):
    return lambda: [setattr(owner, name, value) for name, value in values.items()]


def scaling(array):
    return lambda: array.__imul__(3)


def shifted(x):
    return x + OFFSETS["a"]


def test_globals_of_the_function_and_of_its_helpers(monkeypatch):
    jitted = follows(
        lambda x: shifted(x) * globals()["SCALE"],
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: monkeypatch.setitem(OFFSETS, "a", 5.0),
        lambda: monkeypatch.setitem(globals(), "shifted", lambda x: -x),
    )
    assert "traced again, since OFFSETS['a'] changed" in jitted.report


def test_a_cell_that_only_an_inner_function_reads():
    w, n = np.ones(2), 1

    def rebind():
        nonlocal w
        w = w + 1

    def count():
        nonlocal n
        n += 1

    follows(lambda x: (lambda: x * w + n)(), rebind, rebind, count, traces=2)


class Layer:
    gain = 1.0

    def __init__(self, value=1.0):
        self.w, self.training = np.full(2, value), True

    @property
    def factor(self):
        return 0.5 if self.training else 1.0

    def __call__(self, x):
        return x * self.w * self.factor * self.gain


class Stack(Layer):
    def __init__(self):
        super().__init__()
        self.layers = [Layer(2.0), Layer(3.0)]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return super().__call__(x)


def test_the_attributes_of_a_static_argument(monkeypatch):
    model = Stack()
    follows(
        lambda model, x: model(x),
        setting(model.layers[1], training=False),
        lambda: model.layers.append(Layer(5.0)),
        setting(model, gain=7.0),
        lambda: monkeypatch.setattr(Layer, "gain", 2.0),
        lambda: monkeypatch.setattr(Layer, "__call__", lambda self, x: x + self.w),
        setting(model.layers[0], w=np.full(1, 9.0)),
        setting(model.layers[0], w=np.full(1, 4, np.int64)),
        arguments=(model, X),
    )


def test_new_arrays_and_objects_of_the_same_form_need_no_new_trace():
    model = Stack()
    follows(
        model,
        setting(model, w=np.full(2, 4.0)),
        scaling(model.layers[0].w),
        setting(model, layers=[Layer(7.0), Layer(8.0)]),
        traces=1,
    )


def test_modes_that_alternate_are_traced_once_each():
    layer = Layer()
    modes = [setting(layer, training=mode) for mode in (False, True, False)]
    follows(layer.__call__, *modes, traces=2, compiles=2)


def test_weights_that_are_tied_and_then_untied():
    model = Stack()
    model.layers[0].w = model.w
    follows(model, setting(model, w=np.full(2, 6.0)))


class Slotted:
    __slots__ = ("w",)


class Dynamic:
    def __init__(self):
        self.store = {}

    def __getattr__(self, name):
        return self.store[name]

    def __setattr__(self, name, value):
        object.__setattr__(self, name, value) if name == "store" else self.store.update(
            {name: value}
        )


class Renaming:
    def __getattribute__(self, name):
        return super().__getattribute__("kept" if name == "w" else name)

    def __setattr__(self, name, value):
        super().__setattr__("kept", value)


class ByAttribute(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


HOLDERS = [
    *(Slotted, Dynamic, Renaming, ByAttribute, types.SimpleNamespace, threading.local),
    *(lambda: types.ModuleType("settings"), lambda: type("Settings", (), {}), lambda: lambda: 0),
]


@pytest.mark.parametrize("make", HOLDERS)
def test_each_kind_of_holder(make):
    holder = make()
    holder.w = 2.0
    follows(lambda x: x * holder.w, setting(holder, w=3.0), setting(holder, w=np.full(2, 4.0)))


# Each reads `box`, and `box.ws[1]` in particular, in its own way.
ROUTES = """
x * types.SimpleNamespace(inner=box).inner.w1
x * dict(box.by_name)["w1"]
x * box.ws[1]
x * box.ws[-1] + box.ws[0]
x * box.ws[len(box.ws) - 1]
x * box.ws[int(math.sqrt(1))]
x * box.by_name["w1"]
x * box.by_name.get("w1", 0)
x * box.by_name[f"w{box.one}"]
x * box.by_name["W1".lower()]
x * getattr(box, "w" + str(box.one))
x * getattr(box, "W1".lower())
x * vars(box)["w1"]
x * box.__dict__["w1"]
x * (box.none or box).w1
x * box.me().w1
x * [box][0].w1
x * next(iter([box])).w1
sum(x * w for w in box.ws)
sum([x * w * i for i, w in enumerate(box.ws)])
sum(x * a * b for a, b in zip(box.ws, reversed(box.ws)))
sum(x * w for _, w in box.by_name.items())
functools.reduce(lambda y, w: y * w, box.ws, x)
(lambda a, b: x * a * b)(*box.ws)
(lambda w0, w1: x * w0 * w1)(**box.by_name)
box.w1 * x
x * box.w1.T
x * np.asarray(box.w1)
x * np.expand_dims(box.w1, axis=0)[0]
x * np.split(box.w1, 2)[1]
sum(x * row for row in box.w1.reshape(2, 1))
sum(x * w for _, w in sorted(box.by_name.items()))
x * box.w1 + np.zeros_like(box.w1)
x * box.w1[::-1]
x * box.w1.reshape(1, 2)[0]
x * box.w1[: box.w1.shape[0] - 1]
""".strip().splitlines()

# In these C code reads the elements, or might.
COMPUTED = """
functools.partial(lambda w, y: w * y, box.w1)(x)
x * (2 * box.w1)
x * (2 * operator.attrgetter("w1")(box))
x * (2 * np.split(box.w1, 2)[1])
sum(x * (2 * row) for row in box.w1.reshape(2, 1))
x * box.w1 + x * (2 * box.w1)
x * (2 * operator.attrgetter("w1")(box))
x * (2 * np.split(box.w1, 2)[1])
sum(x * (2 * row) for row in box.w1.reshape(2, 1))
x * np.exp(box.w1) + x * box.w1
x * box.w1 * box.w1.sum()
x * (2 * getattr(box, "w%d" % math.sqrt(1)))
x * box.w1 * float(box.w1[0])
x * box.w1.tolist()[0]
x * (-box.w1)
x * box.w1[[1, 0]]
x * box.w1.astype(np.float32)
x * np.concatenate(box.ws).sum()
x * np.stack([w for w in box.ws]).sum()
x * np.dot(*box.ws)
x * sum(box.ws)
x * sum(w for w in box.ws)
x * sum(map(np.sum, box.ws))
x * max(box.w1)
x * (2 * box.ws[int(math.sqrt(1))])
x * box.ws[int(math.sqrt(1))][0]
x * (2 * box.me().w1)
x * (2 * box.w1.T)
x * (lambda w: (lambda v: 2 * v)(w[:]))(box.w1)
x * (box.w1 if box.w1[0] > 5 else 1)
x * len(str(box.w1))
sum(x * a * b for a, b in box.ws)
sum(x * item for item in box.w1)
""".strip().splitlines()


class Box:
    one, none = 1, None

    def __init__(self):
        self.put(np.array([2.0, 3.0]))

    def put(self, w):
        self.w1, self.ws = w, [np.ones(2), w]
        self.by_name = {"w0": self.ws[0], "w1": w}

    def me(self):
        return self


@pytest.mark.parametrize("expression", ROUTES + COMPUTED)
def test_each_way_to_an_array(expression):
    box = Box()
    function = eval(f"lambda box: lambda x: {expression}")(box)
    changes = lambda: box.w1.__imul__(7), lambda: box.put(np.array([500.0, 700.0]))
    follows(function, *changes, traces=1 if expression in ROUTES else 3)


def test_changed_elements_trace_again_and_compile_nothing():
    w = np.ones(2)
    follows(lambda x: x * w + x * np.sqrt(w), scaling(w), scaling(w), compiles=1)


def test_statements_that_lead_to_an_array():
    box = Box()

    def function(x):
        first, second = box.ws
        try:
            raise KeyError(second)
        except KeyError as error:
            third = error.args[0]
        with np.errstate(all="ignore"):
            match box:
                case Box(one=1):
                    x = x + 1
        return x * first + third.sum()

    follows(function, scaling(box.w1), setting(box, one=2))


def test_an_array_that_is_filled_in_steps():
    outer = np.zeros(2)

    def function(x):
        inner, total = np.zeros(2), x * outer
        for at in range(2):
            inner[at] = at + 1
            outer[at] += 1
            total = total + x * inner + x * outer
        outer.fill(0)
        return total

    follows(function)


def test_defaults_and_wrappers():
    w, options = np.ones(2), {"n": 1}

    def doubling(inner):
        return functools.wraps(inner)(lambda x: 2 * inner(x))

    @doubling
    def function(x, w=w, *, options=options):
        return x * w + options["n"]

    follows(function, scaling(w), lambda: options.update(n=2), traces=2)


def test_an_inner_jitted_function_and_the_bodies_of_constructs():
    box = Box()
    inner = frit.jit(lambda x: x * box.one)
    body = lambda state: (state[0] + 1, inner(state[1]) * box.w1)  # noqa: E731
    loss = lambda x: frit.while_loop(lambda state: state[0] < 2, body, (0, x))[1].sum()  # noqa: E731
    slope = frit.grad(loss)
    assert_allclose(slope(X), [4, 9])
    box.one = 2
    assert_allclose(slope(X), [16, 36])
    box.put(np.ones(2))
    assert_allclose(slope(X), [4, 4])


def test_containers_that_frit_takes_apart():
    @dataclasses.dataclass
    class State:
        w: np.ndarray

    parts, state = [np.ones(1)], State(np.ones(2))
    f = frit.jit(lambda x: (frit.concat(parts).sum(), frit.stop_gradient(state).w * x))
    f(X)
    parts.append(np.ones(3))
    state.w = np.zeros(2)
    assert_allclose(np.hstack(f(X)), [4, 0, 0])


def test_tests_of_identity_membership_and_length():
    Mode = enum.Enum("Mode", "A B")
    state = types.SimpleNamespace(mode=Mode.A, names={"a"}, hooks=[], act=frit.neg)

    def function(x):
        x = x + (1 if state.mode is Mode.B else 0) + (2 if "b" in state.names else 0)
        return x + (4 if state.hooks else 0) + (8 if state.act is frit.abs else 0)

    changes = setting(state, mode=Mode.B), lambda: state.names.add("b")
    follows(function, *changes, lambda: state.hooks.append(0), setting(state, act=frit.abs))


def test_state_that_no_attribute_shows(monkeypatch):
    variable = contextvars.ContextVar("variable")
    table = functools.cache(lambda: Layer())
    follows(
        lambda x: x * variable.get(1) + int(os.getenv("FRIT_TEST_SHIFT", "0")) + table().w.T,
        lambda: variable.set(2),
        lambda: monkeypatch.setenv("FRIT_TEST_SHIFT", "5"),
        scaling(table().w),
        setting(table(), w=np.ones(1)),
        traces=4,
    )


def test_a_name_that_the_function_imports(monkeypatch):
    module = types.ModuleType("frit_test_settings")
    module.rate = 2
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def function(x):
        from frit_test_settings import rate

        return x * rate

    follows(function, setting(module, rate=3))


def test_what_was_not_read_is_not_guarded():
    data = {"rate": 2.0, "step": 0, "log": list(range(100_000))}
    table = np.ones(100_000)
    f = frit.jit(lambda x: x * data["rate"] * data["log"][5] * table[3])
    for data["step"] in range(3):
        data["log"].append(0)
        table[4] += 1
        assert_allclose(f(X), X * 10)
    assert f.stats.traces == 1


def test_counting_and_logging_do_not_trace_again():
    calls, seen, counts, state = 0, [], collections.Counter(), types.SimpleNamespace(calls=0)

    @frit.jit
    def f(x):
        nonlocal calls
        calls += 1
        counts["f"] += 1
        state.calls = state.calls + 1
        seen.append(x.ndim)
        state.scratch = x * 2
        print("tracing", x)
        return state.scratch

    for x in X, X[:, None], X, X[:, None]:
        assert_allclose(f(x), x * 2)
    assert (calls, seen, counts["f"], state.calls) == (2, [1, 2], 2, 2)
    logged = frit.jit(lambda x: logging.getLogger("frit_test").info("traced") or x)
    for _ in range(5):
        logged(X)
    assert logged.stats.traces <= 2


def test_a_counter_that_the_result_depends_on():
    state = types.SimpleNamespace(step=0, history=[])

    def counted(x):
        state.step += 1
        return x * state.step

    def remembered(x):
        state.history.append(None)
        return x * len(state.history)

    for function in counted, remembered:
        jitted = frit.jit(function)
        assert [jitted(X)[0] for _ in range(3)] == [1, 2, 3]


def test_state_that_comes_back_to_an_earlier_value():
    data, state, queue = np.arange(9.0), types.SimpleNamespace(), collections.deque([0, 1])

    @frit.jit
    def f(x):
        state.at += 3
        queue.rotate()
        return x * data[state.at - 3 : state.at].sum() + queue[0]

    found = []
    for _ in range(2):
        state.at = 0
        found += [f(np.ones(())).item() for _ in range(3)]
    assert found == [4, 12, 22, 3, 13, 21]


def test_arrays_that_the_function_swaps():
    box, queue = Box(), collections.deque([np.ones(2), np.zeros(2)])

    def swapping(x):
        box.ws[0], box.ws[1] = box.ws[1], box.ws[0]
        return x * box.ws[0]

    f, g = frit.jit(swapping), frit.jit(lambda x: queue.rotate() or x * queue[0])
    assert [(f(X)[0], g(X)[0]) for _ in range(3)] == [(2, 0), (1, 1), (2, 0)]


def test_scratch_lists():
    scopes, kept = ["outer"], []

    def function(x):
        scopes.append("inner")
        kept.clear()
        kept.append(x * len(scopes))
        scopes.pop()
        return kept[-1]

    f = frit.jit(function)
    assert [f(X)[0] for _ in range(3)] == [2, 2, 2]
    scopes.append("more")
    assert (f(X)[0], f.stats.traces) == (3, 2)


def test_a_weight_that_the_first_call_makes():
    box = types.SimpleNamespace(w=None)

    @frit.jit
    def f(x):
        if box.w is None:
            box.w = np.ones(2)
        return x * box.w

    f(X)
    for scale in 2, 4:
        box.w *= 2
        assert_allclose(f(X), X * scale)
    assert (f.stats.traces, f.stats.graph_compiles) == (2, 1)


def test_state_that_would_hold_a_traced_value_is_refused_and_kept():
    box = types.SimpleNamespace(mean=X)

    def function(x):
        box.mean = 0.9 * x + box.mean
        return box.mean

    with pytest.raises(frit.Error, match=r"reads box\.mean and then stores a traced value"):
        frit.jit(function)(X)
    assert box.mean is X

    cache = {}

    def extend(x):
        cache["k"] = frit.concat([cache["k"], x]) if "k" in cache else x
        return cache["k"]

    with pytest.raises(frit.Error, match=r"reads cache\['k'\] and then stores"):
        frit.jit(extend)(X)
    assert cache == {}

    history = []
    running = frit.jit(lambda x: history.append(x) or sum(history))
    running(X)
    with pytest.raises(frit.Error, match="cannot be kept for a later call"):
        running(X)


def test_a_weight_that_is_swapped_and_put_back():
    layer = Layer()

    def loss(w, x):
        old, layer.w = layer.w, w
        y = layer(x).sum()
        layer.w = old
        return y

    slope = frit.grad(loss)
    for _ in range(2):
        assert_allclose(slope(X, X), X / 2)
    assert slope.stats.traces == 1


@pytest.mark.parametrize(
    "draw",
    [
        "rng.random(2)",
        "np.random.rand(2)",
        "np.array(random.random())",
        "next(stream)",
        "np.random.default_rng().random(2)",
    ],
)
def test_random_numbers_are_drawn_at_each_call(draw):
    names = {"rng": np.random.default_rng(), "stream": iter(np.eye(3)[:, :2])}
    f = frit.jit(eval(f"lambda x: x + {draw}", {"np": np, "random": random, **names}))
    assert len({f(X).tobytes() for _ in range(3)}) == 3
    assert "served only one call, since it draws from" in f.report
    assert f.stats.graph_compiles == 1


def test_a_long_computation_of_constants():
    box, w = types.SimpleNamespace(base=10.0, late=np.ones(1), later=np.ones(1)), np.ones(2)

    def term(at):
        if at == 9_999:
            return box.later.sum()
        return math.sin(at / box.base)

    def function(x):
        total = 0.0
        for at in range(10_000):
            total += term(at) + (box.late.sum() if at == 9_999 else 0)
        return x * w + total

    changes = setting(box, base=20.0), scaling(box.late), scaling(box.later), scaling(w)
    follows(function, *changes, traces=4)


def test_a_debugger_still_sees_the_lines():
    def function(x):
        return x * SCALE

    lines = []

    def debugger(frame, event, _):
        if frame.f_code is function.__code__:
            lines.append(event)
            return debugger

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        frit.jit(function)(X)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert lines == ["call", "line", "return"]


def test_a_trace_that_a_debugger_took_over_is_not_kept():
    box = types.SimpleNamespace(scale=2)
    f = frit.jit(lambda x: sys.settrace(None) or x * box.scale)
    f(X)
    box.scale = 3
    assert_allclose(f(X), X * 3)


def test_objects_are_not_kept_alive():
    f = frit.jit(lambda model, x: model(x))
    gc.disable()
    try:
        for _ in range(3):
            model = Stack()
            f(model, X)
            references = weakref.ref(model), weakref.ref(model.layers[0].w)
            del model
            assert [each() for each in references] == [None, None]
    finally:
        gc.enable()
    assert (f.stats.traces, f.stats.graph_compiles) == (3, 1)


def test_the_number_of_traces_is_bounded():
    class Batch:
        __slots__ = ("x",)

    f, alive = frit.jit(lambda batch, x: batch.x * x), weakref.WeakValueDictionary()
    for at in range(100):
        batch = Batch()
        batch.x = alive[at] = np.full(2, float(at))
        assert_allclose(f(batch, X), X * at)
    assert len(alive) == 64
