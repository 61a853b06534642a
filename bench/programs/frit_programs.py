"""The workloads, written for `frit.jit`."""

from collections.abc import Callable
from typing import Any

import frit
from bench.programs.workloads import Workload
from frit import Value


def softmax(x: Value) -> Value:
    return frit.softmax(x, -1)


def softmax_middle(x: Value) -> Value:
    return frit.softmax(x, 1)


def cross_entropy(logits: Value, label: Value) -> Value:
    return frit.cross_entropy(frit.view(logits, [-1, logits.shape[-1]]), frit.view(label, [-1]))


def attention_scores(scores: Value, keep: Value) -> Value:
    b, s = keep.shape
    scaled = frit.view(scores, [b, -1, s, s]) * 0.125
    return frit.softmax(frit.masked_fill(scaled, ~keep[:, None, None, :], -1e9), -1)


def add_layer_norm(x: Value, residual: Value, weight: Value, bias: Value) -> Value:
    return frit.layer_norm(x + residual, weight.shape, weight, bias)


def rms_norm(x: Value, weight: Value) -> Any:
    return x * frit.rsqrt(frit.mean(x**2, -1, keepdims=True) + 1e-6) * weight


def bias_gelu(x: Value, bias: Value) -> Value:
    return frit.gelu(x + bias, approximate="tanh")


def swiglu(x: Value) -> Any:
    gate, up = frit.chunk(x, 2, -1)
    return frit.silu(gate) * up


def rotary(x: Value, cos: Value, sin: Value) -> Any:
    b, s, _ = x.shape
    heads = frit.transpose(frit.view(x, [b, s, -1, 64]), 1, 2)
    turned = frit.concat([-heads[..., 32:], heads[..., :32]], -1)
    return heads * cos + turned * sin


def masked_predictor(x: Value, mask: Value, label: Value, weight: Value, bias: Value) -> Value:
    rows = frit.view(x[frit.expand_as(mask[..., None], x)], [-1, 8])
    return frit.cross_entropy(frit.view(frit.linear(rows, weight, bias), [-1, 16]), label)


def jitted(workload: Workload) -> Callable[..., Any]:
    """The function of the same name as PyTorch's. Only its parameters have fixed sizes."""
    shapes = [
        spec.shape.replace(",", " ") if spec.distribution == "param" else None
        for spec in workload.inputs
    ]
    return frit.jit(globals()[workload.program.__name__], shapes=shapes)
