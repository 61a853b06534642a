"""Packs the tests, the benchmarks and the Python package, with their libraries, for a GPU's host.

    python pack.py BUILD_FOLDER ARCHIVE

The archive keeps the repository's layout. launch.py becomes its `run`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 60 << 20

DATA = [
    "bench/**/*.py",
    "bench/workloads/*",
    "examples/*.frit",
    "pyproject.toml",
    "tests/conftest.py",
    "tests/python/**/*.py",
    "tests/**/*.frit",
    "tests/frontend/ops/**/*.txt",
]
PACKAGES = ["bench", "bench/bundle", "tests", "tests/python", "tests/python/torch"]
PROGRAMS = ["frit", "bench/cuda_sweep", "bench/frit_bench"]
STAND_IN = ["standin/libcuda.so.1", "standin/libcublas.so.13"]
LEFT_OUT = {"standin", "cuda_report", "cuda_sweep"}
# The machine's own. libgcc_s goes with its libstdc++.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s))\.so")
NEWEST_IN_UBUNTU_24_04 = {"GLIBC": (2, 39), "GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15)}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def test_commands(build: Path) -> dict[str, list[str]]:
    """CTest's commands, relative to the bundle. Entries that share a suite become one."""
    tests = json.loads(output_of("ctest", "--test-dir", build, "--show-only=json-v1"))["tests"]
    return {
        test["name"].partition(".")[0]: [
            word.replace(str(build), "build").replace(str(ROOT), ".") for word in test["command"]
        ]
        for test in tests
        if test["name"] not in LEFT_OUT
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


def fill(top: Path, build: Path) -> None:
    def place(relative: Path | str) -> Path:
        (top / relative).parent.mkdir(parents=True, exist_ok=True)
        return top / relative

    shutil.copytree(
        build / "python",
        top / "build/python",
        ignore=shutil.ignore_patterns("__pycache__", "CMakeFiles", "*.cmake", "*.a", "*.so"),
    )
    tests = test_commands(build)
    programs = {build / command[0].removeprefix("build/") for command in tests.values()}
    programs |= {*(build / name for name in PROGRAMS), *build.glob("python/frit/_core.*.so")}
    stand_in = [build / name for name in STAND_IN]
    binaries = {"build" / path.relative_to(build): path for path in [*programs, *stand_in]}
    for program in programs:
        binaries |= {Path("lib", name): path for name, path in libraries_of(program).items()}
    for relative, path in binaries.items():
        check_versions(path)
        subprocess.check_call(["strip", "--strip-debug", "-o", place(relative), path])
        # LD_LIBRARY_PATH would also give PyTorch these libraries, in place of its own.
        search = f"$ORIGIN:$ORIGIN/{os.path.relpath('lib', relative.parent)}"
        subprocess.check_call(["patchelf", "--force-rpath", "--set-rpath", search, top / relative])
    for relative in binaries:
        for path in libraries_of(top / relative).values():
            if not path.resolve().is_relative_to(top.resolve()):
                sys.exit(f"{relative} would load {path}, from outside the bundle")

    for pattern in DATA:
        for path in ROOT.glob(pattern):
            shutil.copy(path, place(path.relative_to(ROOT)))
    # Some wheels install a package named `tests`, which would hide a folder that is no package.
    for package in PACKAGES:
        place(f"{package}/__init__.py").touch()
    place("build/bench/workloads").symlink_to("../../bench/workloads")
    place("tests.json").write_text(json.dumps(tests, indent=2))
    shutil.move(top / "bench/bundle/launch.py", place("run"))
    place("run").chmod(0o755)


def main() -> None:
    build, archive = (Path(word).resolve() for word in sys.argv[1:])
    archive.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder, "frit-gpu")
        fill(top, build)
        # Each program that reaches inside the library has a copy of it. The largest window finds
        # much of one in the one before.
        with tarfile.open(archive, "w:xz", preset=9) as packed:
            packed.add(top, top.name)
    size = archive.stat().st_size
    print(f"{archive} ({size / 2**20:.1f} MiB)")
    if size > MOST_BYTES:
        sys.exit(f"that is over the limit of {MOST_BYTES >> 20} MiB")
    print(f"On the machine with the GPU: tar xf {archive.name} && python3 frit-gpu/run")


if __name__ == "__main__":
    main()
