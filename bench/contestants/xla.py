"""The programs in JAX, and steps that XLA compiles for their exact sizes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from torch import Tensor

from bench.programs.steps import Problem, Step

Program = Callable[..., Array]


def softmax(x: Array) -> Array:
    return jax.nn.softmax(x, -1)


def softmax_middle(x: Array) -> Array:
    return jax.nn.softmax(x, 1)


def cross_entropy(logits: Array, label: Array) -> Array:
    logits, label = logits.reshape(-1, logits.shape[-1]), label.reshape(-1)
    scored = label != -100
    target = jnp.take_along_axis(logits, jnp.where(scored, label, 0)[:, None], -1)[:, 0]
    return jnp.where(scored, jax.nn.logsumexp(logits, -1) - target, 0).sum() / scored.sum()


def attention_scores(scores: Array, keep: Array) -> Array:
    b, s = keep.shape
    return softmax(jnp.where(keep[:, None, None, :], scores.reshape(b, -1, s, s) * 0.125, -1e9))


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


def add_layer_norm(x: Array, residual: Array, weight: Array, bias: Array) -> Array:
    return layer_norm(x + residual, weight, bias)


def rms_norm(x: Array, weight: Array) -> Array:
    return x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weight


def bias_gelu(x: Array, bias: Array) -> Array:
    return jax.nn.gelu(x + bias, approximate=True)


def swiglu(x: Array) -> Array:
    gate, up = jnp.split(x, 2, -1)
    return jnp.multiply(jax.nn.silu(gate), up)


def rotary(x: Array, cos: Array, sin: Array) -> Array:
    b, s, _ = x.shape
    heads = x.reshape(b, s, -1, 64).swapaxes(1, 2)
    turned = jnp.concatenate([-heads[..., 32:], heads[..., :32]], -1)
    return heads * cos + turned * sin


def rnn(x: Array, w: Array) -> Array:
    def advance(state: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], None]:
        h = jnp.tanh(state[0] @ w + row)
        return (h, state[1] + h), None

    zeros = jnp.zeros(x.shape[1:], x.dtype)
    return jax.lax.scan(advance, (zeros, zeros), x)[0][1]


def program_named(name: str) -> Program:
    program: Program = globals()[name]
    return program


def to_array(tensor: Tensor) -> Array:
    # Unlike jnp.array, this compiles nothing.
    array: Array = jax.device_put(tensor.detach().numpy().copy())
    return array


def finished(arrays: tuple[Array, ...]) -> list[Array]:
    return [array.block_until_ready() for array in arrays]


class Steps:
    """The ways to run a problem in XLA."""

    def __init__(self, program: Program, problem: Problem) -> None:
        self.program = program
        self.sources = [at for at, tensor in enumerate(problem.inputs) if tensor.requires_grad]
        self.inputs = [to_array(tensor) for tensor in problem.inputs]
        self.cotangent = to_array(problem.cotangent)

    def vjp(self, inputs: list[Array]) -> Any:
        def of_sources(*sources: Array) -> Array:
            given = dict(zip(self.sources, sources, strict=True))
            return self.program(*(given.get(at, x) for at, x in enumerate(inputs)))

        return jax.vjp(of_sources, *(inputs[at] for at in self.sources))

    def saving(self) -> Step:
        """The forward program hands the backward one whatever JAX chooses to save."""
        forward = jax.jit(self.vjp)
        backward = jax.jit(lambda pullback, cotangent: pullback(cotangent))

        def step() -> Any:
            output, pullback = forward(self.inputs)
            return finished((output, *backward(pullback, self.cotangent)))

        return step

    def recomputing(self) -> Step:
        """Nothing is saved, and the backward program starts again from the inputs."""
        forward = jax.jit(lambda inputs: self.program(*inputs))
        backward = jax.jit(lambda inputs, cotangent: self.vjp(inputs)[1](cotangent))

        def step() -> Any:
            # A cotangent would come from the output, so the two must not overlap.
            output = forward(self.inputs).block_until_ready()
            return output, *finished(backward(self.inputs, self.cotangent))

        return step

    def joined(self) -> Step:
        """Both directions in one program, which spares XLA a compile and the saved values."""

        @jax.jit
        def both(inputs: list[Array], cotangent: Array) -> Any:
            output, pullback = self.vjp(inputs)
            return output, *pullback(cotangent)

        return lambda: finished(both(self.inputs, self.cotangent))
