"""Saving a jitted function, and loading it in Python and in the command."""

import dataclasses
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import frit

STORED = Path(__file__).parents[2] / "formats/saved1"


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f4")


@dataclasses.dataclass
class Scores:
    best: np.ndarray
    kind: str


def model_with(weights):
    @frit.jit(static_argnames="top")
    def model(batch, top, scale):
        logits = (batch["x"] @ weights["w"] + batch["bias"]) * scale + frit.mean(weights["same"], 0)
        return [Scores(frit.topk(logits, top)[0], "sorted"), (logits.sum(), None)]

    return model


def expected(x, bias, w, scale):
    return (x @ w + bias) * scale + w.mean(0)


@pytest.fixture
def weights():
    return {"w": draw(4, 5), "same": draw(4, 5)}


def saved_to(folder, weights):
    model_with(weights).save(folder, {"x": draw(3, 4), "bias": draw(5)}, 2, 1.0)


def check(folder, w):
    x, bias = draw(7, 4), draw(5)
    scores, (total, nothing) = frit.load(folder)({"bias": bias, "x": x}, scale=3)
    logits = expected(x, bias, w, 3)
    np.testing.assert_allclose(scores["best"], -np.sort(-logits)[:, :2], atol=1e-5)
    np.testing.assert_allclose(total, logits.sum(), rtol=1e-5)
    assert (scores["kind"], nothing) == ("sorted", None)


def test_the_latest_call_is_saved_with_the_weights_as_they_are_now(tmp_path, weights):
    model = model_with(weights)
    with pytest.raises(frit.Error, match="give it the arguments"):
        model.save(tmp_path)
    model({"x": draw(3, 4), "bias": draw(5)}, 2, 1.0)
    (tmp_path / "mine.npy").write_text("mine")
    for _ in range(2):
        weights["w"], weights["same"] = weights["w"] + 1, weights["w"] + 1
        model.save(tmp_path)
        check(tmp_path, weights["w"])
        assert sorted(x.name[:6] for x in tmp_path.iterdir()) == ["functi", "mine.n", "saved_"]


def test_a_function_that_a_release_saved():
    """When this fails, mend frit: nothing in that folder may change."""
    check(STORED, np.arange(20, dtype="f4").reshape(4, 5) / 8)


def test_the_command_runs_it_at_any_size(tmp_path, weights, build_folder):
    saved_to(tmp_path / "model", weights)
    given = {"batch_x": draw(9, 4), "batch_bias": draw(5), "scale": np.float64(2)}
    for name, array in given.items():
        np.save(tmp_path / name, array)
    words = ["run", "model", *(f"{name}={name}.npy" for name in given), "--check", "--out=out"]
    subprocess.run([build_folder / "frit", *words], check=True, cwd=tmp_path)
    want = expected(given["batch_x"], given["batch_bias"], weights["w"], 2).sum()
    np.testing.assert_allclose(np.load(tmp_path / "out/out1.npy"), want, rtol=1e-5)


def test_halves_methods_and_gradients(tmp_path):
    class Model:
        weight = torch.randn(3, 4).bfloat16().T

        @frit.jit
        def forward(self, x):
            return x @ self.weight.float()

    Model.forward.save(tmp_path, Model(), torch.ones(2, 4))
    x = torch.randn(5, 4, requires_grad=True)
    frit.load(tmp_path)(x).sum().backward()
    torch.testing.assert_close(x.grad, Model.weight.float().sum(1).expand(5, 4))


@pytest.mark.parametrize(("a", "b"), [("μ", "λ"), ("l.w", "l_w"), (1, "1"), ("w", "w_")])
def test_arguments_go_by_their_true_names(tmp_path, a, b):
    one, ten = np.ones(1), np.full(1, 10.0)
    frit.jit(lambda p: p[a] - p[b]).save(tmp_path, {a: one, b: ten})
    assert frit.load(tmp_path)({b: ten, a: one}) == -9
    with pytest.raises(frit.Error, match="takes the arrays"):
        frit.load(tmp_path)({"δ": one, b: ten})


def test_keywords_and_nested_keys_go_by_their_true_names(tmp_path):
    f = frit.jit(lambda μ, λ, p: (μ - λ, p["a_b"] - p["a"]["b"]))
    f.save(tmp_path, 0.0, 0.0, {"a_b": 0.0, "a": {"b": 0.0}})
    assert frit.load(tmp_path)(p={"a": {"b": 3.0}, "a_b": 5.0}, λ=10.0, μ=1.0) == (-9, 2)


@pytest.mark.parametrize("decorate", [lambda cls: cls, dataclasses.dataclass])
def test_a_method_saves_its_own_object(tmp_path, decorate):
    @decorate
    class Model:
        weight: np.ndarray

        def __init__(self, weight):
            self.weight = np.full(1, weight)

        @frit.jit
        def forward(self, x):
            return x * self.weight

    x, first, second = np.ones(1), Model(2.0), Model(3.0)
    assert (first.forward(x), second.forward(x)) == (2, 3)
    for model, arguments, want in (first, (), 2), (second, (), 3), (Model(5.0), (x,), 5):
        model.forward.save(tmp_path, *arguments)
        assert frit.load(tmp_path)(x) == want
    with pytest.raises(frit.Error, match="give it the arguments"):
        (unused := Model(7.0)).forward.save(tmp_path)
    assert unused.forward == unused.forward


@pytest.mark.parametrize("limit", [100, 400])
def test_a_save_that_is_cut_short_leaves_the_old_one(tmp_path, weights, limit):
    saved_to(tmp_path, weights)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(frit.Error, match="File too large"):
            saved_to(tmp_path, {name: -x for name, x in weights.items()})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    check(tmp_path, weights["w"])


def test_files_as_an_editor_and_numpy_save_them_again(tmp_path, weights):
    saved_to(tmp_path, weights)
    program = tmp_path / "function.frit"
    program.write_text(program.read_text(), encoding="utf-8-sig", newline="\r\n")
    (constant,) = tmp_path.glob("*.npy")
    np.save(constant, np.asfortranarray(np.load(constant)).astype(">f4"))
    check(tmp_path, weights["w"])
    saved_to(tmp_path, weights)


def test_what_is_wrong_is_named(tmp_path, weights):
    saved_to(tmp_path / "a", weights)
    with pytest.raises(frit.Error, match=r"takes the arrays .*batch\['x'\].*\['bias'\].*scale"):
        frit.load(tmp_path / "a")({"x": draw(3, 4), "bias": draw(5)}, 2, 1.0)
    program = tmp_path / "a/function.frit"
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    program.write_text(program.read_text().replace('"output", 1', '"output", 7'))
    with pytest.raises(frit.Error, match="its note is damaged"):
        frit.load(tmp_path / "a")
    (constant,) = tmp_path.glob("b/*.npy")
    np.save(constant, weights["w"] + 1)
    with pytest.raises(frit.Error, match=r"does not hold the f32\[4, 5\] that was saved"):
        frit.load(tmp_path / "b")
    np.save(constant, np.array([print], object))
    with pytest.raises(frit.Error, match=f"cannot read .*{constant.name}"):
        frit.load(tmp_path / "b")
    with pytest.raises(frit.Error, match="holds no saved function"):
        frit.load(tmp_path)

    program.write_text("frit 1\ninput x: f32[n]\noutput y = -x")
    with pytest.raises(frit.Error, match="frit did not save the file that is there"):
        saved_to(tmp_path / "a", weights)
    assert frit.load(program)(x=np.ones(1, "f4")).tolist() == [-1]


def test_the_example_learns_a_text_and_cpp_continues_it(tmp_path, build_folder):
    line = "the quick brown fox jumps over the lazy dog. "
    (tmp_path / "text").write_text(line * 20)
    example = Path(__file__).parents[3] / "examples/tiny_gpt.py"
    words = [sys.executable, example, "--text=text", "--steps=200", "--out=gpt"]
    assert "with 1 compile" in subprocess.check_output(words, cwd=tmp_path, text=True)
    assert "Loss" in (tmp_path / "gpt/loss.svg").read_text()
    words = [build_folder / "examples/sample", "gpt", line[:10], str(3 * len(line) - 10)]
    assert subprocess.check_output(words, cwd=tmp_path, text=True) == 3 * line + "\n"
