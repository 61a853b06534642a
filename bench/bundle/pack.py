"""Packs the built tests and benchmarks, with the libraries they need, for a machine with a GPU.

The archive keeps the repository's layout. launch.py becomes its `run`.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
ARCHIVE = BUILD / "frit-gpu.tar.gz"
MOST_BYTES = 50 << 20

DATA = [
    "bench/*.py",
    "bench/parts/*.py",
    "bench/workloads/*",
    "examples/*.frit",
    "tests/**/*.frit",
    "tests/ops/**/*.txt",
]
STAND_IN = [BUILD / "standin/libcuda.so.1", BUILD / "standin/libcublas.so.13"]
ALWAYS_EMULATED = {"standin", "cuda_report"}
# The machine's own. libgcc_s goes with its libstdc++.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s))\.so")
NEWEST_IN_UBUNTU_24_04 = {"GLIBC": (2, 39), "GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15)}

# PyTorch brings its own OpenMP, so only frit_bench may see the bundle's libraries.
FRIT_BENCH = """#!/bin/sh
top=$(dirname "$0")/..
LD_LIBRARY_PATH=$FRIT_LIBRARY_PATH exec "$top/build/bench/frit_bench" "$@"
"""


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def test_commands() -> dict[str, list[str]]:
    """CTest's commands, relative to the root."""
    tests = json.loads(output_of("ctest", "--test-dir", BUILD, "--show-only=json-v1"))["tests"]
    return {
        test["name"]: [word.replace(str(ROOT), ".") for word in test["command"]]
        for test in tests
        if test["name"] not in ALWAYS_EMULATED
    }


def libraries_of(program: Path) -> dict[str, Path]:
    found = re.findall(r"(\S+) => (.*) \(0x", output_of("ldd", program))
    return {name: Path(path) for name, path in found if not SYSTEM.match(name)}


def check_versions(binary: Path) -> None:
    needed = re.findall(r"Name: (\w+)_([\d.]+)", output_of("readelf", "--version-info", binary))
    for library, version in needed:
        newest = NEWEST_IN_UBUNTU_24_04.get(library)
        if newest and tuple(map(int, version.split("."))) > newest:
            sys.exit(
                f"{binary} needs {library} {version}: build on Ubuntu 24.04 or something older"
            )


def fill(top: Path) -> None:
    def place(relative: Path | str) -> Path:
        (top / relative).parent.mkdir(parents=True, exist_ok=True)
        return top / relative

    tests = test_commands()
    programs = {ROOT / command[0] for command in tests.values()}
    programs |= {BUILD / "frit", BUILD / "bench/frit_bench"}
    binaries = {path.relative_to(ROOT): path for path in [*programs, *STAND_IN]}
    for program in programs:
        binaries |= {Path("lib", name): path for name, path in libraries_of(program).items()}
    for relative, path in binaries.items():
        check_versions(path)
        subprocess.check_call(["strip", "--strip-debug", "-o", place(relative), path])

    for pattern in DATA:
        for path in ROOT.glob(pattern):
            shutil.copy(path, place(path.relative_to(ROOT)))
    place("build/bench/workloads").symlink_to("../../bench/workloads")
    place("tests.json").write_text(json.dumps(tests, indent=2))
    place("bin/frit_bench").write_text(FRIT_BENCH)
    shutil.copy(Path(__file__).with_name("launch.py"), place("run"))
    for script in ("bin/frit_bench", "run"):
        place(script).chmod(0o755)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder, "frit-gpu")
        fill(top)
        with tarfile.open(ARCHIVE, "w:gz", compresslevel=6) as archive:
            archive.add(top, top.name)
    size = ARCHIVE.stat().st_size
    print(f"{ARCHIVE} ({size / 2**20:.1f} MiB)")
    if size > MOST_BYTES:
        sys.exit(f"that is over the limit of {MOST_BYTES >> 20} MiB")
    print(f"On the machine with the GPU: tar xf {ARCHIVE.name} && python3 frit-gpu/run")


if __name__ == "__main__":
    main()
