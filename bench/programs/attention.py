"""Attention from plain ops, in parts that FlexAttention can be given too."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Tensor]


def unchanged(scores: Tensor, head: Tensor, behind: Tensor) -> Tensor:
    return scores


def capped(scores: Tensor, head: Tensor, behind: Tensor) -> Tensor:
    return 20 * torch.tanh(scores / 20)


def biased(scores: Tensor, head: Tensor, behind: Tensor, table: Tensor) -> Tensor:
    return scores + table[head, behind.clamp(-64, 63) + 64]


@dataclass(frozen=True)
class Attention:
    change: Function
    """Of the scores, their head, and how far the key is behind the query."""
    keeps: Function | None = None
    """Of that distance."""
    has_table: bool = False
    is_fusable: bool = False
    """Whether PyTorch's own op can do it. Its mask is then causal, if it has one."""

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, *more: Tensor) -> Tensor:
        head, at = (torch.arange(size, device=q.device) for size in q.shape[1:3])
        behind = at[:, None] - at
        scores = self.change(q @ k.mT / 8, head[:, None, None], behind, *more)
        if self.keeps is not None:
            scores = torch.where(self.keeps(behind), scores, -torch.inf)
        return torch.softmax(scores, -1) @ v

    def fused(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        is_causal = self.keeps is not None
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=1 / 8)


ATTENTION = {
    "plain": Attention(unchanged, is_fusable=True),
    "causal": Attention(unchanged, lambda behind: behind >= 0, is_fusable=True),
    "capped_window": Attention(capped, lambda behind: (behind >= 0) & (behind < 256)),
    "learned_bias": Attention(biased, has_table=True),
}
