"""What the backend makes of the graphs that PyTorch traces for CUDA. No GPU is needed."""

import gc
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import frit
from bench.harness.processes import Process
from bench.programs.model_zoo import MODELS, Scale
from bench.programs.workloads import WORKLOADS
from tests.python.torch.fake_cuda import pretend, through_cuda
from tests.python.torch.test_backend import LEFT_TO_ATEN, leaf


@pytest.fixture(scope="module")
def apart(build_folder):
    with Process({"LD_PRELOAD": str(build_folder / "standin/libidle_gpu.so")}) as process:
        process.call(gc.set_threshold, *gc.get_threshold())
        process.call(pretend)
        yield process.call


def agree(function, *args, **tolerance):
    """Compares values and gradients with the CPU's in eager, and gives the report."""
    run, report = through_cuda(function, *args)
    leaves = [x for x in args if x.requires_grad]

    def observe(call):
        torch.manual_seed(1)
        y = call()
        return y, torch.autograd.grad(y, leaves, torch.randn_like(y))

    assert_close(observe(lambda: run()[0]), observe(lambda: function(*args)), **tolerance)
    assert report.graphs == 2 and not report.failures, str(report)
    return report


def check_workload(name):
    workload = WORKLOADS[name]
    inputs = workload.make_inputs("cpu", tiny=True)
    report = agree(workload.program, *inputs, rtol=1e-4, atol=1e-5)
    assert not report.fallbacks, str(report)
    assert len(report._programs) == 1 + (name == "masked_predictor"), str(report)


@pytest.mark.parametrize("name", {w.program: name for name, w in WORKLOADS.items()}.values())
def test_a_workload_is_fused_whole(apart, name):
    apart(check_workload, name)


def check_model(name):
    model = MODELS[name].build(Scale(width=64, layers=1, vocabulary=101)).bfloat16()
    _, report = through_cuda(model, **MODELS[name].batch(model, 5, 7))
    assert report.graphs == 2 and not report.failures, str(report)
    assert {why for _, why in report.fallbacks} <= LEFT_TO_ATEN, str(report)
    assert ("native_dropout", "random numbers") not in report.fallbacks


@pytest.mark.parametrize("name", ["gpt2", "bert", "llama", "vit"])
def test_a_model_leaves_only_library_calls(apart, name):
    apart(check_model, name)


def check_rms_norm():
    def norms(x, weight, plane):
        tiny = F.rms_norm(x * 1e-4, (8,), weight)
        return tiny + F.rms_norm(x.transpose(0, 1), (4, 8), eps=0.5).transpose(0, 1) + frozen(plane)

    def frozen(plane):
        return F.rms_norm(plane.detach().cos(), (5, 8), plane)

    report = agree(norms, leaf(4, 5, 8), leaf(8), leaf(5, 8), rtol=1e-4, atol=1e-4)
    assert report.fused["_fused_rms_norm"] == 3
    assert not report.fallbacks
    for dtype, size in (torch.bfloat16, 1e-4), (torch.float64, 1e-8):
        x = (torch.randn(3, 8, dtype=dtype) * size).requires_grad_()
        assert agree(lambda x: F.rms_norm(x, (8,)), x).kernels == 2


def test_rms_norm(apart):
    apart(check_rms_norm)


def check_dropout():
    report = agree(lambda x: (F.dropout(x.t().exp(), 0.3) + 1).softmax(0), leaf(30, 20))
    assert report.fallbacks == {("dropout_mask", "random numbers"): 1}
    assert report.kernels == 2


def test_dropout_fuses_with_both_its_neighbours(apart):
    apart(check_dropout)


def check_other_forms():
    def forms(x, mean, weight):
        normed = F.batch_norm(x, mean, mean.exp(), weight, weight) + F.logsigmoid(x)
        return normed + x.half().softmax(1, dtype=torch.float32) + F.group_norm(x, 2, weight)

    report = agree(forms, leaf(3, 4, 5), torch.randn(4), leaf(4), rtol=1e-3, atol=1e-3)
    assert not report.fallbacks, str(report)


def test_ops_whose_results_differ_in_type_on_cuda(apart):
    apart(check_other_forms)


def check_errors():
    def fill(x, places, picks):
        return x.index_put((places,), x[picks])

    # frit's program refuses to spread one selected value, and ATen does it.
    args = torch.arange(4.0), torch.arange(4) < 3, torch.arange(4) == 3
    assert_close(through_cuda(fill, *args)[0]()[0], fill(*args))

    step = mock.Mock(side_effect=[frit.Error("an earlier bad index"), [args[0]]])
    with mock.patch.object(frit._core, "Step", return_value=step):
        run, _ = through_cuda(lambda x: x + 1, args[0])
    with pytest.raises(frit.Error, match="an earlier bad index"):
        run()


def test_aten_makes_up_for_a_calls_own_error_but_not_for_an_earlier_one(apart):
    apart(check_errors)
