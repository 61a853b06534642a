"""Compares the outputs and gradients of frit_bench with PyTorch's in f64."""

import io
import subprocess
from collections import defaultdict

import torch
from torch import Tensor

from bench.contestants.frit_bench import FritBench, progress
from bench.harness.report import Failure
from bench.programs.accuracy import TOLERANCE, Expected
from bench.programs.steps import autograd_step, converted
from bench.programs.workloads import RNN, WORKLOADS

DTYPES = {"f32": torch.float32, "i64": torch.int64, "bool": torch.bool}


def frit_step(command: list[str]) -> dict[str, list[Tensor]]:
    """The tensors that `frit_bench --results` writes, by role."""
    tensors = defaultdict(list)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        pipe = process.stdout
        assert isinstance(pipe, io.BufferedReader)
        while header := pipe.readline():
            role, dtype, *shape = header.decode().split()
            tensor = torch.empty([int(size) for size in shape], dtype=DTYPES[dtype])
            pipe.readinto(tensor.view(-1).view(torch.uint8).numpy().data)
            tensors[role].append(tensor)
    if process.returncode != 0:
        raise Failure(f"{' '.join(command)} failed")
    return tensors


def error_of(frit_bench: FritBench, name: str, device: str, problems: list[str]) -> float:
    """PyTorch computes on `device`. Adds a line to `problems` if the error is too large."""
    progress(f"checking {name}")
    workload = RNN if name == "rnn" else WORKLOADS[name]
    step = frit_step([*frit_bench.command, "--results", name])
    inputs = [
        converted(tensor.to(device), torch.float64).requires_grad_(spec.differentiated)
        for tensor, spec in zip(step["input"], workload.inputs, strict=True)
    ]
    cotangent = step["cotangent"][0].to(device, torch.float64)
    error = Expected(autograd_step(workload.program, inputs, cotangent)()).error(step["result"])
    if error > TOLERANCE:
        problems.append(f"{name}: frit's error is {error:.1e}, more than {TOLERANCE}")
    return error
