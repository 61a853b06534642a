"""Inference of two pretrained models, which the first run downloads: 450 MB in all."""

import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoModelForCausalLM

from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import TITLES, Section, figure, table, times
from bench.programs.model_zoo import text

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "all-MiniLM-L6-v2"
TOKENS = 24
LENGTHS = (23, 41, 17, 64, 33, 52)

Steps = dict[str, Callable[[], Any]]


def decoding(dtype: torch.dtype) -> Steps:
    model: Any = AutoModelForCausalLM.from_pretrained(DECODER, dtype=dtype)
    prompt = torch.arange(500, 508)[None]

    def generate(forward: Callable[..., Any]) -> Any:
        model.forward = forward
        options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
        found = model.generate(prompt, output_logits=True, return_dict_in_generate=True, **options)
        return found.logits[0]

    ways = {"compile": torch.compile(model.forward, backend="frit", dynamic=True)}
    return {
        who: functools.partial(generate, f) for who, f in (ways | {"eager": model.forward}).items()
    }


def embedding(threads: int) -> Steps:
    model = AutoModel.from_pretrained(f"sentence-transformers/{ENCODER}")
    batches = [text(1.0)(model, 32, length) for length in LENGTHS]
    runtime = importlib.import_module("onnxruntime")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = runtime.InferenceSession(
        hf_hub_download(f"Xenova/{ENCODER}", "onnx/model.onnx"), settings
    )

    def exported(input_ids: Any, attention_mask: Any) -> Any:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        inputs["token_type_ids"] = torch.zeros_like(input_ids)
        return session.run(None, {name: x.numpy() for name, x in inputs.items()})

    def encode(run: Callable[..., Any]) -> Any:
        found = [run(input_ids=x["input_ids"], attention_mask=x["attention_mask"]) for x in batches]
        return torch.as_tensor(found[0][0])

    ways = {"compile": torch.compile(model, backend="frit", dynamic=True), "eager": model}
    return {who: functools.partial(encode, f) for who, f in (ways | {"onnx": exported}).items()}


def run(options: Options) -> Section:
    section, rows = Section(), []
    # For each: its steps, how many units a step has, and how far it may be from eager.
    tasks: dict[str, tuple[Callable[[], Steps], int, float]] = {
        "SmolLM2-135M in f32, a token": (lambda: decoding(torch.float32), TOKENS, 1e-4),
        "SmolLM2-135M in bf16, a token": (lambda: decoding(torch.bfloat16), TOKENS, 0.1),
        "MiniLM, 32 sentences": (lambda: embedding(options.threads), len(LENGTHS), 1e-4),
    }
    for name, (make, units, allowed) in tasks.items():
        torch._dynamo.reset()
        torch.manual_seed(0)
        steps = make()
        with torch.no_grad():
            start = time.perf_counter()
            ours = steps["compile"]()
            first = time.perf_counter() - start
            if not (ours - (wanted := steps["eager"]())).norm() <= allowed * wanted.norm():
                section.problems.append(f"{name} differs from eager")
            race = Race(steps, separate_pools=True)
            race.run(options.seconds, (options.rounds + 1) // 2)
        ms = section.data[name] = {who: each / units for who, each in race.ms().items()}
        row = {"Model": name} | {TITLES[who]: figure(ms[who]) for who in ("compile", "eager")}
        row["ONNX Runtime"] = figure(ms["onnx"]) if "onnx" in ms else ""
        rows.append(
            row | {"Speed-up": times(ms["eager"] / ms["compile"]), "First call, s": figure(first)}
        )
    section.blocks = ["Milliseconds. The speed-up is over eager.", table(rows)]
    return section
