"""Runs the examples that have loops through the frit command, against PyTorch's autograd."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

ROOT = Path(__file__).resolve().parents[4]
FRIT = Path(os.environ.get("FRIT_BUILD", ROOT / "build")) / "frit"


@pytest.fixture(params=["cpu", "cuda"])
def check(request, tmp_path, cuda_environment):
    """Compares every output of an example with `model`'s, which computes in f64."""
    torch.manual_seed(0)

    def run(model, **inputs):
        for name, tensor in inputs.items():
            np.save(tmp_path / name, tensor.numpy())
        command = [str(FRIT), "run", f"{ROOT}/examples/{model.__name__}.frit", "--out", "out"]
        command += [f"{name}={name}.npy" for name in inputs] + ["--device", request.param]
        subprocess.run(command, cwd=tmp_path, env=cuda_environment, check=True, timeout=300)
        got = {path.stem: torch.tensor(np.load(path)) for path in (tmp_path / "out").iterdir()}

        sources = {
            name: x.double().requires_grad_() for name, x in inputs.items() if x.is_floating_point()
        }
        loss, want = model(**inputs | sources)
        found = torch.autograd.grad(loss, list(sources.values()), materialize_grads=True)
        want |= {f"d{name}": gradient for name, gradient in zip(sources, found, strict=True)}
        assert got.keys() == want.keys()
        for name, value in got.items():
            tolerance = 2e-5 if value.dtype == torch.float32 else 1e-11
            expected = want[name].detach().to(value.dtype)
            torch.testing.assert_close(value, expected, rtol=tolerance, atol=tolerance)
        return got

    return run


def rnn(x, label, h0, u, w, out):
    states = [h0]
    for row in x:
        states.append(torch.tanh((F.linear(row, u) + F.linear(states[-1], w)) / 8))
    logits = F.linear(torch.stack(states)[1:], out)
    loss = F.cross_entropy(logits.view(-1, 10), label.flatten(), reduction="sum")
    return loss, {"loss": loss}


@pytest.mark.parametrize("steps", [0, 23])
def test_rnn(check, steps):
    shapes = {"h0": (3, 32), "u": (32, 16), "w": (32, 32), "out": (10, 32)}
    weights = {name: torch.randn(shape) for name, shape in shapes.items()}
    check(rnn, x=torch.randn(steps, 3, 16), label=torch.randint(10, (steps, 3)), **weights)


def beam(start, widths, embeddings, w):
    pieces = [start]
    for i, width in enumerate(widths.tolist()):
        candidates = pieces[-1].repeat_interleave(width, 0)[:12]
        tokens = (torch.arange(len(candidates)) + i) % len(embeddings)
        pieces.append(torch.tanh(F.linear(candidates, w) / 4 + embeddings[tokens]))
    loss = torch.concat(pieces).square().mean()
    return loss, {"loss": loss, "sizes": torch.tensor([len(piece) for piece in pieces])}


@pytest.mark.parametrize(
    ("widths", "sizes"), [([], [2]), ([2, 1, 2, 3, 0, 2], [2, 4, 4, 8, 12, 0, 0])]
)
def test_beam(check, widths, sizes):
    got = check(
        beam,
        start=torch.randn(2, 8),
        widths=torch.tensor(widths, dtype=torch.int64),
        embeddings=torch.randn(7, 8),
        w=torch.randn(8, 8),
    )
    assert got["sizes"].tolist() == sizes


def newton(a, guess):
    x, steps = guess, 0
    while ((x**3 + x - a).abs() > 1e-6).any():
        step = (x**3 + x - a) / (3 * x**2 + 1)
        x, steps = x - (step / 2 if step.abs().max() > 1 else step), steps + 1
    return x.square().sum(), {"x": x, "steps": torch.tensor(steps)}


@pytest.mark.parametrize("offset", [0, 6])
def test_newton(check, offset):
    root = torch.randn(5, dtype=torch.float64)
    got = check(newton, a=root**3 + root, guess=root + offset)
    assert (got["steps"] > 0) == (offset > 0)
    if offset:
        # At convergence, this is the gradient that the implicit function theorem gives.
        torch.testing.assert_close(got["da"], 2 * root / (3 * root**2 + 1), rtol=0, atol=1e-4)
