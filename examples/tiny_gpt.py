"""Trains a small GPT on the bytes of a text with AdamW, plots the loss, and saves a sampler.

    ./dev python examples/tiny_gpt.py --out out/gpt     # or --text FILE; the default is the manual
    build/examples/sample out/gpt "A kernel is" 200

Batches have many lengths, and one compile serves them all. It needs matplotlib and tqdm.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import frit

BYTES, WIDTH, HEADS, LAYERS, CONTEXT = 256, 128, 4, 3, 96
# Every batch has at least this many places, so these are the ones that are well trained.
SHORTEST = 48
TOKENS_PER_BATCH = 2048


def make_weights() -> dict[str, Any]:
    seeds = iter(range(1000))

    def drawn(*shape: int) -> Any:
        return frit.normal(shape, next(seeds), std=0.03)

    def layer() -> dict[str, Any]:
        attention = {"qkv": drawn(3, WIDTH, HEADS, WIDTH // HEADS), "mix": drawn(WIDTH, WIDTH)}
        mlp = {"up": drawn(WIDTH, 4 * WIDTH), "down": drawn(4 * WIDTH, WIDTH)}
        return attention | mlp | {"gains": frit.ones((2, WIDTH))}

    layers = [layer() for _ in range(LAYERS)]
    return {"bytes": drawn(BYTES, WIDTH), "places": drawn(CONTEXT, WIDTH), "layers": layers}


def logits_of(weights: dict[str, Any], tokens: Any) -> Any:
    x = frit.embedding(tokens, weights["bytes"]) + frit.slice(
        weights["places"], 0, 0, tokens.shape[1]
    )
    for layer in weights["layers"]:
        normal = frit.rms_norm(x, [WIDTH], layer["gains"][0])
        q, k, v = (frit.einsum("btc,chd->bhtd", normal, layer["qkv"][at]) for at in range(3))
        heads = frit.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + heads.transpose(1, 2).reshape(x.shape) @ layer["mix"]
        x = (
            x
            + frit.gelu(frit.rms_norm(x, [WIDTH], layer["gains"][1]) @ layer["up"]) @ layer["down"]
        )
    return frit.linear(frit.rms_norm(x, [WIDTH]), weights["bytes"])


def loss_of(weights: dict[str, Any], rows: Any) -> Any:
    return frit.cross_entropy(logits_of(weights, rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


def train_step(state: tuple[Any, ...], rows: Any, step: int, rate: float) -> Any:
    weights, means, squares = state
    loss, gradients = frit.value_and_grad(loss_of)(weights, rows)
    means = frit.tree_map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = frit.tree_map(lambda s, g: 0.99 * s + 0.01 * g * g, squares, gradients)

    def adamw(w: Any, mean: Any, square: Any) -> Any:
        direction = mean / (1 - 0.9**step) / (frit.sqrt(square / (1 - 0.99**step)) + 1e-8)
        return w - rate * (direction + 0.1 * w)

    return (frit.tree_map(adamw, weights, means, squares), means, squares), loss


def train(text: np.ndarray, steps: int) -> tuple[dict[str, Any], list[float]]:
    weights = make_weights()
    state = weights, *(frit.tree_map(np.zeros_like, weights) for _ in range(2))
    fixed = frit.tree_map(lambda w: " ".join(map(str, w.shape)), state)
    update = frit.jit(train_step, shapes=[fixed], donate_argnums=0)
    random, losses = np.random.default_rng(0), []
    for step in (progress := trange(1, steps + 1, desc="training")):
        length = random.integers(SHORTEST, CONTEXT + 1)
        starts = random.integers(len(text) - length, size=(TOKENS_PER_BATCH // length, 1))
        rate = 4e-3 * min(step / 30, 0.55 + 0.45 * math.cos(math.pi * step / steps))
        state, loss = update(state, text[starts + np.arange(length + 1)], step, rate)
        losses.append(float(loss))
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}, with {update.stats.graph_compiles} compile")
    return state[0], losses


def sampler_for(weights: dict[str, Any]) -> Any:
    """The whole decoding loop is one program, in which the text grows by a byte at each step."""

    @frit.jit
    def sample(prompt: Any, count: int, seed: int, temperature: float) -> Any:
        def extend(text: Any, at: Any) -> tuple[Any, None]:
            best, choices = frit.topk(logits_of(weights, text[None, -SHORTEST:])[0, -1], 10)
            chosen = choices[frit.categorical(best / temperature, seed * 1_000_003 + at)]
            return frit.concat([text, chosen[None]]), None

        return frit.scan(extend, prompt, frit.arange(frit.to_size(count)))[0]

    return sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--text", type=Path, nargs="+", default=sorted(Path(__file__).parents[1].glob("docs/*.md"))
    )
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--out", type=Path, default=Path("out/gpt"))
    options = parser.parse_args()
    try:
        text = np.frombuffer(b"".join(path.read_bytes() for path in options.text), np.uint8)
    except OSError as error:
        parser.error(str(error))
    if len(text) <= CONTEXT or options.steps < 1:
        parser.error(f"training needs more than {CONTEXT} bytes of text, and at least one step")

    weights, losses = train(text.astype(np.int64), options.steps)
    sampler_for(weights).save(options.out, np.zeros(1, np.int64), 1, 0, 1.0)
    axes = (figure := Figure(figsize=(6, 3.5), layout="constrained")).subplots()
    axes.plot(losses, linewidth=1)
    axes.set(xlabel="Step", ylabel="Loss, in nats for each byte")
    figure.savefig(options.out / "loss.svg")
    print(f"saved the sampler and loss.svg to {options.out}")


if __name__ == "__main__":
    main()
