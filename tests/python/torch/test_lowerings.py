"""Where a lowering could easily differ from ATen's kernel: edge values, and what is refused."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import frit
from frit._support.report import Report
from frit._torch.backend import Compiler
from tests.python.torch.single_calls import SingleCalls, attempt

BYTES = torch.tensor([0, 3, 100, 255], dtype=torch.uint8)
HALVES = torch.tensor([700, -0.1, 1000, 3], dtype=torch.float16)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function):
    report = Report()
    backend = Compiler(None, report)
    return torch.compile(function, backend=backend, dynamic=True, fullgraph=True), report


def exactly(found, expected):
    assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_are_whole_at_powers_of_the_base(dtype):
    function, _ = compiled(lambda x, y: (x.log2(), y.log10()))
    twos, tens = range(-149, 128), range(-37, 39)
    x = torch.tensor([2.0**k for k in twos], dtype=dtype)
    y = torch.tensor([float(f"1e{k}") for k in tens], dtype=dtype)
    exactly(function(x, y), (torch.tensor(twos, dtype=dtype), torch.tensor(tens, dtype=dtype)))
    above = x.nextafter(torch.tensor(math.inf, dtype=dtype))
    exactly(function(above, y)[0].floor(), above.log2().floor())


@pytest.mark.only_on("cpu")
@pytest.mark.skipif(torch.__version__ < "2.14", reason="eager refuses bounds beyond the dtype")
def test_numbers_and_0d_tensors_are_narrowed_only_where_eager_narrows_them():
    def mixed(u, h, wide, small):
        clamped = u.clamp(0, 256), u.clamp(-1, 5), u.clamp_max(300), F.hardtanh(u, 0.5, 256.5)
        wrapped = u == -1, u < 256, u < wide, u.minimum(wide), F.threshold(u, 2.5, 7)
        scaled = h / wide, h * small, h // small, h % 0.1, h.fmod(0.1)
        return *clamped, *wrapped, *scaled, (h.float() * 100).mean(dtype=torch.float16) // 64

    function, report = compiled(mixed)
    args = BYTES, HALVES, torch.tensor(70_000), torch.tensor(0.1)
    exactly(function(*args), mixed(*args))
    assert not report.fallbacks


def test_frits_own_ops_take_bounds_and_comparisons_by_value():
    def bounded(x, low, high):
        limited = frit.clamp(x, low, high), frit.minimum(x, high), frit.maximum(low, x)
        return *limited, x < high, x == low

    expected = BYTES, BYTES, BYTES, torch.ones(4, dtype=bool), torch.zeros(4, dtype=bool)
    exactly(frit.jit(bounded)(BYTES, -1, 256), expected)
    exactly(frit.jit(lambda x: bounded(x, -1, 256))(BYTES), expected)


def test_frits_own_ops_do_not_round_a_scalar_to_a_half_type():
    divided = frit.jit(lambda x, n: x / n)
    exactly(divided(HALVES, 70_000), HALVES / 70_000)
    exactly(divided(HALVES, torch.tensor(70_000)), HALVES / 70_000)


def test_a_mean_into_a_half_type_takes_elements_beyond_it():
    function, _ = compiled(lambda x: x.mean(dtype=torch.float16))
    exactly(function(torch.tensor([2.0**17, 0, 0, 0])), torch.tensor(2.0**15).half())


def test_a_huber_loss_has_its_inputs_dtype():
    function, _ = compiled(lambda x, target: F.huber_loss(x, target))
    assert_close(function(HALVES, torch.ones(4)), F.huber_loss(HALVES, torch.ones(4)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equal_elements_normalise_to_zero(dtype):
    def norms(x):
        return (
            F.layer_norm(x, x.shape[2:], eps=1e-12),
            F.group_norm(x, 1, eps=1e-12),
            F.instance_norm(x, eps=1e-12),
            F.batch_norm(x, None, None, training=True, eps=1e-12),
            x.var(),
            x.std(2),
        )

    function, report = compiled(norms)
    for length in 5, 768, 100_003:
        for value in 0.1, -12345.678:
            for result in function(torch.full((2, 3, length), value, dtype=dtype)):
                assert not result.any()
    assert not report.fallbacks


def test_a_spread_of_a_few_ulp_is_still_normalised():
    x = torch.tensor([1e7, 1e7 + 1, 1e7 + 2]).repeat(2, 257)
    function, _ = compiled(lambda x: F.layer_norm(x, x.shape[1:]))
    assert_close(function(x), F.layer_norm(x.double(), x.shape[1:]).float())


@pytest.mark.parametrize(
    "norm",
    [
        lambda x, w: F.layer_norm(x, (8,), w),
        lambda x, w: F.group_norm(x, 2, w),
        lambda x, w: F.batch_norm(x, None, None, w, training=True),
        lambda x, w: F.batch_norm(x, torch.zeros(8), torch.ones(8), w, training=True),
    ],
)
@pytest.mark.only_on("cpu")
def test_a_half_tensors_statistics_are_saved_as_wide_as_its_weight(norm):
    x = (100 + torch.randn(6, 8, 8)).bfloat16()
    w, dy = torch.randn(8, requires_grad=True), torch.randn_like(x)
    function, report = compiled(norm)
    expected = torch.autograd.grad(norm(x.float(), w), w, dy.float())
    assert_close(torch.autograd.grad(function(x, w), w, dy), expected, rtol=1e-3, atol=1e-3)
    assert not report.fallbacks


def test_extreme_values_overflow_no_sooner_than_in_eager():
    x = torch.tensor([[3e38, 1e25], [-1e25, 1e25], [1e-30, 2e-30]], requires_grad=True)
    with SingleCalls() as calls:
        F.mish(x).backward(torch.full_like(x, 7))
        x.std(1), torch.linalg.vector_norm(x[:, :1], dim=1)
    assert calls.wrong == []
    assert calls.counts.keys() == {"right"}


@pytest.mark.parametrize("classes", [3, 40])
def test_cross_entropy_has_a_second_derivative_within_a_graph(classes):
    def penalty(x, w, label):
        logits = x @ w
        loss = F.cross_entropy(logits, label)
        (slope,) = torch.autograd.grad(loss, logits, create_graph=True)
        return loss + 10 * slope.square().sum()

    leaves = torch.randn(4, 5, requires_grad=True), torch.randn(5, classes, requires_grad=True)
    args = *leaves, torch.tensor([0, 2, -100, 1])
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        found = torch.autograd.grad(compiled(penalty)[0](*args), leaves)
    assert_close(found, torch.autograd.grad(penalty(*args), leaves))


def images(width, weights=3, dtype=torch.float32):
    labels = torch.ones(2, 5, width, dtype=torch.int64)
    return torch.randn(2, 3, 5, 4), labels, torch.rand(weights, dtype=dtype)


ROW = torch.randn(4)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (F.cross_entropy, images(4), images(1)),
        (F.cross_entropy, images(4), images(3)),
        (F.cross_entropy, images(4), images(4, weights=6)),
        (F.cross_entropy, images(4), images(4, dtype=torch.float64)),
        (lambda x, beta: F.smooth_l1_loss(x, -x, beta=beta), (ROW, 0.5), (ROW, -1.0)),
        (lambda x, n: x.clamp(min=n), (BYTES, 200), (BYTES, 256)),
        (lambda x, n: x.masked_fill(x > 3, n), (BYTES, 200), (BYTES, 300)),
        (
            lambda x, n: x.masked_fill(x > 3, n),
            (HALVES, torch.tensor(-1e4)),
            (HALVES, torch.tensor(-1e9)),
        ),
        (lambda x: x.lerp(x * 2, 0.5), (ROW,), (BYTES,)),
        (lambda x, w: F.layer_norm(x, (4,), w), (ROW, ROW * 2), (ROW, ROW.double())),
    ],
)
def test_what_eager_refuses_is_refused(function, good, bad):
    program, _ = compiled(lambda *args: function(*args))
    assert_close(program(*good), function(*good))
    assert isinstance(attempt(function, *bad), RuntimeError)
    with pytest.raises(RuntimeError):
        program(*bad)


def test_an_empty_vector_that_joins_any_rank_is_not_taken_for_a_refusal():
    function, report = compiled(lambda cache, x: torch.cat([cache, x], 1) * 2)
    exactly(function(torch.empty(0), torch.ones(3, 4)), torch.full((3, 4), 2.0))
    assert not report.fallbacks


def test_a_refusal_is_eagers_own_and_is_explained():
    function, report = compiled(lambda x: F.smooth_l1_loss(x, -x, beta=-1.0))
    with pytest.raises(RuntimeError, match="does not support negative values for beta"):
        function(ROW)
    ((name, why),) = report.fallbacks
    assert name == "smooth_l1_loss"
    assert why.startswith("ATen refuses it")
