"""What the Python tests share."""

import gc
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# Tests neither touch the user's kernel cache nor depend on it.
os.environ["FRIT_CACHE_SIZE"] = "0"
# PyTorch and its tracing keep about a million objects alive. At the default threshold, walking them
# takes a tenth of the tests' time.
gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def build_folder():
    return Path(os.environ.get("FRIT_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def cuda_environment(build_folder):
    """The environment for a process that needs CUDA: with no GPU, it loads the stand-in driver.

    Only a child process can have that, since PyTorch needs the real cuBLAS in this one.
    """
    environment = dict(os.environ)
    if Path("/dev/nvidiactl").exists() and environment.get("FRIT_TEST_EMULATE") != "1":
        return environment
    folders = [str(build_folder / "standin"), environment.get("LD_LIBRARY_PATH")]
    environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return environment


@pytest.fixture(scope="session")
def installed(build_folder, tmp_path_factory):
    """A prefix that `cmake --install` has filled, and that has been moved since."""
    prefix = tmp_path_factory.mktemp("install") / "first"
    subprocess.run(["cmake", "--install", build_folder, "--prefix", prefix], check=True)
    return prefix.rename(prefix.with_name("moved"))
