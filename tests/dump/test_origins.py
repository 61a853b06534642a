"""Kernels are named for what they do, wherever a user meets them."""

import os
import subprocess
import sys
from pathlib import Path

import torch

import frit


def test_pytorchs_profiler_sees_each_step():
    def attend(x):
        return torch.softmax(x @ x.T, -1)

    x = torch.randn(5, 9, requires_grad=True)
    for function in (
        torch.compile(attend, backend="frit"),
        frit.jit(lambda x: frit.softmax(x @ x.T, -1)),
    ):
        function(x).sum().backward()
        with torch.profiler.profile() as profile:
            function(x).sum().backward()
        names = {event.name for event in profile.events()}
        assert {"frit::matmul", "frit::softmax", "frit::softmax_backward"} <= names


def test_perf_is_told_where_each_kernel_lies():
    script = """if True:
        import frit, numpy, os
        (kept := frit.jit(frit.log_softmax))(numpy.ones((3, 500), "f4"))
        print(os.getpid(), open("/proc/self/maps").read())"""
    environment = os.environ | {"FRIT_PERF_MAP": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    process, maps = printed.split(" ", 1)
    path = Path(f"/tmp/perf-{process}.map")
    start, size, name = path.read_text().split()
    path.unlink()
    code = [line.split()[0].split("-") for line in maps.splitlines() if " r-xp " in line]
    first, last = int(start, 16), int(start, 16) + int(size, 16)
    assert any(int(low, 16) <= first < last <= int(high, 16) for low, high in code)
    assert name.startswith("log_softmax_")


def test_a_listing_still_blames_the_users_op(build_folder, tmp_path):
    def run(*words):
        command = [build_folder / "frit", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    (tmp_path / "model.frit").write_text(
        "frit 1\ninput w: f32[n, 3]\noutput y = embedding(arange(4), w)"
    )
    assert not run("dump", "model.frit", "--out=out")
    assert "model.frit:3:12: embedding: index 3" in run("run", "out/2-simplify.frit", "--size=n=3")
