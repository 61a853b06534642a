"""Lets eager PyTorch be the reference for a model whose dropout is on, on either device."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class MasksOfFrit(TorchDispatchMode):
    """Inside it, CUDA's fused dropout draws its mask with `bernoulli_`, as the CPU's does."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten.native_dropout.default or not args[2]:
            return func(*args, **(kwargs or {}))
        x, p, _ = args
        mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
        return x * mask / (1 - p), mask
