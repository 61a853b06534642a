"""The `frit` command, which is a program inside the package."""

import os
import sys
from pathlib import Path

from frit._support.devices import nvidia_folders


def main() -> None:
    folders = [*filter(None, [os.environ.get("LD_LIBRARY_PATH")]), *map(str, nvidia_folders())]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    os.execv(Path(__file__).parent / "bin" / "frit", ["frit", *sys.argv[1:]])
