"""DDP and FSDP2 on two gloo ranks over loopback, against one process in eager."""

import copy
import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.spawn import spawn
from torch.testing import assert_close

import frit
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


def check_steps(compiled, model, eager, rank):
    for step in range(3):
        x, label = batch_of(rank, step)
        model.zero_grad()
        F.cross_entropy(compiled(x), label).backward()
        found = [getattr(p.grad, "full_tensor", p.grad.clone)() for p in model.parameters()]
        losses = [F.cross_entropy(eager(x), y) for x, y in (batch_of(r, step) for r in (0, 1))]
        expected = torch.autograd.grad((losses[0] + losses[1]) / 2, list(eager.parameters()))
        assert_close(found, list(expected))


def replicated(eager, rank):
    model, report, events = copy.deepcopy(eager), Report(), []

    def reduce(state, bucket):
        events.append("sent")
        return allreduce_hook(state, bucket)

    # Small buckets make Dynamo split the model, and call the backend once for each part.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    parallel.register_comm_hook(None, reduce)
    backward = frit._core.Step.backward
    with mock.patch.object(
        frit._core.Step, "backward", lambda *args: events.append("computed") or backward(*args)
    ):
        compiled = torch.compile(parallel, backend=Compiler(None, report), dynamic=True)
        check_steps(compiled, model, eager, rank)
    assert report.graphs > 2 and report.fused["gelu"] == 1 and not report.notes, str(report)
    assert events[-4:] == ["computed", "sent", "computed", "sent"]


def sharded(eager, rank):
    model, report = copy.deepcopy(eager), Report()
    model.second = nn.Sequential(model.second)
    for part in model.second, model:
        fully_shard(part, mesh=init_device_mesh("cpu", (2,)), reshard_after_forward=True)
    model.second.compile(backend=Compiler(None, report), dynamic=True)
    check_steps(
        torch.compile(model, backend=Compiler(None, report), dynamic=True), model, eager, rank
    )
    assert report.fused["addmm"] >= 2 and not report.failures, str(report)


def train_as(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    eager = Net()
    for check in replicated, sharded:
        torch._dynamo.reset()
        check(eager, rank)
    dist.destroy_process_group()


def test_two_ranks_with_unequal_batches(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    spawn(train_as, (tmp_path / "store",), nprocs=2)
