"""The `_foreach` ops of PyTorch's optimizers, as one op for each tensor, which can then fuse."""

import functools
from typing import Any

import torch
from torch import Tensor

from frit._torch.lowering.table import aten, overloads_of

UNARY = (
    "abs ceil cos erf exp expm1 floor log log1p neg reciprocal round rsqrt sigmoid sign sin sqrt"
)
ON_TENSORS: dict[str, Any] = {
    **{name: getattr(torch, name) for name in f"{UNARY} tanh add sub mul div lerp pow".split()},
    "clamp_min": torch.clamp_min,
    "clamp_max": torch.clamp_max,
    "maximum": lambda a, b: torch.maximum(a, b) if isinstance(b, Tensor) else a.clamp_min(b),
    "minimum": lambda a, b: torch.minimum(a, b) if isinstance(b, Tensor) else a.clamp_max(b),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "copy": aten.copy.default,
    "zero": torch.zeros_like,
}


def for_each(function: Any, *args: Any, **kwargs: Any) -> list[Tensor]:
    count = max(len(x) for x in args if isinstance(x, list | tuple))
    each = [x if isinstance(x, list | tuple) else [x] * count for x in args]
    return [function(*items, **kwargs) for items in zip(*each, strict=True)]


def is_plain(overload: Any) -> bool:
    """Some take their numbers as one tensor, with an element for each of the others."""
    takes_a_vector = any(
        x.name == "scalars" and str(x.type) == "Tensor" for x in overload._schema.arguments
    )
    return not (overload._schema.is_mutable or takes_a_vector)


DECOMPOSITIONS = {
    overload: functools.partial(for_each, function)
    for name, function in ON_TENSORS.items()
    for overload in filter(is_plain, overloads_of(getattr(aten, f"_foreach_{name}")))
}
