"""A cache of things that are costly to make."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Made = TypeVar("Made")


class ProcessLock(dict[int, "threading.RLock"]):
    """A forked child has its parent's locks, but not the threads that hold them."""

    def here(self) -> "threading.RLock":
        return self.setdefault(os.getpid(), threading.RLock())


class Once(dict[Key, Made]):
    """Each entry is made by the first thread that asks for it, while the others wait."""

    def __init__(self) -> None:
        self.lock = ProcessLock()

    def make(self, key: Key, maker: Callable[[], Made]) -> Made:
        with self.lock.here():
            if key not in self:
                self[key] = maker()
            return self[key]
