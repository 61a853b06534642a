"""Compiling for a device, and handing results back to the library that the arrays came from."""

import contextlib
import ctypes
import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frit import _core


def nvidia_folders() -> list[Path]:
    """Where NVIDIA's wheels keep their libraries, which is not on the loader's path."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec.submodule_search_locations or []) if spec is not None else []
    return [folder for root in roots for folder in sorted(Path(root).glob("*/lib"))]


def libraries_for(versions: Sequence[int], folders: Sequence[Path]) -> list[Path]:
    """NVRTC and cuBLAS, each in the first major version that is there, after what it needs."""
    found: list[Path] = []
    for names in (("nvrtc-builtins", "nvrtc"), ("cublasLt", "cublas")):
        for version in versions:
            patterns = [f"lib{name}.so.{version}*" for name in names]
            paths = [path for x in patterns for folder in folders for path in folder.glob(x)]
            if paths:
                found += paths
                break
    return found


@functools.cache
def load_cuda_libraries() -> None:
    # The library opens these by name, which finds them once they are loaded.
    for path in libraries_for(_core.cuda_versions(), nvidia_folders()):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(path))


def is_guest(cuda_index: int) -> bool:
    """Whether calls use the allocator of the arrays' library. The CPU has room for two pools."""
    return cuda_index >= 0


def compile_graph(
    graph: _core.Graph,
    sources: Sequence[str] | None,
    cuda_index: int,
    fuse: bool = True,
    optional_cotangents: bool = False,
    keep_layout: bool = False,
) -> _core.Program:
    """A negative `cuda_index` means the CPU."""
    if cuda_index >= 0:
        load_cuda_libraries()
    return _core.Program(
        graph, sources, cuda_index, is_guest(cuda_index), fuse, optional_cotangents, keep_layout
    )


def from_dlpack_of(array: Any) -> Callable[[Any], Any]:
    """What makes an array of the same library. Without a known one, that is NumPy's."""
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        packages = (sys.modules.get(x.__module__.partition(".")[0]) for x in type(array).__mro__)
        library = next((x for x in packages if hasattr(x, "from_dlpack")), np)
    result: Callable[[Any], Any] = getattr(library, "from_dlpack", np.from_dlpack)
    return result
