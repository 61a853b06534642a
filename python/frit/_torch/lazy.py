"""Tensors whose elements are not the ones in their memory."""

from typing import Any

import torch


def is_lazy(x: torch.Tensor) -> bool:
    """PyTorch puts off a negation, and gives some tensors of zeros no memory at all."""
    return x.is_neg() or x._is_zerotensor()


def materialized(cotangent: Any) -> Any:
    """Autograd hands on lazy cotangents, such as the zeros that come back through `sgn`."""
    lazy = isinstance(cotangent, torch.Tensor) and is_lazy(cotangent)
    return cotangent.clone() if lazy else cotangent
