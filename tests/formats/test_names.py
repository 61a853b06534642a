"""A user's names and paths reach generated code and dumps only in harmless forms.

text_test.cpp has the names that the C++ API refuses.
"""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import frit

# Would end a comment, a string or a line, in CUDA, LLVM's text, assembly or Graphviz.
HOSTILE = 'a"\n#error EVIL *;{}\\'


def check_dump(folder, *suffixes):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert set(suffixes) <= {path.suffix for path in files}
    for path in files:
        assert re.fullmatch(r"[\w./-]+", str(path.relative_to(folder)), re.ASCII)
        text = path.read_text()
        if path.suffix in (".cu", ".ptx", ".ll", ".s"):
            assert text.isascii() and "#error" not in text, path
        if path.suffix == ".dot":
            assert all(line.count('"') in (0, 2) for line in text.splitlines()), path


@pytest.mark.parametrize(("device", "suffix"), [("cpu", ".ll"), ("cuda", ".cu")])
def test_names_in_a_file(device, suffix, build_folder, cuda_environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    long = "é" * 100
    Path(HOSTILE).write_text(f"""frit 1
        input __global__: f32[threadIdx]
        input 重み: i64[int, _k0, i0, größe]
        require int < 9, "*/ \\x0a#error {{größe}}"
        output {long} = reshape(index_select(__global__, 0, flatten(重み)), shape(重み))""")
    values, indices = np.array([5, 6, 7], np.float32), np.arange(24).reshape(2, 3, 1, 4) % 3
    np.save("v.npy", values)
    np.save("i.npy", indices)

    def run(verb, *words):
        command = [build_folder / "frit", verb, HOSTILE, f"--device={device}", *words]
        subprocess.run(command, check=True, env=cuda_environment)

    run("run", "__global__=v.npy", "重み=i.npy", "--out=out")
    np.testing.assert_array_equal(np.load(f"out/{long}.npy"), values[indices])
    run("dump", "--out=dump")
    check_dump(Path("dump"), suffix)


def test_names_in_python(tmp_path):
    source = "lambda größe, **more: {key: größe[tree[key]] for key, tree in more.items()}"
    function = frit.jit(eval(compile(source, f"../{HOSTILE}", "eval")))
    key = f"../../{HOSTILE}"
    got = function(np.array([5.0, 6, 7]), **{key: {key: np.array([2, 0])}})
    np.testing.assert_array_equal(got[key], [7, 5])
    function.dump(tmp_path / "a/b/dump")
    assert all(path.is_relative_to(tmp_path / "a/b/dump") for path in tmp_path.rglob("*.*"))
    check_dump(tmp_path / "a/b/dump", ".ll")
