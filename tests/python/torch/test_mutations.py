"""Functions that change their inputs, or fill a buffer, under torch.compile."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import frit
from frit._support.report import Report
from frit._torch.backend import Compiler
from tests.python.torch.test_backend import LEFT_TO_ATEN, agree, fresh_dynamo, leaf  # noqa: F401

COPIES = {"frit has no lowering for it", "its result is not dense in memory"}


def peak_of(report):
    return max(program.stats()[4] for program in report._programs)


def by_index(cache, at, row):
    cache.index_copy_(1, at, row)
    return row * 2


def by_subscript(cache, at, row):
    cache[:, at] = row
    return cache


def by_slices(cache, at, row):
    cache[1, 5:7] += row[0]
    cache[0][9][::2] = 3
    cache[:, -1] = cache[:, 5] * 2
    return cache[1].sum(0)


def through_views(cache, at, row):
    cache[1][at] = row[0]
    cache[2, 3:].index_copy_(0, at, row[1])
    cache.view(-1)[7] = 1
    cache.transpose(0, 1)[4] = row[:, 0]
    return row + 1


def then_pool(cache, at, row):
    """ATen runs this pool, and reads the cache where it lies."""
    cache[:, at] = row
    return F.max_pool3d(cache[None], (1, 4, 4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("write", [by_index, by_subscript, by_slices, through_views, then_pool])
def test_a_write_costs_what_it_touches(write, dtype):
    def arguments(length):
        cache, row = torch.randn(3, length, 16).to(dtype), torch.randn(3, 2, 16).to(dtype)
        return cache, torch.tensor([8, 2]), row

    report = agree(write, arguments(500), arguments(700))
    assert peak_of(report) < 2000


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return a - b


def old_value_is_read_later(a, b):
    old = a * 1
    a.add_(b)
    return (a @ b) @ old


def new_value_is_returned(a, b):
    new = a + b
    a.copy_(new)
    return new, new[0], a[1]


def read_across(a, b):
    a.copy_(a.t() + a.flip(0))
    b.mul_(a).sub_(b.mean())
    return a @ b


@pytest.mark.parametrize(
    "function", [swap, old_value_is_read_later, new_value_is_returned, read_across]
)
def test_what_is_still_needed_is_not_overwritten(function):
    calls = [(torch.randn(n, n), torch.randn(n, n)) for n in (5, 40)]
    wide = torch.randn(6, 20)
    calls += [(torch.randn(6, 6).t(), torch.randn(6, 6)), (wide[:, :6], wide.clone()[:, 8:14])]
    agree(function, *calls, left={*LEFT_TO_ATEN, *COPIES})


def test_inputs_may_begin_to_share_memory_in_a_later_call():
    def function(state, other):
        before = other * 2
        state.add_(1)
        return state.sort()[0] + before + other

    compiled, x = torch.compile(function, backend="frit"), torch.zeros(3)
    compiled(torch.zeros(3), torch.zeros(3))
    assert (compiled(x, x.detach()).tolist(), x.tolist()) == ([2] * 3, [1] * 3)


def test_an_input_that_backward_needs_may_change():
    def function(w, x):
        y = (w * x.clone()).sin()
        x.mul_(2)
        return y

    agree(function, (leaf(9), torch.randn(9)), left=COPIES)


def test_a_bad_index_leaves_every_input_as_it_was():
    def write(keys, count, at):
        count += 1
        keys[:, at] = 1

    compiled, keys, count = torch.compile(write, backend="frit"), torch.zeros(2, 9), torch.zeros(5)
    compiled(keys, count, torch.tensor([0, 1]))
    with pytest.raises(IndexError, match="9"):
        compiled(keys, count, torch.tensor([2, 9]))
    assert (keys.sum().item(), count.tolist()) == (4, [1] * 5)


def test_a_call_that_fails_after_it_has_written_is_not_made_again():
    def function(index, table):
        index += 1
        return table[index.roll(1)]

    compiled, index = torch.compile(function, backend="frit"), torch.tensor([0, 1, 0])
    compiled(index, torch.ones(3))
    with pytest.raises((frit.Error, IndexError), match="3"):
        compiled(index, torch.ones(3))
    assert index.tolist() in ([1, 2, 1], [2, 3, 2])


@pytest.mark.only_on("cpu")
def test_a_misaligned_tensor_is_updated():
    x = torch.frombuffer(bytearray(41), dtype=torch.float32, offset=1)
    torch.compile(lambda x: x.add_(2), backend="frit")(x)
    assert x.tolist() == [2] * 10


def test_a_recurrence_fills_its_buffer_in_place():
    def function(x):
        out, h = torch.empty_like(x), torch.zeros_like(x[0])
        for t in range(20):
            out[t] = h = torch.tanh(h + x[t] * out[t - 1].clone().cos() if t else x[t])
        return out

    agree(function, (leaf(20, 3, 5),))
    x = torch.randn(20, 30, 50)
    torch._dynamo.reset()
    assert peak_of(agree(function, (x,))) < 1.3 * x.nbytes


@pytest.mark.parametrize(
    "make",
    [
        lambda w: torch.optim.AdamW(w, foreach=True, amsgrad=True),
        lambda w: torch.optim.Adam(w, foreach=False, weight_decay=0.1),
        lambda w: torch.optim.SGD(w, 0.1, momentum=0.9, nesterov=True, foreach=True),
    ],
)
def test_an_optimizer_steps_in_place(make):
    weights = [torch.nn.Parameter(torch.randn(shape)) for shape in ((300, 70), (8, 4, 30, 30))]
    weights[1].data = weights[1].data.contiguous(memory_format=torch.channels_last)
    ours, theirs, report = make(weights), make(plain := copy.deepcopy(weights)), Report()
    step = torch.compile(ours.step, backend=Compiler(None, report))
    for at in range(4):
        for a, b in zip(weights, plain, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        (step if at else ours.step)()
        theirs.step()
    assert_close(weights, plain)
    assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])
    assert not report.fallbacks and peak_of(report) < 1000
