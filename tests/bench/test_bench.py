"""The benchmark's own checks and programs. Nothing here is timed."""

import json
from types import SimpleNamespace
from typing import Any

import pytest
import torch

from bench import run
from bench.harness import publish
from bench.harness.report import Failure
from bench.programs import frit_programs
from bench.programs.steps import Problem
from bench.programs.workloads import WORKLOADS


def tiny(name):
    workload = WORKLOADS[name]
    return Problem(name, workload.program, workload.make_inputs("cpu", tiny=True))


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_jitted_workload_is_the_program_that_its_peers_run(name):
    problem = tiny(name)
    found = problem.step(frit_programs.jitted(WORKLOADS[name]))()
    torch.testing.assert_close(found, problem.eager(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("spoil", [lambda dx: dx * 1.001, lambda dx: dx * torch.nan, torch.flatten])
def test_a_wrong_gradient_is_reported(spoil):
    problem = tiny("softmax")
    y, dx = problem.eager()
    problems: list[str] = []
    problem.check({"right": lambda: (y, dx), "wrong": lambda: (y, spoil(dx))}, problems)
    assert len(problems) == 1 and "softmax: the error of 'wrong'" in problems[0]


def test_a_result_is_not_excused_by_an_eager_one_that_is_as_wrong():
    def cancelled(x):
        return x + 1e9 - 1e9

    problem = Problem("cancelled", cancelled, tiny("softmax").inputs)
    problems: list[str] = []
    problem.check({"same": problem.step(cancelled)}, problems)
    assert len(problems) == 1


def test_results_replace_only_earlier_results(tmp_path):
    run.check_way_to("cuda", tmp_path)
    (tmp_path / "cuda.md").write_text("my notes")
    with pytest.raises(Failure, match=r"cuda\.md is not from an earlier run"):
        run.check_way_to("cuda", tmp_path)
    (tmp_path / "cuda.json").write_text(json.dumps({"command": "", "problems": [], "results": {}}))
    run.check_way_to("cuda", tmp_path)


def test_publishing_replaces_only_saved_parts_and_refuses_failed_ones(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    other = "text\n<!-- bf16 -->\nkept\n<!-- end -->\n"
    page.write_text(f"<!-- rnn -->\nold\n<!-- end -->\n{other}")
    monkeypatch.setattr(publish, "PAGE", page)
    options: Any = SimpleNamespace(parts=["rnn", "bf16"], out=tmp_path)
    (tmp_path / "rnn.md").write_text("new\n")

    (tmp_path / "rnn.json").write_text(json.dumps({"problems": ["too far off"]}))
    with pytest.raises(Failure, match="a run that failed: too far off"):
        publish.publish(options)
    (tmp_path / "rnn.json").write_text(json.dumps({"problems": []}))
    assert publish.publish(options) == ["rnn"]
    assert page.read_text() == f"<!-- rnn -->\n\nnew\n\n<!-- end -->\n{other}"
