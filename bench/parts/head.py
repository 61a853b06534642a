"""A language model's loss head, linear and then cross-entropy: its time and real peak memory."""

import contextlib
import ctypes
import gc
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

import frit
from bench.contestants.lineup import FRIT
from bench.contestants.peers import require_vector_isa
from bench.harness.options import Options
from bench.harness.processes import Process
from bench.harness.report import TITLES, Section, figure, table, times
from bench.programs.accuracy import TOLERANCE, Expected
from bench.programs.steps import Step, autograd_step, compiled

# Each peer keeps gigabytes between its steps, so they cannot all be alive at once.
GROUPS = [("eager",), (*FRIT, "matmuls"), ("inductor",), ("chunker",)]


@dataclass(frozen=True)
class Head:
    tokens: int
    scored: float = 1
    width: int = 768
    vocabulary: int = 50257

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens" + f", {self.scored:.0%} scored" * (self.scored < 1)

    def inputs(self) -> list[Tensor]:
        torch.manual_seed(1)
        x = torch.randn(1, self.tokens, self.width, requires_grad=True)
        weight = torch.randn(self.vocabulary, self.width).div_(self.width**0.5)
        label = torch.randint(self.vocabulary, (1, self.tokens))
        label[0, torch.randperm(self.tokens)[max(1, round(self.scored * self.tokens)) :]] = -100
        return [x, torch.nn.Parameter(weight), label]


def in_torch(x: Tensor, weight: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, weight).view(-1, weight.shape[0]), label.view(-1))


def in_frit(x: frit.Value, weight: frit.Value, label: frit.Value) -> frit.Value:
    logits = frit.view(frit.linear(x, weight), [-1, weight.shape[0]])
    return frit.cross_entropy(logits, frit.view(label, [-1]))


def step_of(contestant: str, inputs: list[Tensor]) -> Step:
    """The step gives the loss and both gradients. The bare matmuls give nothing."""
    x, weight, label = (tensor.detach() for tensor in inputs)

    def matmuls() -> list[Tensor]:
        logits = x[0] @ weight.T
        _ = logits @ weight, logits.T @ x[0]
        return []

    shapes = [None, " ".join(map(str, weight.shape)), None]
    both = frit.jit(frit.value_and_grad(in_frit, argnums=(0, 1)), shapes=shapes)

    def jitted() -> list[Tensor]:
        loss, gradients = both(x, weight, label)
        return [loss, *gradients]

    if own := {"matmuls": matmuls, "jit": jitted}.get(contestant):
        return own
    if contestant == "eager":
        return autograd_step(in_torch, inputs, torch.ones(()))
    if contestant == "compile":
        program = compiled(in_torch, backend="frit", dynamic=True)
    else:
        require_vector_isa()
        chunker = {"auto_chunker.enable": contestant == "chunker"}
        program = compiled(in_torch, dynamic=False, options=chunker)
    return autograd_step(program, inputs, torch.ones(()))


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) << 10


class Trial:
    """The one contestant of this process."""

    step: Step
    accounted_bytes: int

    @classmethod
    def begin(cls, contestant: str, head: Head, folder: Path) -> None:
        """Takes a first step, and saves its results in `folder`."""
        # Loads the compiler's own code, which is not the head's memory.
        step_of(contestant, Head(8, width=16, vocabulary=32).inputs())()
        inputs = head.inputs()
        cls.step = step_of(contestant, inputs)
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's VmHWM.
        gradient_bytes = sum(tensor.nbytes for tensor in inputs if tensor.requires_grad)
        cls.accounted_bytes = resident_bytes("VmRSS") + gradient_bytes
        for at, result in enumerate(cls.step()):
            np.save(folder / f"{contestant}.{at}.npy", result.detach().numpy())

    @classmethod
    def seconds(cls) -> float:
        start = time.perf_counter()
        cls.step()
        return time.perf_counter() - start

    @classmethod
    def peak_mb(cls) -> float:
        return (resident_bytes("VmHWM") - cls.accounted_bytes) / 1e6


def results_of(contestant: str, folder: Path) -> list[Tensor]:
    return [torch.from_numpy(np.load(path)) for path in sorted(folder.glob(f"{contestant}.*"))]


def measure_group(
    names: list[str], head: Head, samples: int, folder: Path, advance: Callable[[], object]
) -> dict[str, Any]:
    """These contestants' processes are alive together, and take turns a step at a time."""
    rows: dict[str, Any] = {name: {"steps_s": []} for name in names}
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(Process()) for name in names}
        for name, process in processes.items():
            process.call(Trial.begin, name, head, folder)
            rows[name]["first_peak_MB"] = process.call(Trial.peak_mb)
            advance()
        for name in names * samples:
            rows[name]["steps_s"].append(processes[name].call(Trial.seconds))
            advance()
        for name, process in processes.items():
            rows[name] |= {"s": min(rows[name]["steps_s"]), "peak_MB": process.call(Trial.peak_mb)}
    return rows


def measure(head: Head, rivals: list[str], samples: int, problems: list[str]) -> dict[str, Any]:
    """Eager always runs, since the others are checked against it."""
    rows: dict[str, Any] = {}
    steps = (1 + len(rivals)) * (1 + samples)
    with (
        tempfile.TemporaryDirectory() as temporary,
        tqdm(desc=str(head), total=steps, leave=False, disable=None) as bar,
    ):
        folder = Path(temporary)
        for group in GROUPS:
            names = [name for name in group if name in ("eager", *rivals)]
            rows |= measure_group(names, head, samples, folder, bar.update)
        expected = Expected(results_of("eager", folder))
        for name in rivals:
            if name != "matmuls":
                rows[name]["error"] = error = expected.error(results_of(name, folder))
                if error > TOLERANCE:
                    problems.append(f"{head}: '{name}' differs from eager by {error:.1e}")
    return rows


def lines_of(rows: dict[str, Any]) -> list[dict[str, str]]:
    eager = rows["eager"]
    lines = []
    for name in sorted(rows, key=list(TITLES).index):
        row = rows[name]
        line = {"Contestant": TITLES[name], "Seconds": figure(row["s"])}
        line["Speed-up over eager"] = times(eager["s"] / row["s"])
        if "matmuls" in rows:
            line["Over matmuls"] = times(row["s"] / rows["matmuls"]["s"])
        line["First peak, MB"] = figure(row["first_peak_MB"])
        line["Peak, MB"] = figure(row["peak_MB"])
        if name != "eager":
            # Later steps fragment a heap that never shrinks, which is not held against eager.
            line["Of eager's first"] = f"{row['peak_MB'] / eager['first_peak_MB']:.1%}"
        if "error" in row:
            line["Error"] = f"{row['error']:.0e}"
        lines.append(line)
    return lines


def run(options: Options) -> Section:
    section = Section()
    ours = options.among(*FRIT)
    plan = [
        (Head(options.tokens), options.among(*FRIT, "inductor", "chunker", "matmuls")),
        (Head(max(1, options.tokens // 4)), ours),
        (Head(options.tokens, scored=0.15), ours),
    ]
    for head, rivals in plan:
        rows = measure(head, rivals, options.samples, section.problems)
        section.data[str(head)] = rows
        section.blocks += [f"With {head}:", table(lines_of(rows))]
    return section
