"""A cache of things that are costly to make."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Made = TypeVar("Made")


class Once(dict[Key, Made]):
    """Each entry is made by the first thread that asks for it, while the others wait."""

    def __init__(self) -> None:
        # By process: a forked child has its parent's locks, but not the threads that hold them.
        self.locks: dict[int, threading.RLock] = {}

    def make(self, key: Key, maker: Callable[[], Made]) -> Made:
        with self.locks.setdefault(os.getpid(), threading.RLock()):
            if key not in self:
                self[key] = maker()
            return self[key]
