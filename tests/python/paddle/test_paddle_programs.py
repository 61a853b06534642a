"""Whole programs, at several sizes from one trace."""

import contextlib
import copy

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.static import InputSpec
from paddle.tensor import array_read, array_write, create_array
from paddle.tensor.manipulation import tensor_array_to_tensor

from frit.paddle import to_static
from tests.docs import test_manual as manual
from tests.python.paddle.checks import agree, assert_close, normal, tensor


class Predictor(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 16)

    def forward(self, x, mask, label):
        x = x[mask.unsqueeze(-1).expand_as(x)].reshape((-1, 8))
        return F.cross_entropy(self.linear(x).view(-1, 16), label)


def test_the_predictor_is_one_program():
    def batch(b, s):
        mask = normal(b, s) > -0.5
        return normal(b, s, 8), mask, np.arange(mask.sum()) % 16

    static = agree(Predictor(), batch(2, 5), batch(3, 40), batch(1, 7))
    assert static.stats.graph_compiles == 1


def test_the_manuals_example(capsys):
    manual.run_python(manual.ROOT / "docs/paddle.md", {"__name__": "manual"}, capsys)


def sequences(*sizes):
    return [[normal(*size)] for size in sizes]


@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_an_array_that_a_loop_fills_becomes_a_tensor(axis, stacks):
    def function(x):
        array, i, h = create_array("float32"), paddle.zeros([1], "int64"), x[0]
        while i < x.shape[0]:
            h = paddle.tanh(h + x[i[0]])
            array_write(h, i, array)
            i = i + 1
        joined, sizes = tensor_array_to_tensor(array, axis, stacks)
        return joined * array_read(array, i - 1).sum(), sizes

    static = agree(function, *sequences((3, 2, 4), (1, 5, 3), (6, 1, 2)))
    assert static.stats.graph_compiles == 1


class DynamicRnn(nn.Layer):
    def __init__(self, stops):
        super().__init__()
        self.stops, self.inner, self.outer = stops, nn.Linear(4, 6), nn.Linear(6, 6)

    def forward(self, x):
        sizes = paddle.shape(x)
        steps, batch = sizes[0], sizes[1]
        if self.stops:
            steps.stop_gradient = batch.stop_gradient = True
        h, outputs = paddle.zeros([batch, 6]), []
        for t in range(steps):
            h = paddle.tanh(self.inner(x[t]) + self.outer(h))
            outputs.append(h)
        return paddle.stack(outputs, 1), h


@pytest.mark.parametrize("stops", [False, True])
def test_a_dynamic_rnn(stops):
    static = agree(DynamicRnn(stops), *sequences((3, 2, 4), (1, 5, 4), (9, 1, 4)))
    assert static.stats.graph_compiles == 1


def growing(x):
    while x.shape[0] < 20:
        x = paddle.concat([x, x.sin()])
    return x.sum(0)


def branching(x):
    if x.shape[0] > 2:
        y = x[1:].exp()
    elif x.sum() > 0:
        y = x * 3
    else:
        y = x.tanh()
    return y * 2


def breaking(x):
    total = paddle.zeros_like(x[0])
    t = 0
    while t < x.shape[0]:
        if x[t].sum() > 1.5:
            break
        total = total * 0.5 + x[t]
        t += 1
    return total * x[0]


def decoding(x):
    for _ in range(5):
        x = x * 1.5
        if x.abs().sum() > 12:
            break
    while True:
        x = x / 2
        if x.abs().sum() < 3:
            break
    rows = []
    for t in range(x.shape[0]):
        rows.append(x[t].exp())
    return paddle.stack(rows, -1), paddle.stack(rows, 1)


def filling(x):
    out = paddle.zeros_like(x)
    for t in range(x.shape[0]):
        out[t] = x[t] * t + out[t - 1]
    return out


def stopping_after_an_array(x):
    rows = []
    for t in range(x.shape[0]):
        rows.append(x[t] * 2)
    y = paddle.concat(rows) * rows[-1].sum()
    with paddle.no_grad():
        z = y * y
    return y * z


@pytest.mark.parametrize(
    "function", [growing, branching, breaking, decoding, filling, stopping_after_an_array]
)
def test_control_flow(function):
    agree(function, *sequences((3, 4), (2, 3), (1, 5), (7, 2), (2, 6)))


def test_a_loop_that_holds_an_op_of_paddles_runs_in_python():
    def function(x):
        best, h = [], x[0]
        for t in range(x.shape[0]):
            h = (h * 0.5 + x[t]).sort().tanh()
            best.append(h)
        if h.sum() > 0:
            h = h.cumprod(0) + 1
        best.pop()
        return paddle.stack([h, h]).sum() * paddle.stack(best[1:]), len(best) + h.sum()

    static = agree(
        function,
        *sequences((3, 4), (5, 2), (4, 6)),
        left={"while", "if", "argsort", "cumprod", "array_pop", "array_slice"}
        | {"array_write", "array_join"},
    )
    assert static.report.fused["tanh"] == 1


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        ([None, None, None], [(3, 4, 5), (1, 9, 70)]),
        ([None, None, 40], [(3, 4, 40), (2, 1, 40)]),
        ([30, 200, None], [(30, 200, 3), (30, 200, 1)]),
        ([], [(), ()]),
    ],
)
def test_softmax(spec, sizes):
    static = agree(lambda x: F.softmax(x), *sequences(*sizes), input_spec=[InputSpec(spec)])
    assert static.stats.graph_compiles == 1


@contextlib.contextmanager
def in_f64():
    """In f32, the norms of a few elements would magnify every rounding."""
    paddle.set_default_dtype("float64")
    try:
        yield
    finally:
        paddle.set_default_dtype("float32")


class Norms(nn.Layer):
    def __init__(self):
        super().__init__()
        self.batch, self.instance = nn.BatchNorm2D(4, momentum=0.7), nn.InstanceNorm2D(4)
        self.last, self.group = nn.BatchNorm2D(4, data_format="NHWC"), nn.GroupNorm(2, 4)

    def forward(self, x):
        y = F.elu(self.instance(x) + self.batch(x)) * self.group(x)
        y = self.last(y.transpose([0, 2, 3, 1])).flatten(1, 2)
        return y.bmm(y.transpose([0, 2, 1])).unsqueeze(1).squeeze(1)


@pytest.mark.parametrize("training", [True, False])
def test_norms_and_their_statistics(training):
    with in_f64():
        layer = Norms().train(training)
    shapes = (3, 4, 2, 5), (2, 4, 3, 3), (1, 4, 6, 2)
    static = agree(layer, *([normal(*shape, dtype="float64")] for shape in shapes))
    assert static.stats.graph_compiles == 1


@pytest.mark.parametrize("cell", [nn.SimpleRNNCell, nn.LSTMCell, nn.GRUCell])
def test_paddles_own_loop_over_a_cell(cell):
    agree(nn.RNN(cell(4, 5)), *sequences((2, 3, 4), (1, 6, 4)))


def trains_alike(layer, shapes, left, tolerance, optimizer=paddle.optimizer.Momentum):
    static = to_static(copy.deepcopy(layer), full_graph=True)
    runs = []
    for model in static, layer:
        paddle.seed(3)
        dtype = model.parameters()[0].dtype
        update, seen = optimizer(0.01, parameters=model.parameters()), []
        for shape in shapes:
            y = paddle.utils.flatten(model(tensor(normal(*shape), False).astype(dtype)))[0]
            loss = F.mse_loss(y, tensor(normal(*y.shape), False).astype(y.dtype))
            loss.backward()
            update.step()
            update.clear_grad()
            seen.append(loss.detach())
        with paddle.no_grad():
            seen += paddle.utils.flatten(
                model.eval()(tensor(normal(*shapes[0]), False).astype(dtype))
            )
        runs.append(seen + [x.detach() for x in model.state_dict().values()])
    assert list(static.state_dict()) == list(layer.state_dict())
    for pair in zip(*runs, strict=True):
        assert_close(*pair, tolerance)
    report = static.forward.report
    assert {op for op, _ in report.fallbacks} == left and not report.failures
    assert static.forward.stats.traces == 2


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_a_transformer_trains(dropout):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, dropout), 2)
    shapes = [(2, 5, 16), (3, 9, 16), (1, 4, 16)]
    trains_alike(encoder, shapes, {"dropout"} if dropout else set(), 5)


def test_an_lstm_trains():
    trains_alike(
        nn.LSTM(4, 6, 2), [(2, 5, 4), (3, 9, 4), (1, 1, 4)], {"rnn"}, 5, paddle.optimizer.AdamW
    )


def test_resnet_trains():
    with in_f64():
        model = paddle.vision.models.resnet18(num_classes=5)
    trains_alike(model, [(3, 3, 32, 32), (2, 3, 48, 40)], {"pool2d"}, 1e3)
