"""Each rule of .ci/layers.py, on a small tree that keeps it and on one that breaks it."""

import runpy
from pathlib import Path

import pytest

main = runpy.run_path(str(Path(__file__).resolve().parents[2] / ".ci/layers.py"))["main"]
PACKAGE = "build/python/frit"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def problems(tmp_path, monkeypatch, capsys):
    """What the check prints for a tree with these files."""
    monkeypatch.chdir(tmp_path)
    write({f"{PACKAGE}/__init__.py": ""})

    def check(files):
        write(files)
        status = main([name for name in files if name.endswith((".h", ".cpp"))])
        lines = capsys.readouterr().out.splitlines()
        assert status == (1 if lines else 0)
        return lines

    return check


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("include/frit/a.h", "vector"),
        ("include/frit/a.h", "frit/b.h"),
        ("support/a.h", "llvm/ADT/SmallVector.h"),
        ("frontend/ir/a.h", "frontend/ir/b.h"),
        ("frontend/ir/a.h", "frontend/sizes/b.h"),
        ("fusion/pipeline.h", "fusion/plan/b.h"),
        ("codegen/cpu/emit/a.h", "codegen/cpu/vector/b.h"),
        ("runtime/cpu/a.h", "runtime/backend.h"),
        ("cli/a.cpp", "cli/files/b.h"),
        ("cli/a.cpp", "fmt/core.h"),
        ("python/bindings/a.cpp", "frit/b.h"),
        ("bench/cuda/a.cpp", "tests/standin/b.h"),
    ],
)
def test_allowed_includes(problems, file, header):
    assert problems({file: f"#include <{header}>\n"}) == []


@pytest.mark.parametrize(
    ("file", "header", "why"),
    [
        ("support/a.h", "frontend/ir/b.h", "support may include only the layers before it"),
        ("frontend/ir/a.h", "frontend/primitives/b.h", "frontend/ir may include only the layers"),
        ("fusion/plan/a.h", "fusion/pipeline.h", "fusion/plan may include only the layers"),
        ("runtime/a.h", "runtime/exec/b.h", "runtime/* may include only the layers"),
        ("runtime/cuda/a.h", "runtime/cpu/b.h", "runtime/cuda may include only the layers"),
        ("runtime/exec/a.h", "fusion/new/b.h", "runtime/exec may include only the layers"),
        ("tests/a.cpp", "bench/b.h", "tests may include only the layers"),
        ("cli/a.cpp", "support/b.h", "cli may include only the public API and its own files"),
        ("python/bindings/a.cpp", "runtime/b.h", "python/bindings may include only the public"),
        ("python/bindings/a.cpp", "cli/b.h", "python/bindings may include only the public"),
        ("include/frit/a.h", "llvm/IR/Module.h", "include may use only the public API"),
        ("examples/a.cpp", "support/b.h", "examples may use only the public API"),
        ("frontend/ir/a.h", "../text/b.h", "includes are relative to the repository's root"),
        ("support/a.h", "support/../cli/b.h", "includes are relative to the repository's root"),
    ],
)
def test_refused_includes(problems, file, header, why):
    (problem,) = problems({file: f'#pragma once\n#include "{header}"\n'})
    assert problem.startswith(f"{file}:2: {header}: {why}")


@pytest.mark.parametrize("file", ["new/a.h", "fusion/new/a.h", "frontend/a.h"])
def test_a_folder_needs_a_layer(problems, file):
    assert problems({file: ""}) == [
        f"{file}: its folder has no place among the layers in .ci/layers.py"
    ]


@pytest.mark.parametrize("folder", ["runtime", "bench", "python/frit"])
def test_loose_files(problems, folder):
    assert problems({f"{folder}/{at}{n}.txt": "" for n in range(8) for at in ("", "in/")}) == []
    assert problems({f"{folder}/8.txt": ""}) == [f"{folder}: has 9 loose files, and may have 8"]


def test_imports_in_one_direction(problems):
    modules = {
        "__init__.py": "from frit.a import f",
        "a.py": "import os\nfrom frit import _core\nfrom frit.sub import b",
        "sub/__init__.py": "from frit.sub import b",
        "sub/b.py": "from frit._core import g",
        "_core.pyi": "",
    }
    assert problems({f"{PACKAGE}/{name}": text for name, text in modules.items()}) == []


@pytest.mark.parametrize(
    "back",
    [
        "import frit.a",
        "from frit import a",
        "from frit.a import f",
        "from ..a import f",
        "def g():\n    from frit.a import f",
        "if TYPE_CHECKING:\n    from frit.a import f",
    ],
)
def test_an_import_circle(problems, back):
    # The build links each subpackage into place.
    write({"source/__init__.py": "from . import b", "source/b.py": back})
    Path(PACKAGE, "sub").symlink_to(Path("source").resolve())
    assert problems({f"{PACKAGE}/a.py": "import frit.sub"}) == [
        "an import circle: frit.a -> frit.sub -> frit.sub.b -> frit.a"
    ]


def test_each_circle_is_named(problems):
    pairs = "ab", "ba", "cd", "dc"
    assert len(problems({f"{PACKAGE}/{x}.py": f"import frit.{y}" for x, y in pairs})) == 2


def test_the_package_must_be_built(problems):
    Path(PACKAGE, "__init__.py").unlink()
    assert problems({}) == [f"{PACKAGE}: is not built, so its imports cannot be checked"]
