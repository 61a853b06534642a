"""DistributedDataParallel on two gloo ranks over loopback, against one process in eager."""

import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.testing import assert_close

from frit._support.report import Report
from frit._torch.backend import Compiler


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = (
            nn.Linear(8, 600),
            nn.Linear(600, 600),
            nn.Linear(600, 5),
        )

    def forward(self, x):
        return self.last(self.second(F.gelu(self.first(x))).tanh())


def batch_of(rank, step):
    generator = torch.Generator().manual_seed(2 * step + rank)
    rows = 3 + 4 * rank + step
    return torch.randn(rows, 8, generator=generator), torch.arange(rows) % 5


def train_as(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = Net()
    report = Report()
    # Small buckets make Dynamo split the model, and call the backend once for each part.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    compiled = torch.compile(parallel, backend=Compiler(None, report), dynamic=True)
    for step in range(3):
        x, label = batch_of(rank, step)
        model.zero_grad()
        F.cross_entropy(compiled(x), label).backward()
        found = [p.grad for p in model.parameters()]
        losses = [F.cross_entropy(model(x), y) for x, y in (batch_of(r, step) for r in (0, 1))]
        expected = torch.autograd.grad((losses[0] + losses[1]) / 2, list(model.parameters()))
        assert_close(found, list(expected))
    assert report.graphs > 2 and report.fused["gelu_backward"] == 1, str(report)
    dist.destroy_process_group()


def test_two_ranks_with_unequal_batches(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    spawn(train_as, (tmp_path / "store",), nprocs=2)
