"""A trace that the cache has gives what a new one does, and no other trace is taken for it."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from bench.programs.model_zoo import MODELS, Scale, loss_of
from frit._torch import tracing
from tests.python.torch.test_backend import leaf, observe
from tests.python.torch.test_fallback import compiled


@pytest.fixture(autouse=True)
def traces(monkeypatch, tmp_path):
    """Has an item for each graph that is traced anew."""
    monkeypatch.setenv("FRIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("FRIT_CACHE_SIZE", "100M")
    made, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *given: made.append(1) or trace(*given))
    return made


def start(function, *calls):
    """As a new process would."""
    torch._dynamo.reset()
    ours, report = compiled(function)
    for args in calls:
        assert_close(observe(ours, args), observe(function, args))
    assert not report.failures
    return report


def layer(x, w):
    y = F.dropout(F.gelu(x[:, 1:] @ w), 0.25) * torch.tensor([2.0])
    return torch.linalg.vector_norm(y.t().contiguous().view(-1) / x.shape[0] ** 0.5), y.sort()[0]


def test_a_later_start_traces_nothing(traces):
    first = start(layer, (leaf(5, 4), leaf(3, 6)))
    second = start(layer, (leaf(7, 4), leaf(3, 6)), (leaf(9, 4), leaf(3, 6)))
    assert len(traces) == 1 and str(first) == str(second)


def test_a_model_starts_warm(traces):
    model = MODELS["llama"].build(Scale(32, 1, 4, 50))
    for size in (3, 7), (5, 9):
        torch._dynamo.reset()
        batch = MODELS["llama"].batch(model, *size)
        losses = [loss_of(f(**batch)) for f in (compiled(model)[0], model)]
        assert_close(*([x, *torch.autograd.grad(x, list(model.parameters()))] for x in losses))
    assert len(traces) == 1


def test_an_input_that_changes_is_changed_again(traces):
    for rows in 4, 5:
        start(lambda x, y: x.add_(y).sum(0), (torch.randn(rows, 3), torch.randn(3)))
    assert len(traces) == 1


def test_other_types_and_switches_are_traced(traces):
    def f(x, w):
        return (x @ w).reshape(-1)

    start(f, (leaf(5, 4), leaf(4, 6)))
    start(f, (leaf(5, 4), torch.randn(4, 6)))
    start(f, (torch.randn(4, 5).t().requires_grad_(), leaf(4, 6)))
    with torch.autocast("cpu", torch.bfloat16):
        start(f, (torch.ones(5, 4), torch.ones(4, 6)))
    start(f, (torch.ones(5, 4), torch.ones(4, 6)))
    assert len(traces) == 5


def test_what_a_trace_learnt_of_sizes_still_holds(traces):
    def f(x, y):
        return torch.einsum("ab,cb->ac", x, y).unfold(1, 2, 2).reshape(x.shape[0], -1) + 1

    for columns in 6, 7, 6:
        start(f, *((leaf(5, 3), leaf(n, 3)) for n in (columns, 8, 9, 3)))


def test_a_damaged_entry_is_made_again(traces, tmp_path):
    args = leaf(5, 4), leaf(3, 6)
    start(layer, args)
    for path in tmp_path.glob("*.kernel"):
        path.write_bytes(path.read_bytes()[:-9])
    start(layer, args)
    start(layer, args)
    assert len(traces) == 2


@pytest.mark.parametrize("disguise", [lambda f: f, functools.wraps(F.silu)])
def test_a_function_that_dynamo_does_not_enter_may_have_changed(disguise):
    for factor in 2, 3:

        @torch.compiler.allow_in_graph
        @disguise
        def scaled(x):
            return x * factor  # noqa: B023

        start(lambda x: scaled(x) + 1, (leaf(4),))
