"""torch.compile(backend="frit") works where eager does, and refuses what eager refuses."""

import math
import signal

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import frit
from frit._support.report import Report
from frit._torch import backend, direct, rewrites, saved
from frit._torch.backend import Compiler
from frit._torch.lowering.table import LOWERINGS, Lowering, Role, aten
from tests.python.torch.test_backend import agree, leaf, observe


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        yield


def compiled(function, dynamic=True):
    report = Report()
    compiler = Compiler(None, report)
    return torch.compile(function, backend=compiler, dynamic=dynamic, fullgraph=True), report


def flags(*values):
    return torch.tensor(values, dtype=torch.bool)


def test_an_image_is_resized_by_a_fraction():
    def f(x):
        return F.interpolate(x, scale_factor=0.6).tanh()

    assert agree(f, (leaf(2, 3, 10, 8),), (leaf(2, 3, 7, 15),)).graphs == 2


def test_sizes_pass_through_floats():
    def f(x):
        n = len(x)
        padded = F.pad(x, (0, 0, round(n / 4), 2 ** math.ceil(math.log2(n)) - n))
        return (
            x[int(n * 0.7) :].exp() / math.sqrt(n),
            x[: math.ceil(n / 3)] * n**0.5 + x[math.floor(n * 0.3)],
            padded.sin(),
        )

    assert agree(f, *[(leaf(n, 3),) for n in (10, 14, 33)]).graphs == 2


def test_a_size_is_rounded_as_python_rounds_it():
    def f(x):
        return x[: int(len(x) * 0.3 * 3)].exp().cumsum(0)

    lengths = range(10, 200, 10)
    assert any(int(n * 0.3 * 3) != int(n * (0.3 * 3)) for n in lengths)
    agree(f, *[(leaf(n),) for n in lengths])


def test_integers_may_be_negative_and_numbers_may_be_truths():
    def f(x, given):
        k, n = given.item(), len(x)
        chosen = torch.sym_ite(n > 8, n, -n)
        return x.roll(k, 0) * k + x[k], x.tril(k) * chosen + (n > 8), x * (n // -4) + (k - n) % 3

    calls = [(torch.randn(n, 3), torch.tensor(k)) for n, k in ((7, -2), (9, 4), (12, -12))]
    agree(f, *calls)


def test_assigning_to_a_slice_with_a_step_or_a_computed_start():
    def f(x):
        y = x.sin()
        y[int(len(x) * 0.6) :] = 2
        y[1::3] = x[1::3] ** 2
        return y

    agree(f, (leaf(10, 2),), (leaf(17, 3),))


def broken(*args, **kwargs):
    raise KeyError("a bug")


def layers(x, w):
    return ((x.exp() + torch.arange(x.shape[1], device=x.device)).tanh().sum(0).cos() @ w).sin()


def agree_despite_failures():
    function, report = compiled(layers)
    for rows in 3, 6:
        args = leaf(rows, 4), leaf(4, 5)
        assert_close(observe(function, args), observe(layers, args))
    assert "a bug" in report.failures[0] and report.failures[0] in str(report)
    return report


def left_to_aten(report):
    return {op for op, why in report.fallbacks}


def test_a_lowering_that_fails_leaves_only_its_op(monkeypatch):
    monkeypatch.setitem(LOWERINGS, aten.tanh.default, Lowering(broken, Role.PLAIN, None))
    assert left_to_aten(agree_despite_failures()) == {"tanh"}


@pytest.mark.parametrize(
    ("words", "left"),
    [(["tanh("], {"tanh"}), (["iota("], {"arange"}), (["exp(", "tanh("], set())],
)
def test_a_region_that_does_not_compile_leaves_only_the_op_at_fault(monkeypatch, words, left):
    program = Compiler.program

    def picky(self, region, *rest):
        fails = all(word in str(region.trace.graph) for word in words)
        return (broken if fails else program)(self, region, *rest)

    monkeypatch.setattr(Compiler, "program", picky)
    assert left_to_aten(agree_despite_failures()) == left


@pytest.mark.parametrize("place", [(rewrites, "split_dropout"), (direct, "prepare")])
def test_a_rewrite_that_fails_is_left_out(monkeypatch, place):
    monkeypatch.setattr(*place, broken)
    report = agree_despite_failures()
    assert report.fused["tanh"] and not left_to_aten(report)


@pytest.mark.parametrize(
    "places", [[(backend, "schedule")], [(direct, "prepare"), (saved, "inputs_of")]]
)
def test_a_graph_that_fails_runs_in_aten(monkeypatch, places):
    for place in places:
        monkeypatch.setattr(*place, broken)
    report = agree_despite_failures()
    assert not report.fused and all("a bug" in why for _, why in report.fallbacks)


def test_a_program_that_fails_when_it_runs_is_replayed_in_aten(monkeypatch):
    def step(*arguments):
        raise frit.InternalError("a bug")

    def f(x, k):
        y = torch.zeros_like(x.t()).t() + x.roll(k, 0)
        y[: int(len(x) * 0.5)] = x[k].exp()
        return y.t().softmax(0), x.max(1).values * len(x)

    step.forward = step
    monkeypatch.setattr(frit._core, "Step", lambda *arguments: step)
    function, report = compiled(f)
    for args in (leaf(7, 3), -2), (leaf(9, 4), -5):
        assert_close(observe(function, args), observe(f, args))
    assert report.failures == ["running a program failed: InternalError: a bug"]


def test_an_interrupt_and_a_failed_dump_are_not_made_up_for(monkeypatch, tmp_path):
    def interrupted(*args):
        raise KeyboardInterrupt

    (tmp_path / "file").touch()
    with pytest.raises(Exception, match="DumpError"):
        torch.compile(lambda x: -x, backend="frit", options={"dump": tmp_path / "file"})(leaf(2))
    monkeypatch.setitem(LOWERINGS, aten.tanh.default, Lowering(interrupted, Role.PLAIN, None))
    with pytest.raises(KeyboardInterrupt):
        compiled(lambda x: x.tanh())[0](leaf(2))


@pytest.mark.only_on("cpu")
def test_a_signal_handler_can_end_a_program():
    def on_time(*args):
        raise TimeoutError

    def f(x):
        for _ in range(30):
            x = (x[:, None] * x).sin().mean(0)
        return x

    function, report = compiled(f)
    function(torch.ones(5))
    previous = signal.signal(signal.SIGALRM, on_time)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(TimeoutError):
            function(torch.ones(8000))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert not report.failures


def encoder(x, w):
    y = F.layer_norm(F.gelu(x @ w), w.shape[1:])
    return y.t().softmax(0), y[1:].sin()


@pytest.mark.parametrize("dynamic", [True, False])
def test_batched_cotangents(dynamic):
    def observed(f):
        first, second = f(*args)

        def vjp(dy):
            return torch.autograd.grad(first, args, dy, retain_graph=True)

        return (
            torch.func.vmap(vjp)(batch),
            torch.autograd.grad(first, args, batch, retain_graph=True, is_grads_batched=True),
            torch.autograd.grad(second.sum(), args),
            torch.autograd.functional.jacobian(
                lambda *args: sum(y.sum(1)[:2] for y in f(*args)), args, vectorize=True
            ),
        )

    args, batch = (leaf(3, 4), leaf(4, 5)), torch.randn(6, 5, 3)
    assert_close(observed(compiled(encoder, dynamic)[0]), observed(encoder))


def test_batched_cotangents_of_a_streamed_head():
    def f(x, w):
        return F.cross_entropy(x @ w, torch.arange(len(x), device=x.device))

    args, scales = (leaf(3, 4), leaf(4, 50)), torch.tensor([1.0, -2.0])
    ours, theirs = (
        torch.autograd.grad(g(*args), args, scales, is_grads_batched=True)
        for g in (compiled(f)[0], f)
    )
    assert_close(ours, theirs)


def test_a_cotangent_may_be_sparse_or_of_a_subclass():
    class Tagged(torch.Tensor):
        pass

    x, dy, function = leaf(4, 3), torch.randn(4, 3), compiled(lambda x: x * 3)[0]
    for given in dy.to_sparse(), dy.as_subclass(Tagged), torch.nn.Parameter(dy):
        assert_close(
            torch.autograd.grad(function(x), x, given)[0].as_subclass(torch.Tensor), dy * 3
        )
    (pair,) = torch.autograd.grad(function(x), x, TwoTensor(dy, -dy))
    assert_close((pair.a, pair.b), (dy * 3, dy * -3))


def test_forward_mode_tangents_and_tensors_with_no_memory():
    def f(x):
        return (x @ x.t()).tanh()

    function, x, dx = compiled(f)[0], torch.randn(3, 4), torch.randn(3, 4)
    assert_close(function(x), f(x))
    with forward_ad.dual_level():
        ours, theirs = (
            forward_ad.unpack_dual(g(forward_ad.make_dual(x, dx))) for g in (function, f)
        )
    assert_close(tuple(ours), tuple(theirs))
    assert_close(function(torch._efficientzerotensor(3, 4, device=x.device)), torch.zeros(3, 3))
    assert function(x.to("meta")).shape == (3, 3)


def test_a_graph_that_aot_autograd_refuses_runs_in_eager():
    def f(numbers, bits):
        return numbers.add_(1).sum(), bits.add_(2)

    ours, theirs = torch.ones(4), torch.ones(4)
    function, report = compiled(f)
    assert_close(function(ours, ours.view(torch.int32)), f(theirs, theirs.view(torch.int32)))
    assert_close(ours, theirs, rtol=0, atol=0)
    assert [op for op, _ in report.fallbacks] == ["a whole graph"]


def test_one_selected_value_fills_every_place_of_a_mask():
    def f(x, places, picks):
        return x.index_put((places,), x[picks])

    function, x, places = compiled(f)[0], torch.arange(4.0), flags(1, 1, 1, 0)
    for picks in flags(0, 0, 0, 1), flags(0, 1, 1, 1):
        assert_close(function(x, places, picks), f(x, places, picks))
    with pytest.raises(frit.Error, match="shape mismatch"):
        function(x, places, flags(0, 0, 1, 1))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, rows: x.index_add(0, torch.arange(2, device=x.device), rows),
        lambda x, rows: x.index_copy(0, torch.arange(2, device=x.device), rows),
        lambda x, rows: x.index_reduce(0, torch.arange(2, device=x.device), rows, "prod"),
        lambda x, rows: x.index_put((torch.arange(2, device=x.device),), rows),
        lambda x, rows: x.slice_scatter(rows, 0, 1, 3),
    ],
)
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_written_rows_must_fit(f):
    x = torch.randn(5, 4)
    agree(f, (x, torch.randn(2, 4)))
    for rows in torch.randn(2, 3), torch.randn(3, 4):
        for function in f, compiled(f)[0]:
            with pytest.raises((RuntimeError, IndexError)):
                function(x, rows)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, mask: x[len(x[mask]) - 5] * 2,
        lambda x, mask: x[7 - mask.sum().item() * 2] * 2,
        lambda x, mask: x[mask][2] * 2,
        lambda x, mask: x[torch.where(mask, 0, 9)][:1] * 2,
        lambda x, mask: torch.ones_like(F.embedding(torch.where(mask, 0, 9), x)),
    ],
)
@pytest.mark.only_on("cpu")
def test_an_index_that_data_decides_is_checked(f):
    function, report = compiled(f)
    x = torch.randn(4, 3)
    assert_close(function(x, flags(1, 1, 1, 1)), f(x, flags(1, 1, 1, 1)))
    assert report.fused and not report.fallbacks
    with pytest.raises(IndexError):
        f(x, flags(0, 0, 0, 0))
    with pytest.raises((IndexError, RuntimeError)):
        function(x, flags(0, 0, 0, 0))


@pytest.mark.only_on("cpu")
def test_the_index_of_an_empty_row_is_checked():
    def f(x, at):
        return x.index_select(1, at) + 1

    for function in f, compiled(f)[0]:
        with pytest.raises(RuntimeError):
            function(torch.randn(0, 3), torch.tensor([0, 7]))


@pytest.mark.only_on("cpu")
def test_a_bad_index_is_an_index_error_and_a_frit_error():
    with pytest.raises(IndexError, match="index 7 is out of bounds") as caught:
        compiled(lambda x, at: x[at] + 1)[0](torch.randn(3), torch.tensor([0, 7]))
    assert isinstance(caught.value, frit.Error)
