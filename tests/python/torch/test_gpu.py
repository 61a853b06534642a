"""What the backend promises on CUDA alone. These need a GPU, and `--device=cuda`."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from bench.harness.processes import Process
from bench.programs.dropout import MasksOfFrit
from tests.python.torch.test_backend import leaf, observe
from tests.python.torch.test_heads import batch, compiled, in_f64, plain, results

pytestmark = pytest.mark.only_on("cuda")
A_WHILE = 200_000_000  # In cycles.


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()
    torch.manual_seed(0)


def test_dropout_follows_the_seed():
    def f(x):
        return F.dropout(x.t().exp(), 0.3) + 1

    args = (leaf(300, 200),)
    found = observe(compiled(f)[0], args)
    with MasksOfFrit():
        assert_close(found, observe(f, args))


def test_a_result_is_kept_for_a_stream_that_it_is_recorded_on():
    double, x, side = compiled(lambda x: x * 2)[0], torch.ones(1 << 20), torch.cuda.Stream()
    other = -x
    y = double(x)
    with torch.cuda.stream(side):
        torch.empty_like(x).copy_(x)  # A first use of a stream may wait for the device.
        torch.cuda.synchronize()
        torch.cuda._sleep(A_WHILE)
        late = y.clone()
    y.record_stream(side)
    del y
    double(other)
    torch.cuda.synchronize()
    assert_close(late, x * 2)


@pytest.mark.parametrize("name", ["norm", "head"])
def test_a_captured_call_replays_on_new_data(name):
    norm = torch.nn.RMSNorm(6, eps=0.1)
    function = plain if name == "head" else lambda x, *rest: norm(x) * norm.eps
    program, args, graph = compiled(function)[0], batch(9, 301), torch.cuda.CUDAGraph()
    with torch.no_grad():
        program(*args)
        with torch.cuda.graph(graph):
            y = program(*args)
        args[0].normal_()
        graph.replay()
        assert_close(y, function(*args), rtol=1e-4, atol=1e-4)


def error_of_a_bad_label():
    loss = compiled(lambda x, label: F.cross_entropy(x, label))[0]
    x, label = torch.randn(4, 9, device="cuda"), torch.arange(4, device="cuda")
    loss(x, label).item()
    try:
        return f"no error, but {loss(x, label + 7).item()}"
    except RuntimeError as error:
        return str(error)


def test_a_bad_label_fails_before_its_loss_is_read():
    with Process() as process:
        error = process.call(error_of_a_bad_label)
    assert "assert" in error or "out of bounds" in error


def test_colliding_scatters_repeat_when_asked_to():
    add = compiled(lambda at, x: torch.zeros(3, 8).index_add(0, at, x))[0]
    at, x = torch.randint(3, (100_000,)), torch.randn(100_000, 8)
    torch.use_deterministic_algorithms(True)
    try:
        first, *later = (add(at, x) for _ in range(5))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(first, y) for y in later)
    assert_close(first, torch.stack([x[at == n].sum(0) for n in range(3)]), rtol=1e-3, atol=0.05)


def test_a_head_follows_the_precision_of_products():
    def error():
        return (results(compiled(plain)[0], args)[1][0] - exact).abs().max()

    args = leaf(8, 512, 256), leaf(4096, 256), leaf(4096), torch.randint(4096, (8, 512))
    exact = in_f64(plain, args)[1][0]
    highest = error()
    torch.set_float32_matmul_precision("high")
    try:
        assert error() > 10 * highest
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_lack_of_memory_is_pytorchs_own_error():
    outer = compiled(lambda x: x[:, None] * x)[0]
    assert_close(outer(torch.ones(5)), torch.ones(5, 5))
    with pytest.raises(torch.OutOfMemoryError):
        outer(torch.ones(1 << 20))
