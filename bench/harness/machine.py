"""Names the hardware and the versions that figures came from."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from bench.harness.options import Options

PACKAGES = {"frit": "frit", "torch": "PyTorch", "jax": "JAX"}


def processor(threads: int) -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = [title for flag, title in vectors.items() if flag in info.split()][:1]
    return ", ".join([name[1] if name else os.uname().machine, *widest, f"{threads} threads"])


def gpu() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return ", ".join(dict.fromkeys(subprocess.check_output(query, text=True).splitlines()))
    except (OSError, subprocess.CalledProcessError):
        return "A CUDA device that nvidia-smi does not list"


def describe(options: Options) -> dict[str, str]:
    versions = [
        f"{title} {found.version}"
        for package, title in PACKAGES.items()
        if (found := next(iter(metadata.distributions(name=package)), None))
    ]
    return {
        "hardware": processor(options.threads) if options.device == "cpu" else gpu(),
        "versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
    }
