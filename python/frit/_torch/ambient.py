"""The modes that a graph is traced under."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch

DEVICES = ("cpu", "cuda")


class Ambient(NamedTuple):
    records: bool
    """Whether autograd does."""
    casts: tuple[tuple[bool, torch.dtype], ...]
    """For each of the devices, whether autocast is on, and its dtype."""

    @classmethod
    def now(cls) -> "Ambient":
        casts = ((torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in DEVICES)
        return cls(torch.is_grad_enabled(), tuple(casts))

    def set(self) -> None:
        torch._C._set_grad_enabled(self.records)
        for device, (enabled, dtype) in zip(DEVICES, self.casts, strict=True):
            torch.set_autocast_enabled(device, enabled)
            torch.set_autocast_dtype(device, dtype)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        before = self.now()
        self.set()
        try:
            yield
        finally:
            before.set()
