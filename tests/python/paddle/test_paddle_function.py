"""What surrounds a program: state, changes in place, autograd, errors, and dynamic mode."""

import collections
import copy
import dataclasses
import functools
import gc
import math
import os
import random
import subprocess
import sys
import threading
import warnings
import weakref

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec

import frit
from frit.paddle import to_static
from tests.python.paddle.checks import agree, assert_close, normal, tensor

CALLS = [normal(3, 4)], [normal(5, 4)], [normal(2, 4)]


@pytest.fixture(autouse=True)
def no_unexpected_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "frit")
        yield


def ones(*shape, needs_gradient=False):
    return tensor(np.ones(shape, "float32"), needs_gradient)


class Scaled(nn.Layer):
    power = 1

    def __init__(self):
        super().__init__()
        self.linear, self.factor, self.extra = nn.Linear(4, 4), 2.0, [ones(4)]

    def forward(self, x):
        y = (self.linear(x) * self.factor + self.extra[0]) ** self.power
        return y + SHIFT if self.training else y


SHIFT = 1


def test_a_change_to_what_the_function_reads_is_noticed(monkeypatch):
    layer, x = to_static(Scaled()), tensor(normal(3, 4))
    changes = [
        (0, lambda: layer.linear.weight.set_value(normal(4, 4))),
        (0, lambda: layer.extra.__setitem__(0, ones(4) * 3)),
        (0, lambda: setattr(layer, "linear", nn.Linear(4, 4))),
        (1, lambda: setattr(layer, "factor", 3.0)),
        (1, lambda: monkeypatch.setattr(Scaled, "power", 2)),
        (1, lambda: setattr(layer, "power", 3)),
        (1, lambda: monkeypatch.setitem(globals(), "SHIFT", 5)),
        (1, lambda: layer.linear.register_forward_post_hook(lambda _, x, y: y * 2)),
        (1, lambda: setattr(layer.linear.bias, "stop_gradient", True)),
        (1, layer.eval),
        (0, layer.train),
    ]
    layer(x)
    for traces, change in changes:
        before = layer.forward.stats.traces
        change()
        assert_close(layer(x), Scaled.forward(layer, x))
        assert layer.forward.stats.traces == before + traces
    assert "self.factor changed" in str(layer.forward.report)


def test_a_converted_function_sees_its_cells_change():
    limit, weight = 3, ones(4, needs_gradient=True)

    def function(x):
        while x.abs().sum() < limit:
            x = x * 2 + weight
        return x

    static, x = to_static(function), ones(4) / 8
    for limit, weight in (3, weight), (100, weight), (100, ones(4) * 7):  # noqa: B007, B020
        assert_close(static(x), function(x))


def test_a_counter_costs_no_trace():
    calls, count = [], 0

    def function(x):
        nonlocal count
        calls.append(1)
        count += 1
        return x * 2

    agree(function, *CALLS)
    assert len(calls) == count == 1 + len(CALLS)


class Averaging(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", paddle.zeros([4]))
        self.register_buffer("steps", paddle.zeros([], "int64"))
        self.register_buffer("peak", paddle.zeros([4]))
        self.register_buffer("last", paddle.zeros([4]))

    def forward(self, x):
        y = x * self.mean
        with paddle.no_grad():
            self.mean.scale_(0.9).add_(x.mean(0))
            self.peak = self.peak.maximum(x.max(0))
        self.last.set_value(x[0])
        self.steps += 1
        return y * self.mean * self.steps + self.peak * self.last


def test_buffers_are_updated():
    class Detached(Averaging):
        def forward(self, x):
            return super().forward(x.detach()) * x

    agree(Detached(), *CALLS, traces=1)


class Caching(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cache, self.state = None, (ones(4), ones(4))

    def forward(self, x):
        x = x.detach()
        self.cache = x * 1 if self.cache is None else paddle.concat([self.cache, x])
        self.state = self.state[1] + x[0], self.state[0] * 2
        self.attention = F.softmax(self.cache)
        return self.attention.sum(0) * self.state[0]


def test_tensors_that_it_stores_may_grow():
    static, plain = to_static(Caching()), Caching()
    for rows in range(1, 7):
        x = tensor(normal(rows, 4))
        assert_close(static(x), plain(x))
        assert_close(static.attention, plain.attention)
    assert static.forward.stats.traces == 2


def adding(x):
    y = x * 2
    y.add_(x.exp())
    y[0] = 1
    F.relu_(y)
    z = paddle.zeros_like(x)
    paddle.assign(y, z)
    return y * z


def stopping(x):
    y = x.exp()
    z = y * 2
    y.stop_gradient = True
    with paddle.no_grad():
        w = x * x
    return z * y * w * x.detach(), y, x.data + 1


def checking(x):
    assert x.shape == x.shape and x.shape[0] > 0
    if x.shape[0] > 100:
        raise ValueError(f"{x.shape[0]} rows are too many")
    return x * 2 if isinstance(x, paddle.Tensor) else None


def measuring(x):
    rows, columns = x.shape
    return x / math.sqrt(columns) * rows**-0.5, rows, x.shape, x.sum().item(), len(x)


def differencing(x):
    """Paddle's `diff` computes with the -1 of an unknown size."""
    return paddle.diff(x)


def limiting(x):
    return x[: min(x.shape[0], 3)] * max(x.shape) / math.sqrt(x.shape[0])


def copying(x):
    return paddle.to_tensor(x) * x + x // 0.3


def defaulting(x):
    rows = x.shape[0]
    return x * (rows // 4 or 1) / ((x > 1).sum() or 1) * rows**-1


class Reversal(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return dy * -ctx.factor


@pytest.mark.parametrize(
    "function", [adding, stopping, checking, measuring, differencing, limiting, copying, defaulting]
)
def test_what_paddles_own_trace_loses(function):
    agree(function, *CALLS)


def test_paddles_own_code_is_not_misled_by_unknown_sizes():
    def taking(x, y):
        return paddle.take_along_axis(x, (y.detach() > 0).astype("int64"), 1)

    calls = [(normal(3, 4), normal(rows, 2)) for rows in (3, 1)]
    agree(taking, *calls, (normal(1, 4), normal(3, 2)), traces=2)
    calls = [(normal(3, 4), normal(3, columns)) for columns in (4, 1)]
    agree(lambda x, y: F.cosine_similarity(x, y), *calls, traces=2)
    agree(lambda x: x.unbind(0), *CALLS, traces=3)


def looking_up(x):
    return x * {3: 1.0, 5: 2.0}.get(x.shape[0], 1.0)


def catching(x):
    try:
        return x * math.log(x.shape[0])
    except Exception:
        return x * math.log(3)


def test_a_size_that_python_needs_is_fixed():
    agree(looking_up, *CALLS, traces=3)
    agree(catching, *CALLS, traces=3)
    agree(lambda x: x * 2 ** (x.shape[0] - 2), *CALLS, left={"elementwise_pow"})
    agree(lambda x: x * (x.shape[0] if isinstance(x.shape[0] + 1, int) else 3), *CALLS)


class Toggling(nn.Linear):
    def forward(self, x):
        self.weight.stop_gradient = True
        y = super().forward(x)
        self.weight.stop_gradient = False
        return y * super().forward(x)


class SometimesNormal(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1D(4)

    def forward(self, x):
        y, count = self.linear(x), paddle.zeros([])
        if x.shape[0] > 2:
            y, count = self.norm(y), count + 1
        return y + self.linear.bias * self.norm.weight.sum() * self.norm.bias.sum(), count


def test_only_what_depends_on_a_source_needs_a_gradient():
    agree(Toggling(4, 4), *CALLS)
    agree(SometimesNormal(), *CALLS, *CALLS)


@pytest.mark.parametrize("rows", [0, 1])
def test_batch_norm_of_too_few_values(rows):
    plain = nn.BatchNorm1D(4)
    static = to_static(copy.deepcopy(plain))
    for x in tensor(normal(3, 4)), tensor(normal(rows, 4)):
        assert_close(static(x), plain(x))
        assert_close(static._mean, plain._mean)


@pytest.mark.parametrize("compile", [to_static, frit.jit])
def test_paddle_grad_may_ask_for_some_sources(compile):
    static = compile(lambda x, y, z: (x * y * z).sum())
    x, y, z = (tensor(np.array([n], "float32")) for n in (2, 3, 5))
    for _ in range(2):
        loss = static(x, y, z)
        found = [paddle.grad(loss, each, retain_graph=True)[0].item() for each in (x, y, z)]
        assert (found, x.grad) == ([15, 10, 6], None)
    loss.backward()
    assert [each.grad.item() for each in (x, y, z)] == [15, 10, 6]


def test_paddles_objects_and_any_container_are_followed():
    schedule = paddle.optimizer.lr.StepDecay(1.0, 1, 0.5)
    normal, queue = paddle.distribution.Normal(ones(4), ones(4)), collections.deque([ones(4)])

    def function(x):
        return normal.log_prob(x) * schedule.get_lr() * queue[0]

    static, x = to_static(function, full_graph=True), ones(4) * 3
    for change in schedule.step, lambda: queue.__setitem__(0, x), lambda: normal.loc.zero_(), int:
        assert_close(static(x), function(x))
        change()


def test_a_sum_that_starts_as_a_number_goes_on():
    totals = {"sum": 0}

    def function(x):
        totals["sum"] += x.sum()
        return x * 2

    static = to_static(function, full_graph=True)
    for rows in range(1, 5):
        static(ones(rows))
    assert totals["sum"].item() == 10


def test_sizes_and_shifts_from_data():
    def function(x, scale, count):
        return F.one_hot(x.argmax(1) % count, count) * scale + x[:, :3].roll(1 - count, 0)

    calls = [(normal(n, 4), normal(n, width), np.array(3)) for n, width in ((1, 1), (5, 1), (2, 3))]
    agree(function, *calls)


def test_a_write_to_an_argument_costs_what_it_touches():
    def write(cache, total, at, row):
        cache[1, at] = row
        cache[0, 2:4] += row
        total.scale_(0.5)
        return cache[1].sum()

    static = to_static(write, full_graph=True)
    ours, theirs = ([tensor(normal(2, 500, 8), False), tensor(normal(900), False)] for _ in "ab")
    for at in 3, 7, 499, 3:
        rest = paddle.to_tensor(at), tensor(normal(8) + at, False)
        version = ours[0].inplace_version
        assert_close(static(*ours, *rest), write(*theirs, *rest))
        assert ours[0].inplace_version > version
    assert_close(ours[0], theirs[0])
    assert_close(ours[1], theirs[1])
    assert static.stats.specializations == 1


@pytest.mark.parametrize("action", ["read", "write", "fill"])
def test_a_subscript_out_of_range_is_an_error(action):
    def function(cache, at):
        if action != "read":
            cache[1, at] = cache[0, 0] if action == "write" else 2.0
        return (cache[1, at] if action == "read" else cache).sum()

    static = to_static(function, full_graph=True)
    for at in 5, -6:
        with pytest.raises(IndexError, match=str(at)):
            static(paddle.ones([2, 5, 3]), paddle.to_tensor(at))
    for at in 4, -5:
        calls = (f(paddle.ones([2, 5, 3]), paddle.to_tensor(at)) for f in (static, function))
        assert_close(*calls)


def test_jit_updates_a_donated_tensor():
    x = ones(9)
    y = frit.jit(lambda x: x * 2, donate_argnums=0)(x)
    assert (y.data_ptr(), y.tolist(), x.inplace_version) == (x.data_ptr(), [2] * 9, 1)


def test_a_gradient_goes_through_integers_as_in_paddle():
    agree(lambda x: (x * 3).astype("int64").astype("float32") * x * 9, *CALLS, left={"cast"})


def test_a_pylayer_keeps_its_gradient():
    agree(lambda x: Reversal.apply(x.exp(), 3) * x, *CALLS, left={"call"})


def test_an_argument_is_changed_in_place():
    def function(x, y):
        return x.add_(y * 2), y + x

    static = to_static(function)
    for rows in 2, 3, 4:
        x, y = ones(rows), ones(rows)
        same, total = static(x, y)
        assert same is x and (x.tolist(), total.tolist()) == ([3] * rows, [4] * rows)
    assert static(x, x[:])[1].tolist() == [18] * 4


def test_squeeze_follows_the_sizes():
    shapes = (3, 1, 4), (3, 2, 4), (1, 1, 4), (5, 1, 2), (4, 6, 2)
    static = to_static(lambda x: (x * 2).squeeze(1).exp(), full_graph=True)
    for shape in shapes:
        x = tensor(normal(*shape))
        assert_close(static(x), (x * 2).squeeze(1).exp())
    assert static.stats.traces == 2


def test_a_result_that_is_not_used_gives_no_gradient():
    static = to_static(lambda x, y, z: (x * 2, (y * 0).log() * z.detach()))
    for _ in range(2):
        x, y, z = (ones(3, needs_gradient=True) for _ in range(3))
        static(x, y, z)[0].sum().backward()
        assert (x.grad.tolist(), y.grad, z.grad) == ([2] * 3, None, None)
    with paddle.no_grad():
        assert all(result.stop_gradient for result in static(x, y, z))


CHANGES = [lambda t: t.detach().zero_(), lambda t: t.set_value(np.zeros(3, "float32"))]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("compile", [to_static, frit.jit])
def test_a_change_before_the_backward_pass_does_no_harm(compile, change):
    static = compile(lambda x: (x.sin(), x.exp()))
    for _ in range(2):
        x = ones(3, needs_gradient=True)
        sine, power = static(x)
        loss = (sine + power).sum()
        for each in x, sine, power:
            change(each)
        loss.backward()
        assert x.grad.tolist() == pytest.approx([math.cos(1) + math.e] * 3)


def test_a_parameter_that_changes_before_the_backward_pass_is_an_error():
    layer = to_static(nn.Linear(3, 3))
    loss = layer(ones(2, 3, needs_gradient=True)).sum()
    layer.weight.detach().zero_()
    with pytest.raises(Exception, match="changed in place since the forward pass"):
        loss.backward()


@pytest.mark.parametrize("compile", [to_static, frit.jit])
def test_what_paddles_pylayer_cannot_do_is_an_error(compile):
    static, x = compile(lambda x: x.sin()), ones(3, needs_gradient=True)
    loss = static(x).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(Exception, match="only once, even with retain_graph"):
        loss.backward()
    with pytest.raises(Exception, match="twice, as create_graph"):
        paddle.grad(static(x).sum(), x, create_graph=True)


def test_a_result_frees_what_it_saved():
    static, x = to_static(lambda x: F.softmax(x).sin()), ones(3, needs_gradient=True)

    def calls():
        static(x)
        return sum(type(item).__name__ == "Call" for item in gc.get_objects())

    calls()
    gc.collect()
    assert calls() == calls()


def test_a_layer_is_freed():
    layer = to_static(Scaled())
    layer(ones(2, 4))
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def through_numpy(x):
    return x * float(x.numpy().sum())


def drawing(x):
    return x * random.random()


def through_a_view(x):
    y = x * 2
    y[0].add_(x[1])
    return y


SEEN = []


def collecting(x):
    SEEN.append(x * 2)
    return SEEN[-1] + 1


def collecting_unread(x):
    SEEN.append(x * 2)
    return x + 1


def aliasing(x):
    row, rows = x[0] * 1, []
    for _ in range(x.shape[0] - 2):
        row[0] = row[0] * 2
        rows.append(row)
    return row


HIDDEN = {ones(4)}


def hiding(x):
    return x * sum(each * 2 for each in HIDDEN)


def differentiating(x):
    return paddle.grad((x * x).sum(), x, create_graph=True)[0]


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (through_numpy, r"Paddle cannot trace it: .*numpy.*test_paddle_function.py:\d+"),
        (drawing, "draws from"),
        (through_a_view, "another view"),
        (collecting, "adds tensors to the list SEEN"),
        (collecting_unread, "adds tensors to the list SEEN"),
        (aliasing, "a tensor that a list holds"),
        (hiding, "a tensor that frit cannot find"),
        (differentiating, "dynamic mode has no op"),
    ],
)
def test_what_cannot_be_traced_runs_in_dynamic_mode_with_one_warning(function, why):
    static = to_static(function)
    SEEN.clear()
    with pytest.warns(UserWarning, match=why) as caught:
        for (array,) in CALLS:
            random.seed(0)
            got = static(tensor(array))
            random.seed(0)
            assert_close(got, function(tensor(array)))
    assert [x.filename for x in caught if "frit" in str(x.message)] == [__file__]
    assert all(type(x) is paddle.Tensor for x in SEEN) and len(SEEN) in (0, 2 * len(CALLS))
    with pytest.raises(frit.Error, match="cannot be compiled whole"):
        to_static(function, full_graph=True)(tensor(array))


class Counting(nn.Layer):
    steps, width = 0, None

    def forward(self, x, counts):
        if self.width is None:
            self.width = 2
        if counts:
            self.steps += 1
        return x * self.steps + self.width


def test_state_that_it_reads_and_changes():
    layer = to_static(Counting())
    assert [layer(ones(1), False).item() for _ in range(3)] == [2, 2, 2]
    assert layer.forward.stats.graph_compiles == 1
    with pytest.warns(UserWarning, match="changes self.steps, which it also reads"):
        assert [layer(ones(1), True).item() for _ in range(4)] == [3, 4, 5, 6]


def test_a_number_that_keeps_changing_ends_in_dynamic_mode():
    static = to_static(lambda x, n: x if n else x + 1)
    with pytest.warns(UserWarning, match="a number among its arguments has changed again"):
        assert [static(ones(1), n).item() for n in range(20)] == [2] + [1] * 19
    assert static.stats.traces == 16


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        (lambda x: x @ ones(4, 2), ones(3, 5), "must be equal|should be equal"),
        (lambda x: F.embedding(x.astype("int64"), ones(2, 2)), ones(3, 4) * 7, "expected >= 0"),
        (checking, ones(101, 4), "101 rows are too many"),
    ],
)
def test_a_bad_call_raises_dynamic_modes_error(function, bad, error, is_first):
    static, good = to_static(function), ones(3, 4)
    if not is_first:
        static(good)
    with pytest.raises(ValueError, match=error):
        static(bad)
    assert_close(static(good), function(good))
    assert static.report.fused and not static.report.failures


def test_a_call_that_fails_changes_no_buffer():
    norm = nn.BatchNorm1D(4)
    static = to_static(lambda x, label: F.cross_entropy(x, label) + norm(x).sum())
    static(tensor(normal(3, 4)), paddle.to_tensor([0, 1, 2]))
    before = norm._mean.tolist()
    with pytest.raises(IndexError, match="label value"):
        static(tensor(normal(3, 4)), paddle.to_tensor([0, 1, 9]))
    assert norm._mean.tolist() == before


def test_input_spec_is_checked():
    static = to_static(lambda x, y: x + y["a"], [InputSpec([None, 4]), {"a": InputSpec([4])}])
    assert static(np.ones((2, 4), "float32"), y={"a": ones(4)}).tolist() == [[2] * 4] * 2
    with pytest.raises(
        frit.Error, match=r"x is float32\[2, 1\], but input_spec says float32\[-1, 4"
    ):
        static(ones(2, 1), {"a": ones(4)})
    with pytest.raises(frit.Error, match="deny has 'sofmax'"):
        to_static(deny=["sofmax"])


@dataclasses.dataclass
class Batch:
    x: paddle.Tensor
    name: str


class Decorated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner, self.__bias = to_static(nn.Linear(4, 2)), 1

    @to_static
    def forward(self, batch, *, twice=False):
        y = self.limited(self.inner(batch.x))
        return {"y": y * 2 if twice else y, "name": batch.name, "none": None}

    @functools.partial(to_static, input_spec=[InputSpec([None, 2])])
    @paddle.no_grad()
    def limited(self, y):
        if y.sum() > 0:
            y = y - self.__bias
        return y


def test_methods_nest_and_take_containers():
    first, batch = Decorated(), Batch(tensor(normal(3, 4)), "a")
    for layer in first, Decorated(), copy.deepcopy(first):
        layer.inner.bias.set_value(np.full(2, 99, "float32"))
        want = (batch.x @ layer.inner.weight + 98).detach()
        for _ in range(2):
            got = layer(batch, twice=True)
            assert_close(got.pop("y"), want * 2)
            assert got == {"name": "a", "none": None}
    assert (first.forward.stats.traces, first.forward.stats.graph_compiles) == (3, 1)


def test_a_compiled_layer_can_be_saved(tmp_path):
    layer, x = to_static(nn.Sequential(nn.Linear(4, 2), nn.Tanh())), ones(3, 4)
    want = layer(x)
    paddle.jit.save(layer, str(tmp_path / "model"), [InputSpec([None, 4])])
    np.testing.assert_allclose(paddle.jit.load(str(tmp_path / "model"))(x), want, rtol=1e-5)
    assert_close(layer(x), want)


def test_threads_share_one_trace():
    layer, results = to_static(Scaled().eval()), {}

    def run(rows):
        results[rows] = layer(ones(rows, 4))

    threads = [threading.Thread(target=run, args=(rows,)) for rows in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for rows in range(1, 5):
        assert_close(results[rows], Scaled.forward(layer, ones(rows, 4)))
    assert layer.forward.stats.traces == 1


def explained(x):
    y = F.softmax(x * 2)
    while y.sum() < 100:
        y = y * 3
    return y.cumprod(1)


def test_explain_and_the_dump_name_the_users_lines(tmp_path):
    first, x = explained.__code__.co_firstlineno, tensor(normal(3, 4))
    text = str(frit.explain(explained, x))
    assert f"1 softmax ({__file__}:{first + 1})" in text
    assert f"cumprod: frit has no lowering for it ({__file__}:{first + 4})" in text
    static = to_static(explained, deny=["softmax"])
    assert ("softmax", "it is in the deny list") in frit.explain(static, x).fallbacks
    static(x)
    static.dump(tmp_path)
    lines = (tmp_path / "program1/backward/region0/lines.txt").read_text()
    assert f"{__file__}:{first + 3}: scale: v" in lines


def branching(x):
    if x.sum() > 0:
        x = x.exp()
    while x.sum() < 100:
        x = x * x + 1
    return x


def test_branches_and_loops_have_the_users_lines(tmp_path):
    frit.explain(branching, tensor(normal(3, 4))).dump(tmp_path)
    first, lines = (
        branching.__code__.co_firstlineno,
        (tmp_path / "program0/forward/lines.txt").read_text(),
    )
    assert f"{__file__}:{first + 1}: if" in lines and f"{__file__}:{first + 3}: while" in lines


def test_jit_takes_part_in_autograd_and_takes_paddles_dtypes():
    w = tensor(np.array([1, 2], "float32"))
    jitted = frit.jit(lambda x: ((x * w).cast(paddle.float64).sum(), x.dtype == paddle.float32))
    x = ones(2, needs_gradient=True)
    total, is_f32 = jitted(x * 3)
    (total + w.sum()).backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([3, 6], [4, 4])
    assert total.dtype == paddle.float64 and is_f32


SCRIPT = """
import os, frit, paddle

def threads():
    return len(os.listdir("/proc/self/task"))

x = paddle.ones([512, 512])
x @ x
before, x.stop_gradient = threads(), False
frit.paddle.to_static(lambda x: x.view(-1, 4).exp().sum(), full_graph=True)(x).backward()
print(round(x.grad[0, 0].item(), 3), threads() - before)
"""


def test_frit_works_on_paddles_threads_and_without_assertions():
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-O", "-c", SCRIPT]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "2.718 0\n", done.stderr
