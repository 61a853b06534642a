"""Checks the reference interpreter, and so every decomposition and gradient, against PyTorch.

`op_transcript` runs the table of tests/frontend/ops on the reference. Each run is repeated here, by
evaluating the same expression with PyTorch's functions. FRIT_BUILD names the build folder.
"""

import json
import os
import re
import subprocess
import warnings
from collections import defaultdict
from pathlib import Path

import pytest
import torch

from tests.runtime.reference.pytorch.torch_ops import DTYPES, NAMES

ROOT = Path(__file__).resolve().parents[4]
CASES = [
    f"{path.stem}_{number}"
    for path in sorted((ROOT / "tests/frontend/ops/cases").glob("*.txt"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if line and not line.startswith("#")
]

# PyTorch computes the narrower types in their own precision, and often rounds between steps.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}

# These are frit's own ops, and take fewer dtypes than the functions that stand in for them.
NARROWER = ("map(", "matrix_product(", "sum_to_shape(")


@pytest.fixture(scope="module")
def runs():
    program = Path(os.environ.get("FRIT_BUILD", ROOT / "build")) / "tests/op_transcript"
    lines = subprocess.run([program], check=True, stdout=subprocess.PIPE, text=True).stdout
    by_case = defaultdict(list)
    for line in lines.splitlines():
        run = json.loads(line)
        by_case[run["case"]].append(run)
    return by_case


def tensor_of(entry):
    dtype, shape, values = entry
    return torch.tensor(values, dtype=DTYPES[dtype]).reshape(shape)


def cotangent(which, like):
    """As in tests/frontend/ops/table.cpp."""
    position = torch.arange(like.numel()).reshape(like.shape)
    return (((position * 11 + which * 7) & 31) * 0.125 - 1.6875).to(like.dtype)


def gradients(results, sources, times_result):
    pairs = [
        (y, cotangent(which, y) * (y if times_result else 1))
        for which, y in enumerate(results)
        if y.requires_grad
    ]
    if not pairs:
        return [torch.zeros_like(x) for x in sources]
    ys, dys = zip(*pairs, strict=True)
    return torch.autograd.grad(ys, sources, dys, create_graph=True, materialize_grads=True)


def as_python(expression):
    """Turns each function literal into a lambda, from the inside out."""
    while "{" in expression:
        expression = re.sub(
            r"fn\(([^()]*)\) \{ return ([^{}]*) \}", r"(lambda \1: [\2])", expression
        )
    return expression


def torch_outputs(run):
    inputs = {name: tensor_of(entry) for name, entry in run["inputs"].items()}
    sources = {name: x for name, x in inputs.items() if x.is_floating_point() and run["order"]}
    for x in sources.values():
        x.requires_grad_()
    names = {**NAMES, **dict(zip("abcde", run["sizes"], strict=True)), "T": DTYPES[run["dtype"]]}
    result = eval(as_python(run["expression"]), names | inputs)
    results = [result] if torch.is_tensor(result) else list(result)
    outputs = {f"y{i}": y for i, y in enumerate(results)}
    if not sources or not any(y.is_floating_point() for y in results):
        return outputs

    unchecked = {name for name, x in sources.items() if hasattr(x, "unchecked")}
    first = gradients(results, list(sources.values()), run["order"] == 2)
    outputs |= {f"d_{name}": g for name, g in zip(sources, first, strict=True)}
    if run["order"] == 2:
        second = gradients(first, list(sources.values()), False)
        for name, h in zip(sources, second, strict=True):
            outputs[f"dd_{name}"] = None if unchecked else h
    return outputs | {f"d_{name}": None for name in unchecked}


def about(run):
    return {key: run[key] for key in ("expression", "dtype", "sizes", "fill", "order")}


def compare(run, want):
    assert run["outputs"].keys() == want.keys()
    for name, entry in run["outputs"].items():
        if want[name] is None:
            continue
        got, expected = tensor_of(entry), want[name].detach()
        dtypes = [got.dtype] + [DTYPES[entry[0]] for entry in run["inputs"].values()]
        tolerance = max(TOLERANCES.get(dtype, 0) for dtype in dtypes) * got.is_floating_point()
        finite = expected[expected.isfinite()].double().abs()
        scale = max(1, finite.max().item()) if finite.numel() else 1
        try:
            torch.testing.assert_close(
                got, expected, rtol=0, atol=tolerance * scale, equal_nan=True
            )
        except AssertionError as error:
            raise AssertionError(f"{name} of {about(run)}: {error}") from None


@pytest.mark.parametrize("case", CASES)
def test_reference_agrees_with_pytorch(case, runs):
    compared = 0
    for run in runs[case]:
        try:
            with warnings.catch_warnings(action="ignore"):
                want = torch_outputs(run)
        except (RuntimeError, ValueError, IndexError):
            continue  # frit may accept more dtypes and sizes than PyTorch does.
        if "error" in run and run["expression"].startswith(NARROWER):
            continue
        if run["dtype"] == "u8" and '"bilinear"' in run["expression"]:
            # PyTorch has a fixed-point resize for bytes, and frit has none.
            assert "expected a floating tensor" in run["error"]
            continue
        assert "error" not in run, f"PyTorch accepts {about(run)}, but: {run['error']}"
        compare(run, want)
        compared += 1
    assert compared >= 3
