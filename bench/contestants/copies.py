"""Plain copies between buffers far larger than the cache, to take turns among the contestants."""

import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

import frit

BUFFER_BYTES = 256 << 20
TRAFFIC_BYTES = 2 * BUFFER_BYTES


def on_huge_pages() -> NDArray[np.float32]:
    memory = mmap.mmap(-1, BUFFER_BYTES, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(memory, np.float32)
    array.fill(1)
    return array


def copies(threads: int) -> dict[str, Callable[[], object]]:
    """Each moves TRAFFIC_BYTES. One is the C library's on every thread, and one is frit's."""
    source, target = on_huge_pages(), on_huge_pages()
    pieces = np.array_split(target, threads), np.array_split(source, threads)
    pool = ThreadPoolExecutor(threads)
    kernel = frit.jit(lambda x: x)
    return {"memcpy": lambda: list(pool.map(np.copyto, *pieces)), "frit": lambda: kernel(source)}
