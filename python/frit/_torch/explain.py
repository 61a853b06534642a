"""`frit.explain`, which imports PyTorch only when it is called."""

from collections.abc import Callable
from typing import Any

from frit._torch.report import Report


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls a PyTorch function or module once through the backend, with dynamic sizes.

    The report covers the backward pass too, if the result needs gradients, though that is not run.
    """
    from frit._torch import backend

    return backend.explain(function, args, kwargs)
