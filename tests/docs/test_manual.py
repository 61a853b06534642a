"""Runs the examples of the README and of docs/. docs/testing.md says how a block is treated."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from docs import list_ops

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LARGEST_SIZE = 50


@dataclass
class Example:
    page: Path
    line: int
    language: str
    text: str
    is_fragment: bool
    output: str | None = None

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def check_output(self, printed):
        """`...` stands for any text, and decimals need agree only to three digits."""

        def plain(text):
            text = re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda found: f"{float(found[0]):.3g}", text)
            return " ".join(text.split())

        if self.output is not None:
            pattern = ".*".join(re.escape(part.strip()) for part in plain(self.output).split("..."))
            assert re.fullmatch(pattern, plain(printed)), f"{self} prints:\n{printed}"


def examples_in(page):
    text = page.read_text()
    examples: list[Example] = []
    for block in re.finditer(r"^```(\w*)( fragment)?\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        language = block[1] or ("frit" if block[3].startswith("frit 1\n") else "text")
        if language == "output":
            examples[-1].output = block[3]
        else:
            line = text.count("\n", 0, block.start()) + 2
            examples.append(Example(page, line, language, block[3], bool(block[2])))
    return examples


EXAMPLES = [example for page in PAGES for example in examples_in(page)]


def written_in(language):
    return [each for each in EXAMPLES if each.language == language and not each.is_fragment]


def output_of(command, **options):
    return subprocess.check_output(command, text=True, timeout=300, **options)


@pytest.fixture(autouse=True)
def in_a_checkout(tmp_path, monkeypatch, build_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(build_folder), prepend=":")
    Path("build").symlink_to(build_folder)
    for folder in ("bench", "examples", "tests"):
        Path(folder).symlink_to(ROOT / folder)


def test_every_block_has_a_known_language():
    known = {"cmake", "cpp", "frit", "python", "sh", "text"}
    assert [str(example) for example in EXAMPLES if example.language not in known] == []
    blocks = len(EXAMPLES) + sum(example.output is not None for example in EXAMPLES)
    assert sum(page.read_text().count("```") for page in PAGES) == 2 * blocks


@pytest.mark.parametrize("example", written_in("frit"), ids=str)
def test_programs(example):
    Path("example.frit").write_text(example.text)
    sizes = {
        name
        for shape in re.findall(r"^input .*\[(.*)\]", example.text, re.MULTILINE)
        for name in re.findall(r"\b[a-z]\w*", shape)
    }
    printed = output_of(
        ["frit", "run", "example.frit", "--check", *(f"--size={n}=4" for n in sizes)]
    )
    assert "agrees with the reference" in printed and "ill-conditioned" not in printed


def made_quick(words):
    """The same `frit` command on less work."""

    def smaller(found):
        return str(min(int(found[0]), LARGEST_SIZE))

    for at in range(1, len(words)):
        if words[at - 1] == "--size":
            words[at] = re.sub(r"(?<=[=,])\d+", smaller, words[at])
    if words[1] == "bench" and "--seconds" not in words:
        words.append("--seconds=0")
    # This compiles every variant of every kernel, which cuda_test does for each example.
    if words[1] == "dump" and "cuda" in words:
        words[2] = "small.frit"
        Path(words[2]).write_text("frit 1\ninput x: f32[]\noutput y = -x")
    return words


@pytest.mark.parametrize("example", written_in("sh"), ids=str)
def test_commands(example):
    if example.output is not None:
        example.check_output(output_of(["sh", "-ec", example.text]))
        return
    for name in re.findall(r"=(\w+\.npy)", example.text):
        np.save(name, np.ones((2, 3), np.float32))
    for line in example.text.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True) or [""]
        assert all(Path(word).exists() for word in words if word.startswith("examples/")), line
        if words[0] in ("frit", "build/frit"):
            output_of(made_quick(words))
        elif words[0] == "./dev":
            assert f"\n  {words[1]} " in output_of([ROOT / "dev", "help"]), line
        elif words[0].startswith("build/"):
            assert Path(words[0]).exists(), line


def run_python(page, names, capsys):
    for example in written_in("python"):
        if example.page == page:
            exec(compile("\n" * (example.line - 1) + example.text, page, "exec"), names)
            example.check_output(capsys.readouterr().out)


# Paddle's page runs with its tests, in another process.
PYTHON_PAGES = {e.page: 0 for e in written_in("python") if e.page.name != "paddle.md"}


@pytest.mark.parametrize("page", PYTHON_PAGES, ids=lambda at: at.name)
def test_python(page, capsys):
    import torch

    run_python(page, {"torch": torch, "model": torch.nn.Linear(4, 4)}, capsys)


def test_cpp_in_an_outside_project(installed):
    """One program, since compiling is what takes the time. Each page is a function of it."""
    includes = {'#include "frit/frit.h"'}
    pages: dict[Path, str] = {}
    for example in written_in("cpp"):
        includes |= set(re.findall(r"^#include.*", example.text, re.MULTILINE))
        code = re.sub(r"^#include.*", "", example.text, flags=re.MULTILINE)
        pages[example.page] = (
            pages.get(example.page, "")
            + f"#line {example.line} \"{example.page}\"\n{code}std::cout << '\\f';\n"
        )
    source = [*sorted(includes), "#include <iostream>", "using namespace frit;", "int main() {"]
    Path("manual.cpp").write_text(
        "\n".join([*source, *(f"{{\n{code}}}" for code in pages.values()), "}"])
    )

    options = [f"-DCMAKE_PREFIX_PATH={installed}", f"-DSOURCE={Path.cwd()}/manual.cpp"]
    subprocess.run(
        ["cmake", "-S", "tests/install/consumer", "-B", "app", "-GNinja", *options], check=True
    )
    subprocess.run(["cmake", "--build", "app"], check=True)
    program = "app/app"
    printed = output_of([program]).split("\f")[:-1]
    for example, part in zip(written_in("cpp"), printed, strict=True):
        example.check_output(part)
    (library,) = re.findall(r"libfrit\S* => (\S+)", output_of(["ldd", program]))
    assert Path(library).is_relative_to(installed)


def test_cmake_is_what_the_outside_project_says():
    project = (ROOT / "tests/install/consumer/CMakeLists.txt").read_text().splitlines()
    for example in written_in("cmake"):
        assert set(example.text.splitlines()) <= set(project), example


@pytest.mark.parametrize("page", PAGES, ids=lambda at: at.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"(?<!\\)\]\((?!https?:)([^\s)#]*)#?([^\s)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_list_of_ops_is_current():
    page = list_ops.PAGE.read_text()
    assert page == list_ops.current_page("frit"), "run ./dev docs"
    assert all(
        f"| `{name}(" in page
        for name in re.findall(r"^\w+", output_of(["frit", "ops"]), re.MULTILINE)
    )
