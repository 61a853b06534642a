"""Fresh processes, for what one contestant must not share with another: caches, heap, peak."""

import multiprocessing
import os
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import ParamSpec, Self, TypeVar
from unittest import mock

from bench.harness.report import Failure

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "frit"

# With the default malloc, PyTorch and XLA would mostly be timed on page faults. XLA allocates on
# threads of its own, whose arenas would map large blocks afresh despite the first setting.
TUNED_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "MALLOC_ARENA_MAX": "1",
}
STOCK_MALLOC = dict.fromkeys(TUNED_MALLOC)

P = ParamSpec("P")
T = TypeVar("T")


class Process:
    """A new Python that runs functions on request, and sleeps between them.

    It inherits this environment with `changes` made, where None removes a variable.
    """

    def __init__(self, changes: Mapping[str, str | None] | None = None) -> None:
        merged = {**os.environ, **(changes or {})}
        environment = {name: value for name, value in merged.items() if value is not None}
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        # The pool starts its process at the first request.
        with mock.patch.dict(os.environ, environment, clear=True):
            self.pid = self.call(os.getpid)

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return self.pool.submit(function, *args, **kwargs).result()
        except BrokenExecutor:
            raise Failure(f"the process that ran {function.__name__} died") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.shutdown()


def cold_caches(empty_folder: str) -> dict[str, str | None]:
    """The changes to the environment that leave no compiler anything from an earlier run."""
    return {
        "TORCHINDUCTOR_CACHE_DIR": empty_folder,
        "FRIT_CACHE_SIZE": "0",
        "JAX_COMPILATION_CACHE_DIR": None,
    }
