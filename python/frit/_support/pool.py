"""Giving back the memory that frit keeps for reuse."""

import re

from frit import _core


def empty_pool(device: object = "cpu") -> None:
    """Gives the memory that a device's pool holds for reuse back to the system.

    `device` is "cpu", "cuda" or "cuda:N", or PyTorch's object for one of those.
    """
    found = re.fullmatch(r"cpu|(cuda)(?::([0-9]{1,4}))?", str(device))
    if found is None:
        raise _core.Error(f"there is no device {device!r}: use 'cpu', 'cuda' or 'cuda:N'")
    _core.empty_pool(int(found[2] or 0) if found[1] else -1)
