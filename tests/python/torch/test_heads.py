"""Loss heads through torch.compile and frit.jit, against eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import frit
from frit._support.report import Report
from frit._torch.backend import Compiler

DEPTH, CLASSES = 6, 1100


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)


def batch(rows, length, ignored=0.3):
    label = torch.randint(CLASSES, (rows, length))
    leaves = [torch.randn(shape) for shape in ((rows, length, DEPTH), (CLASSES, DEPTH), (CLASSES,))]
    return (
        *(x.requires_grad_() for x in leaves),
        label.masked_fill(torch.rand(rows, length) < ignored, -100),
    )


def flat_loss(logits, label, **options):
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), label.reshape(-1), **options)


def plain(x, w, bias, label):
    return flat_loss(F.linear(x, w, bias), label)


def smoothed(x, w, bias, label):
    return flat_loss(F.linear(x, w, bias), label, label_smoothing=0.1)


def weighted(x, w, bias, label):
    weight = bias.detach().abs()
    return flat_loss(F.linear(x, w, bias), label, weight=weight, label_smoothing=0.1)


def shifted_and_capped(x, w, bias, label):
    logits = 5 * torch.tanh(F.linear(x, w, bias) / 0.7 / 5)
    return flat_loss(logits[:, :-1], label[:, 1:])


def z_loss(x, w, bias, label):
    logits = F.linear(x, w, bias)
    return flat_loss(logits, label) + 0.01 * logits.logsumexp(-1).square().mean()


def tied(x, w, bias, label):
    return flat_loss(F.linear(x + F.embedding(label.clamp(min=0), w), w, bias), label)


def distilled(x, w, bias, label):
    student = F.log_softmax(F.linear(x, w, bias) / 2, -1)
    with torch.no_grad():
        teacher = F.softmax(F.linear(x.sin(), w.cos()) / 2, -1)
    return F.kl_div(student, teacher, reduction="batchmean")


def by_hand(x, w, bias, label):
    scores = F.log_softmax(x @ w.T + bias, -1).gather(-1, label.clamp(min=0)[..., None])
    return -torch.where(label >= 0, scores.squeeze(-1), 0).sum() / 100


def padded_in_place(x, w, bias, label):
    logits = torch.einsum("bsh,vh->bsv", x, w) + bias
    logits[..., -3:] = -1e9
    return flat_loss(logits, label.clamp(max=CLASSES - 4)).view(1)


def frozen_after_a_slice(x, w, bias, label):
    logits = x[:, :-1] @ w.detach().T + bias
    return flat_loss(logits, label[:, 1:]) + w.square().mean()


def results(function, args, scale=1.0):
    loss = function(*args)
    return loss, torch.autograd.grad(loss * scale, args[:3])


def in_f64(function, args, scale=1.0):
    loss, gradients = results(
        function, [x.double() if x.is_floating_point() else x for x in args], scale
    )
    return loss.float(), tuple(x.float() for x in gradients)


def compiled(function):
    report = Report()
    backend = Compiler(None, report)
    return torch.compile(function, backend=backend, dynamic=True, fullgraph=True), report


def peak_bytes(report):
    return max(program.stats()[-1] for program in report._programs)


@pytest.mark.parametrize(
    "head",
    [
        plain,
        smoothed,
        weighted,
        shifted_and_capped,
        z_loss,
        tied,
        distilled,
        by_hand,
        padded_in_place,
        frozen_after_a_slice,
    ],
)
def test_a_head_matches_eager_and_never_holds_its_logits(head):
    function, report = compiled(head)
    for args, scale in (batch(9, 301), 1.0), (batch(3, 5), -3.0):
        assert_close(
            results(function, args, scale), in_f64(head, args, scale), atol=2e-4, rtol=2e-4
        )
    assert not report.fallbacks and not report.failures
    assert peak_bytes(report) < 9 * 301 * CLASSES * 4 / 2


@pytest.mark.parametrize("head", [plain, weighted])
def test_ignored_rows_may_hold_nan(head):
    x, w, bias, label = batch(4, 7)
    dirty = x.detach().masked_fill(label[..., None] < 0, math.nan).requires_grad_()
    assert_close(
        results(compiled(head)[0], (dirty, w, bias, label)), results(head, (x, w, bias, label))
    )


def test_a_retained_graph_gives_its_gradients_again():
    args = batch(4, 7)
    loss = compiled(plain)[0](*args)
    (2 * loss).backward(retain_graph=True)
    loss.backward(retain_graph=True)
    (3 * loss).backward()
    assert_close(tuple(x.grad for x in args[:3]), results(plain, args, 6.0)[1])


def test_the_last_backward_pass_scales_the_saved_gradient_in_place():
    args, saved = batch(4, 7), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        loss = compiled(plain)[0](*args)
    found = torch.autograd.grad(loss * 3, args[:3])
    assert found[1].data_ptr() in {x.data_ptr() for x in saved}
    assert_close(found, results(plain, args, 3.0)[1])


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return dy.clamp(-0.01, 0.01)


def test_a_backward_formula_that_is_not_linear_keeps_its_cotangent():
    def clipped(x, w, bias, label):
        return flat_loss(Clipped.apply(F.linear(x, w, bias)), label)

    args = batch(4, 7)
    assert_close(results(compiled(clipped)[0], args, 5.0), results(clipped, args, 5.0))


def test_a_projection_that_is_only_cut_apart_is_no_head():
    def gated(x, w, bias, label):
        gate, up = F.linear(x, w, bias).chunk(2, -1)
        return gate.sigmoid() * up

    function, report = compiled(gated)
    args = batch(4, 7)
    with torch.no_grad():
        assert_close(function(*args), gated(*args), rtol=1e-4, atol=1e-4)
    assert not report.fallbacks and not report.failures


def test_returned_logits_are_the_only_tensor_of_their_size():
    def both(x, w, bias, label):
        logits = F.linear(x + bias[0], w)
        return flat_loss(logits, label), logits

    (function, report), args = compiled(both), batch(9, 301)
    assert_close(*(results(lambda *x, f=f: f(*x)[0], args, 3) for f in (function, both)))
    assert peak_bytes(report) < 9 * 301 * CLASSES * 4 * 1.1
    assert "returns its logits" in str(report)

    def penalized(f):
        return lambda *x: (y := f(*x))[0] + y[1].square().mean()

    assert_close(results(penalized(function), args), results(penalized(both), args))


def test_evaluation_streams_too():
    function, report = compiled(plain)
    args = batch(9, 301)
    with torch.no_grad():
        assert_close(function(*args), plain(*args))
    assert not report.fallbacks and not report.failures
    assert peak_bytes(report) < 9 * 301 * CLASSES * 4 / 4


def test_a_jitted_head_streams_under_autograd(tmp_path):
    @frit.jit
    def head(x, w, bias, label):
        logits = frit.linear(x, w, bias)
        return frit.cross_entropy(logits.view(-1, logits.shape[-1]), label.view(-1))

    args = batch(9, 301)
    assert_close(results(head, args, 0.5), results(plain, args, 0.5))
    assert head.stats.peak_bytes < 9 * 301 * CLASSES * 4 / 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_returned_logits_take_their_bias_in_place(dtype):
    def both(x, w, bias, label):
        logits = F.linear(x, w, bias)
        return flat_loss(logits, label), logits

    x, *weights, label = batch(9, 301)
    args = x.to(dtype), *(torch.nn.Parameter(w.to(dtype)) for w in weights), label
    function, report = compiled(both)
    assert_close(function(*args), both(*args), atol=0.1, rtol=0.02)
    assert peak_bytes(report) < 9 * 301 * CLASSES * dtype.itemsize * 1.1
