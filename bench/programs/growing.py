"""Programs that grow with one number, written as a user would: no size is declared."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import frit


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 20


def transformer(layers: int, width: int = 64, words: int = 500, tokens: int = 16) -> Program:
    heads = 4

    def loss(weights: Any, ids: Any) -> Any:
        b, s = ids.shape
        x = frit.embedding(ids, weights["words"]) + weights["places"][:s]
        later = frit.arange(s)[None, :] > frit.arange(s)[:, None]
        for w in weights["layers"]:
            h = frit.linear(frit.layer_norm(x, x.shape[-1:], *w["norm1"]), *w["qkv"])
            q, k, v = (t.reshape(b, s, heads, -1).transpose(1, 2) for t in frit.chunk(h, 3, -1))
            p = frit.softmax(frit.masked_fill(q @ k.transpose(-1, -2) / 4, later, -math.inf), -1)
            x = x + frit.linear((p @ v).transpose(1, 2).reshape(b, s, -1), *w["out"])
            h = frit.linear(frit.layer_norm(x, x.shape[-1:], *w["norm2"]), *w["up"])
            x = x + frit.linear(frit.gelu(h), *w["down"])
        logits = frit.linear(x, weights["words"])[:, :-1]
        return frit.cross_entropy(logits.reshape(-1, logits.shape[-1]), ids[:, 1:].reshape(-1))

    dense = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}
    layer = {
        name: (normal(n * width, k * width), normal(n * width)) for name, (n, k) in dense.items()
    }
    layer |= {name: (1 + normal(width), normal(width)) for name in ("norm1", "norm2")}
    weights = {"words": normal(words, width), "places": normal(1024, width)}
    ids = np.arange(2 * tokens).reshape(2, tokens) % words
    return Program(frit.value_and_grad(loss), (weights | {"layers": [layer] * layers}, ids))


def residual_mlp(layers: int) -> Program:
    def forward(weights: Any, x: Any) -> Any:
        for up, b, down, c in weights:
            x = x + frit.relu(x @ up + b) @ down + c
        return x

    return Program(forward, ([[normal(8, 8), normal(8)] * 2] * layers, normal(2, 8)))


def shifted_filter(taps: int) -> Program:
    """The gradient of a square filter of about this many taps."""
    side = round(math.sqrt(taps))

    def loss(w: Any, x: Any) -> Any:
        rows, columns = (size - side + 1 for size in x.shape)
        places = np.ndindex(side, side)
        y: Any = sum(w[i, j] * x[i : i + rows, j : j + columns] for i, j in places)
        return (y * y).sum()

    return Program(frit.grad(loss, (0, 1)), (normal(side, side), normal(40, 50)))


def stencil(steps: int) -> Program:
    def run(x: Any) -> Any:
        for _ in range(steps):
            x = frit.concat([x[:1], (x[:-2] + x[1:-1] + x[2:]) / 3, x[-1:]])
        return x

    return Program(run, (normal(100),))


def flat_weights(count: int) -> Program:
    """A chain of products, whose weights are cut from one vector."""

    def forward(flat: Any, x: Any) -> Any:
        width, at = x.shape[1], 0
        for _ in range(count // 2):
            w = flat[at : at + width * width].reshape(width, width)
            at += width * width
            x = frit.tanh(x @ w + flat[at : at + width])
            at += width
        return x

    return Program(forward, (normal(count // 2 * 72), normal(3, 8)))


def concat(inputs: int) -> Program:
    return Program(lambda xs: frit.concat(xs), ([normal(4, 3)] * inputs,))


def chunk_gradient(pieces: int) -> Program:
    def loss(x: Any) -> Any:
        return sum(frit.sin(piece).sum() for piece in frit.chunk(x, pieces))

    return Program(frit.grad(loss), (normal(4 * pieces, 3),))


def adam(tensors: int) -> Program:
    def update(p: Any, g: Any, m: Any, v: Any) -> Any:
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        return p - 0.001 * m / (frit.sqrt(v) + 1e-8), m, v

    state = [[abs(normal(4, 3))] * 4] * tensors
    return Program(lambda state: [update(*each) for each in state], (state,))


def rows_as_outputs(rows: int) -> Program:
    return Program(lambda x: [x[i] * 2 for i in range(rows)], (normal(rows, 3),))


def unrolled_rnn(steps: int) -> Program:
    def loss(w: Any, xs: Any, h: Any) -> Any:
        for t in range(steps):
            h = frit.tanh(h @ w + xs[t])
        return h.sum()

    return Program(frit.grad(loss, (0, 1)), (normal(8, 8), normal(steps, 2, 8), normal(2, 8)))


def coupling(layers: int) -> Program:
    def flow(x: Any) -> Any:
        for _ in range(layers):
            a, b = frit.chunk(x, 2, -1)
            x = frit.concat([b, a * frit.exp(frit.tanh(b))], -1)
        return x

    return Program(flow, (normal(5, 8),))


def all_broadcast(inputs: int) -> Program:
    """Each input has sizes of its own, which broadcast against all the others'."""

    def loss(xs: Any) -> Any:
        total = xs[0]
        for x in xs[1:]:
            total = total * 0.5 + x
        return (total * total).sum()

    return Program(frit.grad(loss), ([normal(6, 10)] * inputs,))


FAMILIES: dict[str, tuple[Callable[[int], Program], int]] = {
    "A transformer's gradient, layers": (transformer, 5),
    "A residual MLP, layers": (residual_mlp, 20),
    "A filter's gradient, shifted slices": (shifted_filter, 25),
    "A stencil by `concat`, steps": (stencil, 7),
    "Weights cut from one vector": (flat_weights, 14),
    "A `concat`, inputs": (concat, 50),
    "The gradient of `chunk`, pieces": (chunk_gradient, 50),
    "Adam, tensors": (adam, 50),
    "Rows as outputs": (rows_as_outputs, 50),
    "An unrolled RNN's gradient, steps": (unrolled_rnn, 50),
    "Coupling layers": (coupling, 8),
    "The gradient of a sum, inputs": (all_broadcast, 20),
}
"""Each with the smaller of the two counts at which it is timed."""


def fixed_shapes(tree: Any) -> Any:
    """What to give `jit` as `shapes` so that no size is unknown."""
    if isinstance(tree, dict):
        return {key: fixed_shapes(item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [fixed_shapes(item) for item in tree]
    return " ".join(map(str, tree.shape))
