"""Whole models through the backend, against eager, with their dropout on."""

import pytest
import torch
from torch.testing import assert_close

from bench.programs.dropout import MasksOfFrit
from bench.programs.model_zoo import MODELS, Scale, loss_of
from frit._support.report import Report
from frit._torch.backend import Compiler
from tests.python.torch.test_backend import LEFT_TO_ATEN


@pytest.mark.parametrize("name", MODELS)
def test_a_stream_of_sizes(name):
    torch._dynamo.reset()
    torch.manual_seed(0)
    model = MODELS[name].build(Scale(width=32, layers=1, vocabulary=101))
    report = Report()
    compiled = torch.compile(model, backend=Compiler(None, report), dynamic=True, fullgraph=True)

    def step(run, batch):
        torch.manual_seed(1)
        loss = loss_of(run(**batch))
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    for size in [(5, 7), (2, 11), (6, 6), (9, 4)]:
        batch = MODELS[name].batch(model, *size)
        with MasksOfFrit():
            expected = step(model, batch)
        assert_close(step(compiled, batch), expected, rtol=1e-4, atol=1e-5)
    assert report.graphs == 2 and not report.failures
    left = {why for _, why in report.fallbacks}
    assert left <= LEFT_TO_ATEN, str(report)
