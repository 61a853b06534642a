"""`frit.explain`, which imports a framework only when it is called."""

from collections.abc import Callable
from typing import Any

from frit._core import flatten
from frit._support.libraries import is_of
from frit._support.report import Report


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls a function or model of PyTorch's or Paddle's once through frit, with dynamic sizes.

    The report covers the backward pass too, if the result needs gradients, though that is not run.
    """
    given = flatten((args, kwargs))[0]
    is_layer = is_of(getattr(function, "__self__", function), "paddle.nn", "Layer")
    is_static = is_of(
        getattr(function, "__func__", function), "frit.paddle.function", "StaticFunction"
    )
    if is_layer or is_static or any(is_of(x, "paddle") for x in given):
        from frit import paddle

        return paddle.explain(function, args, kwargs)
    from frit._torch import backend

    return backend.explain(function, args, kwargs)
