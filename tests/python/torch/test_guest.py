"""What calls on PyTorch's CUDA tensors do, tried on its CPU tensors."""

import collections

import guest_probe
import pytest
import torch
import torch.nn.functional as F
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close

import frit
from frit._support import devices
from frit._torch import backend


@pytest.fixture(autouse=True)
def cpu_like_gpu(monkeypatch):
    torch._dynamo.reset()
    monkeypatch.setattr(devices, "is_guest", lambda cuda_index: True)
    monkeypatch.setattr(backend, "programs", collections.OrderedDict())
    yield
    torch._dynamo.reset()


def assert_own(*tensors):
    """Only a storage that PyTorch's allocator made can be resized."""
    for x in tensors:
        assert x.untyped_storage().resizable()
        assert not x._is_view()


def test_results_are_pytorchs_own_and_die_with_their_last_reference():
    def several(x):
        return x.softmax(-1), x.sum(), x > 0.5, x[x > 2], x[x > 0.5], x.T @ x

    x = torch.rand(5, 7)
    results = frit.jit(several)(x)
    assert_own(*results)
    assert_close(results, several(x))
    storages = [StorageWeakRef(y.untyped_storage()) for y in results]
    del results
    assert all(storage.expired() for storage in storages)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.bfloat16, torch.int64])
def test_a_result_may_take_over_a_temporary(dtype):
    x = torch.randint(4, (6, 6)).float()
    y = frit.jit(lambda x: frit.cast(x @ x + 1, dtype))(x)
    assert_own(y)
    assert_close(y, (x @ x + 1).to(dtype))


def test_a_compiled_graph_gives_own_tensors_with_eagers_strides():
    def layer(x):
        return (x * 2).tanh().relu()

    x = torch.randn(3, 4, 5).transpose(0, 2).requires_grad_()
    y = torch.compile(layer, backend="frit", dynamic=True)(x)
    assert_own(y)
    assert_close(y, layer(x), check_stride=True)
    assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(layer(x).sum(), x))


def test_the_gradients_of_a_streamed_head_are_pytorchs_own():
    x, w = torch.randn(9, 4, requires_grad=True), torch.randn(40, 4, requires_grad=True)
    label = torch.randint(40, (9,))
    loss = frit.jit(lambda x, w, label: frit.cross_entropy(x @ w.T, label))(x, w, label)
    gradients = torch.autograd.grad(loss, (x, w))
    assert_own(loss, *gradients)
    assert_close(gradients, torch.autograd.grad(F.cross_entropy(x @ w.T, label), (x, w)))


def test_running_out_of_memory_raises_pytorchs_own_error():
    outer = frit.jit(lambda x: x[:, None] * x)
    with pytest.raises(RuntimeError) as eager:
        torch.empty(1 << 56)
    with pytest.raises(RuntimeError, match=f"allocate {4 << 56} bytes") as ours:
        outer(torch.ones(1).expand(1 << 28))
    assert ours.type is eager.type
    assert_close(outer(torch.ones(2)), torch.ones(2, 2))


def test_the_switches_are_read_at_each_call():
    x, matmul = torch.ones(1), torch.backends.cuda.matmul
    before = matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision
    assert guest_probe.switches_for(x) == (False, False, True)
    try:
        torch.use_deterministic_algorithms(True)
        assert guest_probe.switches_for(x) == (True, False, True)
        for precision in ("high", "medium", "highest"):
            torch.set_float32_matmul_precision(precision)
            assert guest_probe.switches_for(x)[1] == (precision != "highest")
        matmul.allow_tf32 = True
        assert guest_probe.switches_for(x)[1]
        matmul.allow_tf32 = False
        matmul.fp32_precision = "tf32"
        assert guest_probe.switches_for(x)[1]
        assert guest_probe.switches_for(x, is_guest=False) == (False, False, False)
    finally:
        torch.use_deterministic_algorithms(False)
        matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = before
