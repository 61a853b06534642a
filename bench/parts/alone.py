"""Programs that are written in frit alone, beside the same in eager PyTorch and under jax.jit."""

import functools
import itertools
import time
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax as typed_jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import frit
from bench.harness.options import Options
from bench.harness.race import Race
from bench.harness.report import TITLES, Section, figure, table, times
from bench.programs import resnet

jax: Any = typed_jax

IMAGES = (16, 128, 160), (12, 192, 176), (8, 224, 224)
VOCABULARY, TOP = 50257, 50
# Rounding flips some ReLUs and maxima, so eager's own f32 gradients are this far from its f64 ones.
TOLERANCES = {"resnet": 3e-2}


class Contest(NamedTuple):
    steps: dict[str, Callable[[], Any]]
    """Each gives a tree of results."""
    function: Any
    """frit's."""


def in_each_library(tree: Any) -> dict[str, Any]:
    makers: dict[str, Any] = {"jit": np.array, "eager": torch.tensor, "xla": jnp.asarray}
    return {name: frit.tree_map(make, tree) for name, make in makers.items()}


def jax_batch_norm(x: Any, _: None, __: None, scale: Any, shift: Any, training: bool) -> Any:
    return (
        jax.nn.standardize(x, (0, 2, 3), algorithm="stable") * scale[:, None, None]
        + shift[:, None, None]
    )


JAX_LAYERS = types.SimpleNamespace(
    conv2d=lambda x, w, _, step, pad: jax.lax.conv(x, w, (step, step), [(pad, pad)] * 2),
    batch_norm=jax_batch_norm,
    relu=jax.nn.relu,
    max_pool2d=lambda x, size, step, pad: jax.lax.reduce_window(
        x,
        -jnp.inf,
        jax.lax.max,
        (1, 1, size, size),
        (1, 1, step, step),
        [(0, 0)] * 2 + [(pad, pad)] * 2,
    ),
    linear=lambda x, w, b: x @ w.T + b,
    cross_entropy=lambda x, label: (
        -jnp.take_along_axis(jax.nn.log_softmax(x), label[:, None], 1).mean()
    ),
)


def resnet_steps(declares: bool) -> Contest:
    """A step of SGD on each of three sizes of image."""
    random, start = np.random.default_rng(0), resnet.make_parameters()
    batches = in_each_library(
        [
            (random.standard_normal((n, 3, h, w), "f4"), random.integers(1000, size=n))
            for n, h, w in IMAGES
        ]
    )
    weights = in_each_library(start)

    def functional(t: Any, layers: Any, old: Any, *batch: Any) -> Any:
        gradients = t.grad(functools.partial(resnet.loss, layers))(old, *batch)
        return frit.tree_map(lambda w, g: w - 0.1 * g, old, gradients)

    def eager(old: Any, *batch: Any) -> Any:
        leaves, structure = jax.tree.flatten(old)
        leaves = [w.detach().requires_grad_() for w in leaves]
        gradients = torch.autograd.grad(resnet.loss(F, structure.unflatten(leaves), *batch), leaves)
        return structure.unflatten(
            [torch.add(w.detach(), g, alpha=-0.1) for w, g in zip(leaves, gradients, strict=True)]
        )

    fixed = frit.tree_map(lambda w: " ".join(map(str, w.shape)), start) if declares else None
    ours = frit.jit(functools.partial(functional, frit, frit), shapes=[fixed])
    updates: dict[str, Any] = {
        "jit": ours,
        "eager": eager,
        "xla": jax.jit(functools.partial(functional, jax, JAX_LAYERS)),
    }

    def steps(name: str) -> Any:
        return [updates[name](weights[name], *batch) for batch in batches[name]]

    return Contest({name: functools.partial(steps, name) for name in updates}, ours)


def sampling(rows: int) -> Contest:
    """Each draws in its own way, so the result to compare is the least logit that was kept."""
    logits = in_each_library(np.random.default_rng(0).standard_normal((rows, VOCABULARY), "f4"))

    @frit.jit
    def ours(x: Any, seed: int) -> Any:
        best, tokens = frit.topk(x, TOP)
        return best[:, -1], tokens.gather(1, frit.categorical(best / 0.8, seed)[:, None])

    def eager(x: Any) -> Any:
        best, tokens = x.topk(TOP)
        return best[:, -1], tokens.gather(1, torch.multinomial((best / 0.8).softmax(1), 1))

    def xla(x: Any, key: Any) -> Any:
        best, tokens = jax.lax.top_k(x, TOP)
        return best[:, -1], jnp.take_along_axis(
            tokens, jax.random.categorical(key, best / 0.8)[:, None], 1
        )

    key, compiled = jax.random.key(0), jax.jit(xla)
    steps = {
        "jit": lambda: ours(logits["jit"], 0)[0],
        "eager": lambda: eager(logits["eager"])[0],
        "xla": lambda: compiled(logits["xla"], key)[0],
    }
    return Contest(steps, ours)


def per_example_gradients() -> Contest:
    random, widths = np.random.default_rng(0), (256, 256, 256, 10)
    layers = [
        (random.standard_normal(shape, "f4") / 16, np.zeros(shape[1], "f4"))
        for shape in itertools.pairwise(widths)
    ]
    targets = np.eye(widths[-1], dtype="f4")[random.integers(widths[-1], size=128)]
    arguments = in_each_library((layers, random.standard_normal((128, widths[0]), "f4"), targets))

    def transformed(t: Any, activation: Any, log_softmax: Any) -> Any:
        def loss(layers: Any, x: Any, target: Any) -> Any:
            for weight, bias in layers[:-1]:
                x = activation(x @ weight + bias)
            return -(log_softmax(x @ layers[-1][0] + layers[-1][1], -1) * target).sum()

        return t.vmap(t.grad(loss), (None, 0, 0))

    functions = {
        "jit": transformed(frit, frit.tanh, frit.log_softmax),
        "eager": transformed(torch.func, torch.tanh, torch.log_softmax),
        "xla": jax.jit(transformed(jax, jnp.tanh, jax.nn.log_softmax)),
    }
    steps = {name: functools.partial(f, *arguments[name]) for name, f in functions.items()}
    return Contest(dict(steps), functions["jit"])


CONTESTS: dict[str, Callable[[], Contest]] = {
    "resnet18": functools.partial(resnet_steps, True),
    "resnet18_no_shapes": functools.partial(resnet_steps, False),
    "top_k_1_row": functools.partial(sampling, 1),
    "top_k_32_rows": functools.partial(sampling, 32),
    "per_example_gradients": per_example_gradients,
}


def worst_error(got: Any, want: Any) -> float:
    pairs = zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True)
    return max(float(np.linalg.norm(np.asarray(a) - b.numpy()) / b.norm()) for a, b in pairs)


def run(options: Options) -> Section:
    section, rows = Section(), []
    for title in options.workloads_among(CONTESTS):
        every, function = CONTESTS[title]()
        steps = {name: every[name] for name in ("jit", "eager", *options.among("xla"))}
        if "xla" in steps:
            steps["xla"] = functools.partial(lambda f: jax.block_until_ready(f()), steps["xla"])
        want, first = steps["eager"](), {}
        for name in [name for name in steps if name != "eager"]:
            start = time.perf_counter()
            got = steps[name]()
            first[name] = time.perf_counter() - start
            if not (error := worst_error(got, want)) < TOLERANCES.get(title[:6], 1e-5):
                section.problems.append(f"{title}: {TITLES[name]} is {error:.0e} from eager")
        race = Race(steps, separate_pools=True)
        race.run(options.seconds, options.rounds)
        ms = race.ms()
        section.data[title] = {
            "ms": ms,
            "first_s": first,
            "compiles": function.stats.graph_compiles,
        }
        rows.append(
            {"Program": title}
            | {TITLES[name]: figure(value) for name, value in ms.items()}
            | {"Speed-up": times(min(ms[name] for name in ms if name != "jit") / ms["jit"])}
            | {f"First, {TITLES[name]}, s": figure(value) for name, value in first.items()}
            | {"frit's compiles": str(function.stats.graph_compiles)}
        )
    section.blocks = ["Milliseconds. The speed-up is over the faster peer.", table(rows)]
    return section
