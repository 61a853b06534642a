"""Each lowering, and the call of each op in Paddle, against dynamic mode."""

import math

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from frit.paddle import to_static
from frit.paddle.lowering.table import LOWERINGS
from tests.python.paddle.checks import agree, assert_close, normal, step, tensor

C = paddle._C_ops
SHAPES = [(3, 4, 5), (2, 6, 7)]


def whole(x):
    """Small integers of both signs."""
    return (x.detach() * 3).astype("int64")


def index(x, size):
    return whole(x) % size


def assigned(x, where, value):
    y = x * 2
    y[where] = value
    return y


def unary(*names, module=paddle):
    return lambda x, y: [getattr(module, name)(x) for name in names]


def binary(*names):
    return lambda x, y: [getattr(paddle, name)(x, y[:, :1]) for name in names]


CASES = {
    "math": unary("exp", "expm1", "sin", "cos", "tanh", "erf", "abs", "square", "reciprocal"),
    "roots": lambda x, y: unary("log", "log1p", "log2", "log10", "sqrt", "rsqrt")(x * x + 1, y),
    "rounding": unary("floor", "ceil", "round", "sign", "isnan", "isinf", "isfinite"),
    "activations": unary("relu", "relu6", "sigmoid", "silu", "swish", "hardswish", module=F),
    "more_activations": unary("elu", "selu", "softplus", "mish", "log_sigmoid", "gelu", module=F),
    "settings": lambda x, y: [
        *(F.gelu(x, True), F.elu(x, 0.3), F.leaky_relu(x, 0.2), F.softplus(x, 2, 1)),
        *(F.hardtanh(x, -0.5, 0.3), F.hardsigmoid(x * 3), x.clip(-0.5), x.clip(y.min(), 0.2)),
        *(F.prelu(x, y[0, 0, 0].reshape([1])), F.swiglu(x, y), F.dropout(x, 0.3, training=False)),
        F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
    ],
    "binary": binary("add", "subtract", "multiply", "divide", "maximum", "minimum", "remainder"),
    "comparisons": binary(
        "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"
    ),
    "numbers": lambda x, y: [1 - x, 2 / x, x**3, 2**x, x.abs() ** y, -x, x / 3, x % 0.7, x > 0.1],
    "scale": lambda x, y: [x.scale(0.3, 2, False), x.scale(y[0, 0, :1].detach()), x + 0.1],
    "integers": lambda x, y: [
        *(whole(x) // 2, whole(x) % -3, whole(x) / 2, whole(x) * 16777217 + 33554433),
        *(
            whole(x).scale(2.5, 1.5),
            whole(x) & whole(y),
            whole(x) | whole(y),
            whole(x) ^ whole(y),
            ~whole(x),
        ),
        *(whole(x).abs(), whole(x).clip(-1, 2), whole(x).astype("int32").sum(1), (x > 0).sum()),
    ],
    "logic": lambda x, y: [
        *(paddle.logical_and(x > 0, y > 0), paddle.logical_or(x, y), paddle.logical_not(x > 0)),
        *(paddle.logical_xor(x > 0, y > 0), (x > 0).any(1), (x > -2).all(), (x > 0) | (y > 0)),
    ],
    "choices": lambda x, y: [paddle.where(x > 0, x, y[:1]), x.masked_fill(y[0] > 0, -3.0)],
    "creation": lambda x, y: [
        x + paddle.zeros(x.shape) + paddle.ones_like(y) + paddle.full([x.shape[1], 1], 0.1),
        x * paddle.arange(x.shape[2], dtype=x.dtype)
        + paddle.arange(1, 2 * x.shape[2], 2).astype(x.dtype),
        x[..., :3] * paddle.to_tensor([0.5, -2, 3], x.dtype),
        paddle.add_n([x, y, x]) / x.numel() * paddle.full_like(x, 2.5),
    ],
    "sums": lambda x, y: [x.sum(), x.sum([0, 2], keepdim=True), x.mean(-1), C.mean_all(x)],
    "extremes": lambda x, y: [
        x.max(1),
        x.min(),
        x.amax([0, 1]),
        x.amin(0),
        x.argmax(1),
        x.argmin(),
    ],
    "norms": lambda x, y: [
        *(x.prod(1), x.logsumexp(-1), x.norm(2, 1), x.norm(1, -1, True), F.normalize(x)),
        *(C.squared_l2_norm(x), x.cumsum(1), x.cumsum()),
    ],
    "products": lambda x, y: [
        *(x @ y[0].T, paddle.matmul(x, y, True), x @ y[0, 0], x[0, 0] @ y[0, 0], x[0].mv(y[0, 0])),
        *(x.bmm(y.transpose([0, 2, 1])), x[0].dot(y[0]), C.linear_v2(x, y[0].T, y[0, :, 0], False)),
    ],
    "shapes": lambda x, y: [
        z * 2
        for z in (
            *((x + y).reshape([0, -1]), (x + y).reshape([x.shape[1], -1, x.shape[0]])),
            *((x + y).flatten(1), x.sum().flatten(), (x + y).unsqueeze([0, -1, 2])),
            *(x[:, :1].squeeze(1), (x + y).squeeze(1), x[:1, :, :1].squeeze(), (x + y).view(-1)),
        )
    ],
    "slices": lambda x, y: [
        *(x[1], x[-1, 1:], x[:, 1:-1, :99], x[..., ::2], x[:, ::-1], x[:, 3:0:-2], x[:, -1:-9:-1]),
        *(x[:, : x.shape[0]], x[:, x.shape[0] - 1], x[:, -x.shape[0] :], x[None, :, 5:2]),
        *(x[index(y[0, 0, 0], 2) - 1], x[:, index(y[0, 0, 0], 2) - 3 :]),
    ],
    "assignments": lambda x, y: [
        *(assigned(x, 0, 1.5), assigned(x, (slice(None), -1), y[:, 0]), assigned(x, y > 0, 0)),
        assigned(x, (slice(1, None), slice(None, None, 2)), y[0, 0]),
        assigned(x, (..., slice(x.shape[0])), y[..., :1]),
        assigned(x, index(y[0, 0, 0], 2), y[0]),
    ],
    "joins": lambda x, y: [
        *(paddle.concat([x, y[:, 1:]], 1), paddle.stack([x, y], -1), *x.split([1, -1, 1], 1)),
        *(
            *x.chunk(2, 1),
            *paddle.unbind(paddle.stack([x, y]) * 2),
            *paddle.meshgrid(x[0, 0], y[0, :, 0]),
        ),
    ],
    "repeats": lambda x, y: [
        *(x[:, :1].expand([2, -1, 3, -1]), x[:1].expand_as(y), x.tile([2, 1]), x.flip([0, 2])),
        *(x.roll(2, 1), x.roll(-3), x.tril(1), x.triu(), F.pad(x, [0, 1, 2, 0, 1, 1], value=2)),
        F.pad(x, [1, 2], data_format="NCL"),
        F.interpolate(x[None], scale_factor=2),
    ],
    "gathers": lambda x, y: [
        *(x.gather(index(y[0, 0], 4) - 2, 1), x.gather(index(y[0, 0, 0], 2))),
        *(x.index_select(index(y[0, 0], 4) - 2, 2), x.gather_nd(index(y[..., :2], 4) - 2)),
        *(C.take_along_axis(x, index(y, 4) - 1, 1), x[0].index_sample(index(y[0], 3))),
        paddle.scatter_nd_add(x, index(y[0, :, :2], 2).reshape([-1, 2]), y[0]),
    ],
    "lookups": lambda x, y: [
        *(
            F.embedding(index(y, 2), x[0, :2].reshape([2, -1])),
            F.embedding(index(y, 3), x[0, :3, :2].reshape([3, 2]), padding_idx=1),
        ),
        *(F.one_hot(index(y, 3), 5), F.label_smooth(x), x[y > 0], x.masked_select(y[0] > 0)),
        (x > 0).nonzero(),
    ],
    "softmax": lambda x, y: [
        F.softmax(x),
        F.softmax(x, 1),
        F.log_softmax(x, 0),
        F.softmax(x.sum()),
    ],
    "cross_entropy": lambda x, y: [
        F.cross_entropy(x[0], index(y[0, :, 0], 3)),
        F.cross_entropy(x, index(y[..., 0], 3), ignore_index=1, reduction="none"),
        F.cross_entropy(x, (index(y[..., 0], 2) * -100), reduction="mean"),
        F.cross_entropy(x, index(y[:, :1], 3), axis=1, reduction="sum"),
        F.cross_entropy(x, y.detach().abs(), soft_label=True),
    ],
    "losses": lambda x, y: [
        *(F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y)),
        F.binary_cross_entropy_with_logits(x, (y > 0).astype(x.dtype)),
    ],
    "normalizations": lambda x, y: [
        C.layer_norm(x, y[0, 0], y[1, 0], 1e-5, 2),
        C.layer_norm(x, y[0].flatten(), None, 1e-3, 1),
        F.adaptive_avg_pool2d(x[None], 1),
    ],
}


def arguments(dtype):
    return [(normal(*shape, dtype=dtype), normal(1, *shape, dtype=dtype)[0]) for shape in SHAPES]


@pytest.mark.parametrize("name", CASES)
def test_a_lowering_agrees_with_dynamic_mode(name):
    agree(CASES[name], *arguments("float32"))


@pytest.mark.parametrize("name", ["numbers", "scale", "creation", "softmax", "cross_entropy"])
def test_f64_keeps_the_digits_of_pythons_numbers(name):
    agree(CASES[name], *arguments("float64"))


@pytest.mark.parametrize("name", CASES)
def test_a_denied_op_runs_in_paddle(name):
    every = [op for op in LOWERINGS if op not in ("stop", "outline")]
    static = to_static(CASES[name], deny=every, full_graph=True)
    for arrays in arguments("float32"):
        for pair in zip(step(static, arrays, {}), step(CASES[name], arrays, {}), strict=True):
            assert_close(*pair)
    assert not static.report.fused and not static.report.failures


EDGES = np.array([-math.inf, -100, -6, -3, -1, -0.5, 0, 0.5, 1, 1.5, 3, 3, 6], "float32")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [F.relu(x), F.relu6(x), F.hardtanh(x), F.hardsigmoid(x), x.clip(-1, 1)],
        lambda x: [f(x[1:]) for f in (F.leaky_relu, F.elu, F.hardswish, paddle.abs, paddle.round)],
        lambda x: [
            x.maximum(x[6]),
            x.minimum(x[8]),
            x[:-1].max(),
            x[6:7].norm(2, 0),
            x[1:].abs().sqrt(),
        ],
        lambda x: [F.softmax(x).log(), F.log_softmax(x), F.softmax(x) * F.softmax(x).log()],
        lambda x: F.cross_entropy(x[1:].tile([2, 1]), paddle.to_tensor([0, 3])),
    ],
)
def test_ties_bounds_and_far_logits_are_as_in_paddle(function):
    agree(function, [EDGES])


def test_nan_is_as_in_paddle():
    def function(x):
        return F.relu(x), F.relu6(x), x.sign(), x.argmax(), x.argmin(), x.max(), F.softmax(x)

    x = tensor(np.array([1, math.nan, 3, -2], "float32"), False)
    for pair in zip(to_static(function, full_graph=True)(x), function(x), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x, y: (x * 2).topk(x.shape[0])[0].exp(), {"topk"}),
        (lambda x, y: paddle.einsum("abc,adc->abd", x * 2, y).tanh(), {"einsum"}),
        (lambda x, y: x.scatter(paddle.to_tensor([1, 1]), y[:2] * 2) + 1, {"scatter"}),
        (lambda x, y: F.max_pool2d(x[None].exp(), 2, ceil_mode=True) + 1, {"pool2d"}),
        (
            lambda x, y: F.interpolate(x[None] * 2, y.shape[:2], mode="bilinear"),
            {"bilinear_interp"},
        ),
        (lambda x, y: F.dropout(x * 2) + paddle.rand(x.shape), {"dropout", "uniform"}),
        (lambda x, y: paddle.fft.rfft(x * 2).abs() + 1, {"fft_r2c", "abs"}),
        (lambda x, y: (x * 2).sort(1).cumprod(2) + y, {"argsort", "cumprod"}),
        (lambda x, y: whole(x).unique() + 1, {"unique"}),
        (lambda x, y: (whole(x).astype("int16") + 1).astype("int64") * 2, {"cast", "scale"}),
    ],
)
def test_what_frit_lacks_runs_in_paddle_between_regions(function, left):
    assert agree(function, *arguments("float32"), left=left).report.fused
