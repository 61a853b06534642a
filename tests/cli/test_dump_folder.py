"""`frit dump` replaces what it wrote before, and nothing else."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

from tests.cli.test_cli import BUILD, frit, program

ONE = "input x: f32[]\noutput one = -x"
OTHER = "input x: f32[]\noutput other = x + x"
OUT = Path("out")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dump(text, folder=OUT, **options):
    return frit("dump", program(text), "--out", folder, **options)


def contents(folder=OUT):
    paths = Path(folder).rglob("*")
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in paths}


def test_a_second_dump_leaves_nothing_of_the_first():
    dump(OTHER, "fresh")
    for text in (ONE, ONE, OTHER):
        dump(text)
    assert contents().keys() == contents("fresh").keys()
    assert "other" in contents()["plan.txt"]


@pytest.mark.parametrize("name", ["report.txt", "kernels", ".frit-dump"])
def test_a_file_in_the_way_stops_it_before_it_writes(name):
    OUT.mkdir()
    (OUT / name).write_text("mine")
    assert f"out/{name} is in the way" in dump(ONE, status=1)
    assert contents() == {name: "mine"}


def test_an_edited_file_is_the_users():
    dump(ONE)
    (OUT / "plan.txt").write_text("with my remarks")
    before = contents()
    assert "out/plan.txt is in the way, and it has been edited" in dump(OTHER, status=1)
    assert contents() == before


def test_stale_folders_keep_what_the_user_put_there():
    dump(ONE)
    kernel = OUT / "kernels/neg"
    mine = {"form.txt": "edited", "notes.txt": "added"}
    for name, text in mine.items():
        (kernel / name).write_text(text)
    dump(OTHER)
    assert contents(kernel) == mine


def test_the_program_being_dumped_stays():
    dump(ONE)
    before = contents()
    Path("link.frit").symlink_to(OUT / "0-source.frit")
    for source in ("out/2-simplify.frit", "link.frit"):
        assert "it is the program being dumped" in frit("dump", source, "--out", OUT, status=1)
    assert contents() == before


def test_links_are_not_followed():
    dump(ONE)
    os.link(OUT / "plan.txt", "plan.txt")
    (OUT / "kernels/neg").rename("kept")
    (OUT / "kernels/neg").symlink_to("../../kept")
    before = contents("kept")
    assert "out/kernels/neg is in the way" in dump(ONE, status=1)
    dump(OTHER)
    assert contents("kept") == before and "neg" in Path("plan.txt").read_text()
    (OUT / "report.txt").unlink()
    (OUT / "report.txt").symlink_to("../absent.txt")
    assert "out/report.txt is in the way" in dump(OTHER, status=1)
    assert not Path("absent.txt").exists()


def test_the_list_of_files_reaches_nothing_outside():
    dump(ONE)
    outside = Path("plan.txt").resolve()
    outside.write_text(contents()["plan.txt"])
    listed = contents()[".frit-dump"]
    line = next(line for line in listed.splitlines() if line.endswith(" plan.txt"))
    for name in ("../plan.txt", "kernels/../../plan.txt", outside):
        listed += line.replace("plan.txt", str(name)) + "\n"
    (OUT / ".frit-dump").write_text(listed)
    dump(OTHER)
    assert outside.exists()


def test_a_dump_that_was_cut_short_does_not_block_the_next():
    wide = "input x: f32[n]\noutput y = tanh(x)"
    dump(ONE)
    dump(OTHER, "fresh")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    assert "File too large" in dump(wide, status=1, preexec_fn=limit_file_size)
    assert "tanh" in contents()["0-source.frit"] and "neg" in contents()["plan.txt"]
    dump(OTHER)
    assert contents().keys() == contents("fresh").keys()


def test_dumps_at_the_same_time_take_turns():
    command = [BUILD / "frit", "dump", program(ONE), "--out", OUT]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [run.wait(timeout=120) for run in runs] == [0] * 4
    dump(ONE)
