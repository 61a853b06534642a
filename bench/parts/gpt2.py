"""A whole training step of GPT-2, compiled as a function that returns only its loss."""

import contextlib
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from bench.harness.options import Options
from bench.harness.processes import STOCK_MALLOC, TUNED_MALLOC, Process
from bench.harness.report import TITLES, Section, figure, table, times
from bench.programs.accuracy import TOLERANCE
from bench.programs.model_zoo import MODELS, Scale, loss_of

MALLOCS: dict[str, Mapping[str, str | None]] = {"tuned": TUNED_MALLOC, "stock": STOCK_MALLOC}


class Trial:
    """The one contestant of this process."""

    model: Any
    loss: Callable[[], Tensor]

    @classmethod
    def begin(cls, contestant: str) -> str | None:
        """Compiles and warms up. Says how the results differ from eager's, if they do."""
        torch.manual_seed(0)
        spec = MODELS["gpt2"]
        cls.model = model = spec.build(Scale())
        batch = spec.batch(model, *spec.timed_size)

        def loss(**batch: Tensor) -> Tensor:
            return loss_of(model(**batch))

        cls.loss = lambda: loss(**batch)
        expected = cls.step()
        if contestant == "compile":
            program = torch.compile(loss, backend="frit", dynamic=True, fullgraph=True)
            cls.loss = lambda: program(**batch)
        try:
            torch.testing.assert_close(cls.step(), expected, rtol=TOLERANCE, atol=TOLERANCE / 10)
        except AssertionError as error:
            return " ".join(str(error).split())
        return None

    @classmethod
    def step(cls) -> list[Tensor]:
        torch.manual_seed(0)  # For the same dropout.
        cls.model.zero_grad()
        loss = cls.loss()
        loss.backward()
        return [loss.detach(), *(parameter.grad for parameter in cls.model.parameters())]

    @classmethod
    def ms(cls) -> float:
        start = time.perf_counter()
        cls.step()
        return (time.perf_counter() - start) * 1e3


def run(options: Options) -> Section:
    section = Section()
    rounds = 2 * options.rounds
    steps: dict[tuple[str, str], list[float]] = {
        (who, malloc): [] for malloc in MALLOCS for who in ("compile", "eager")
    }
    with contextlib.ExitStack() as stack:
        processes = {key: stack.enter_context(Process(MALLOCS[key[1]])) for key in steps}
        for (who, malloc), process in tqdm(processes.items(), "gpt2", leave=False, disable=None):
            if wrong := process.call(Trial.begin, who):
                section.problems.append(f"'{who}' with a {malloc} malloc: {wrong}")
        for key in tqdm(list(steps) * rounds, "gpt2", leave=False, disable=None):
            steps[key].append(processes[key].call(Trial.ms))

    ms = {key: statistics.median(each) for key, each in steps.items()}
    lines = [
        {"Malloc": malloc}
        | {f"{TITLES[who]}, ms": figure(ms[who, malloc]) for who in ("compile", "eager")}
        | {"Speed-up": times(ms["eager", malloc] / ms["compile", malloc])}
        for malloc in MALLOCS
    ]
    section.blocks = [table(lines)]
    section.data = {"steps_ms": {", ".join(key): each for key, each in steps.items()}}
    return section
