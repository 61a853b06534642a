"""GPT-2 written in `frit.jit`, with no declared size, beside Hugging Face's model and `jax.jit`.

Needs the `transformers` package, which downloads distilgpt2 (350 MB) on first use. JAX is optional.
"""

import argparse
import functools
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import frit

TOLERANCE = 1e-4
TEXTS = [
    "The ferry leaves at seven, so we should be on the road before the sun is up.",
    "A compiler reads a program that people find easy to write, and produces one that a machine "
    "finds easy to run. Today the arithmetic is nearly free, and the hard part is moving numbers.",
    "Rain again.",
]

Weights = dict[str, Any]


def loss_in_frit(weights: Weights, tokens: Any, *, layers: int, heads: int) -> Any:
    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        return frit.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    batch, length = tokens.shape
    x = frit.embedding(tokens, weights["wte.weight"]) + weights["wpe.weight"][:length]
    later = frit.arange(length)[None, :] > frit.arange(length)[:, None]
    for layer in (f"h.{at}" for at in range(layers)):
        parts = frit.chunk(linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 3, -1)
        q, k, v = (part.reshape(batch, length, heads, -1).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
        mixed = frit.softmax(frit.masked_fill(scores, later, -np.inf), -1) @ v
        x = x + linear(mixed.transpose(1, 2).reshape(batch, length, -1), f"{layer}.attn.c_proj")
        hidden = frit.gelu(linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), "tanh")
        x = x + linear(hidden, f"{layer}.mlp.c_proj")
    logits = frit.linear(norm(x, "ln_f")[:, :-1], weights["wte.weight"])
    return frit.cross_entropy(logits.reshape(-1, logits.shape[-1]), tokens[:, 1:].reshape(-1))


def loss_in_jax(weights: Weights, tokens: Any, *, layers: int, heads: int) -> Any:
    import jax
    import jax.numpy as jnp

    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        standard = jax.nn.standardize(x, variance=x.var(-1, keepdims=True))
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    batch, length = tokens.shape
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:length]
    for layer in (f"h.{at}" for at in range(layers)):
        parts = jnp.split(linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 3, -1)
        q, k, v = (part.reshape(batch, length, heads, -1) for part in parts)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(mixed.reshape(batch, length, -1), f"{layer}.attn.c_proj")
        hidden = jax.nn.gelu(linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"))
        x = x + linear(hidden, f"{layer}.mlp.c_proj")
    scores = jax.nn.log_softmax(norm(x, "ln_f")[:, :-1] @ weights["wte.weight"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], -1).mean()


def timed(step: Callable[..., Any], *arguments: Any) -> tuple[float, float, Weights]:
    """Seconds, the loss and the gradients."""
    start = time.perf_counter()
    loss, gradients = step(*arguments)
    gradients = {name: np.asarray(gradient) for name, gradient in gradients.items()}
    return time.perf_counter() - start, float(loss), gradients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    name = parser.parse_args().model
    os.environ["FRIT_CACHE_SIZE"] = "0"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64).eval()
    parameters = dict(model.transformer.named_parameters())
    weights = {name: parameter.detach().float().numpy() for name, parameter in parameters.items()}
    settings = {"layers": model.config.n_layer, "heads": model.config.n_head}

    step = frit.jit(frit.value_and_grad(functools.partial(loss_in_frit, **settings)))
    steps: dict[str, Callable[..., Any]] = {"frit.jit": functools.partial(step, weights)}
    if importlib.util.find_spec("jax"):
        import jax

        peer = jax.jit(jax.value_and_grad(functools.partial(loss_in_jax, **settings)))
        placed = {name: jax.device_put(x).block_until_ready() for name, x in weights.items()}
        steps["jax.jit"] = functools.partial(peer, placed)

    agrees = True
    for text in TEXTS:
        tokens = tokenizer(text, return_tensors="pt").input_ids
        # The model's own loss would be rounded to f32.
        wanted = torch.nn.functional.cross_entropy(model(tokens).logits[0, :-1], tokens[0, 1:])
        gradients = torch.autograd.grad(wanted, list(parameters.values()))
        print(f"{tokens.shape[1]} tokens: Hugging Face's loss in f64 is {wanted.item():.6f}")
        for who, run in steps.items():
            first, loss, found = timed(run, tokens.numpy())
            gap = max(
                np.abs(found[name] - exact.numpy()).max() / exact.abs().max().item()
                for name, exact in zip(parameters, gradients, strict=True)
            )
            del found
            print(
                f"  {who:<8}  loss {loss:.6f}, gradients within {gap:.1e}; "
                f"first call {first:.2f} s, second {timed(run, tokens.numpy())[0]:.2f} s"
            )
            if who == "frit.jit":
                agrees &= gap <= TOLERANCE and abs(loss - wanted.item()) <= TOLERANCE
    print(f"frit traced {step.stats.traces} time, and compiled {step.stats.graph_compiles} graph")
    if not agrees:
        sys.exit(f"frit differs from Hugging Face by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
