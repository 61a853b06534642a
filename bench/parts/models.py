"""Training steps of Hugging Face's models at real widths, and how long the first one takes."""

import contextlib
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from tqdm import tqdm

import frit
from bench.contestants.peers import require_vector_isa
from bench.harness.options import Options
from bench.harness.processes import Process
from bench.harness.race import time_steps, wait_for_idle_threads
from bench.harness.report import TITLES, Section, figure, mean_ratio, table, times
from bench.programs.model_zoo import Batch, Scale, gpt2, text

BACKENDS = {"compile": "frit", "inductor": "inductor", "dynamo": "eager"}
TOLERANCE = 1e-4
aten: Any = torch.ops.aten


def language(layers: int) -> tuple[Any, Batch]:
    return (model := gpt2(Scale(768, layers, 12))), text(1.0)(model, 3, 160)


def bert() -> tuple[Any, Batch]:
    settings: Any = {"num_hidden_layers": 2, "problem_type": "single_label_classification"}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**settings))
    return model, text(1.0)(model, 6, 160) | {"labels": torch.randint(2, (6,))}


def llama() -> tuple[Any, Batch]:
    widths = {"vocab_size": 8000, "hidden_size": 576, "intermediate_size": 1536}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    settings: Any = widths | heads | {"num_hidden_layers": 2, "use_cache": False}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))
    return model, text(1.0)(model, 2, 1000)


def vit() -> tuple[Any, Batch]:
    settings: Any = {"num_labels": 100, "problem_type": "single_label_classification"}
    config = transformers.ViTConfig(num_hidden_layers=2, **settings)
    batch = {"pixel_values": torch.randn(5, 3, 224, 224), "labels": torch.randint(100, (5,))}
    return transformers.ViTForImageClassification(config), batch


MODELS: dict[str, Callable[[], tuple[Any, Batch]]] = {
    "gpt2": functools.partial(language, 2),
    "bert": bert,
    "llama": llama,
    "vit": vit,
    "gpt2_12_layers": functools.partial(language, 12),
}


class LiveWork(TorchDispatchMode):
    """Counts the arithmetic of the linear layers, but for rows and terms that are all zero."""

    operations = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (aten.mm.default, aten.addmm.default):
            a, b = args[-2:]
            terms = (a.any(0) & b.any(1)).sum()
            self.operations += 2 * int(a.any(1).sum()) * int(terms) * b.shape[1]
        return func(*args, **(kwargs or {}))


class Trainer:
    """The one contestant of this process."""

    model: Any
    run: Any
    batch: Batch

    @classmethod
    def begin(cls, name: str, contestant: str) -> float:
        """Gives the seconds of the first step."""
        torch.manual_seed(0)
        cls.model, cls.batch = MODELS[name]()
        cls.run = cls.model.train()
        if contestant == "inductor":
            require_vector_isa()
        if contestant != "eager":
            cls.run = torch.compile(cls.model, backend=BACKENDS[contestant], dynamic=True)
        return cls.seconds()

    @classmethod
    def step(cls, run: Any, rows: int | None = None) -> list[torch.Tensor]:
        torch.manual_seed(0)  # For the same dropout.
        cls.model.zero_grad()
        loss = run(**{key: x[:rows] for key, x in cls.batch.items()}).loss
        loss.backward()
        return [loss.detach(), *(x.grad for x in cls.model.parameters() if x.grad is not None)]

    @classmethod
    def seconds(cls, rows: int | None = None) -> float:
        start = time.perf_counter()
        cls.step(cls.run, rows)
        elapsed = time.perf_counter() - start
        wait_for_idle_threads()
        return elapsed

    @classmethod
    def is_right(cls) -> bool:
        pairs = zip(cls.step(cls.run), cls.step(cls.model), strict=True)
        return all(torch.allclose(a, b, TOLERANCE, TOLERANCE / 10) for a, b in pairs)

    @classmethod
    def floor(cls) -> float:
        """The seconds of the live work, at the speed of a large product in frit or in MKL."""
        with LiveWork() as work:  # type: ignore[no-untyped-call]
            cls.step(cls.model)
        square = torch.randn(2048, 2048)
        products = (functools.partial(f, square, square) for f in (torch.mm, frit.matmul))
        return int(work.operations) / (2 * 2048**3) * min(time_steps(f, 0.5)[0] for f in products)


def measure(name: str, options: Options, section: Section) -> dict[str, dict[str, float]]:
    first: dict[str, float] = {}
    with contextlib.ExitStack() as stack:
        empty = stack.enter_context(tempfile.TemporaryDirectory())
        caches = {"TORCHINDUCTOR_CACHE_DIR": f"{empty}/inductor", "FRIT_CACHE_DIR": f"{empty}/frit"}
        for label, contestant in ("dynamo", "dynamo"), ("cold", "compile"):
            with Process(caches) as process:
                first[label] = process.call(Trainer.begin, name, contestant)
        names = ["compile", "eager", *options.among("inductor")]
        processes = {who: stack.enter_context(Process(caches)) for who in names}
        first |= {who: each.call(Trainer.begin, name, who) for who, each in processes.items()}
        laps: dict[str, list[float]] = {who: [] for who in names}
        for who in names * (options.rounds + 1):
            laps[who].append(processes[who].call(Trainer.seconds))
        ms = {who: statistics.median(each[1:]) * 1e3 for who, each in laps.items()}
        ms["floor"] = processes["eager"].call(Trainer.floor) * 1e3
        if not processes["compile"].call(Trainer.is_right):
            section.problems.append(f"{name} differs from eager")
        first["one"] = processes["compile"].call(Trainer.seconds, 1)
    return {"step_ms": ms, "first_s": first}


def run(options: Options) -> Section:
    section, steps, starts = Section(), [], []
    for name in tqdm(options.workloads_among(MODELS), "models", leave=False, disable=None):
        section.data[name] = measure(name, options, section)
        ms, first = section.data[name].values()
        titles = {who: TITLES.get(who, "Floor") for who in ms}
        steps.append(
            {"Model": name}
            | {title: figure(ms[who]) for who, title in titles.items()}
            | {"Speed-up": times(ms["eager"] / ms["compile"])}
        )
        titles = {"dynamo": "Dynamo alone", "cold": "frit", "compile": "frit, second process"}
        titles |= {"inductor": "Inductor", "one": "frit, a later batch of one"}
        starts.append({"Model": name} | {titles[x]: figure(first[x]) for x in titles if x in first})
    gains = (x["step_ms"]["eager"] / x["step_ms"]["compile"] for x in section.data.values())
    section.blocks = [
        "Milliseconds for a step. The speed-up is over eager, and its geometric mean is "
        f"{mean_ratio(gains)}.",
        table(steps),
        "Seconds for the first step, with empty caches.",
        table(starts),
    ]
    return section
