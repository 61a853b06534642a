"""Matmuls. On a GPU, frit takes only those of a loss head, and cuBLAS runs the others from ATen."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from frit import _ops as ops
from frit._torch.lowering.table import Lowering, Role, Type, aten
from frit._values import Value
from frit._values.lowering import need, widen

IN_CHAIN = "frit_in_chain"
"""The key in a node's `meta` that keeps it in one region with the products around it."""


def mm(out: Type, a: Value, b: Value) -> Value:
    return ops.matmul(a, b)


def addmm(out: Type, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    need(all(isinstance(x, int | float) for x in (alpha, beta)), "a factor is not known")
    # With a factor of 0, ATen does not read the operands, and so passes on none of their NaNs.
    need(alpha != 0, "its product does not count")
    # A factor may be what keeps a product within a half type's range.
    product: Value = widen(ops.matmul(a, b)) if alpha == 1 else mm(out, widen(a), widen(b)) * alpha
    return product if beta == 0 else product + widen(bias) * beta


FUNCTIONS: dict[Any, Callable[..., Value]] = {
    **dict.fromkeys((aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default), mm),
    **dict.fromkeys((aten.addmm.default, aten.baddbmm.default, aten.addmv.default), addmm),
}
PRODUCTS = {target: Lowering(function, Role.REDUCTION) for target, function in FUNCTIONS.items()}
MATRIX_PRODUCTS = (aten.mm.default, aten.addmm.default)


def lowering_of_product(node: fx.Node) -> Lowering | None:
    value = node.meta.get("val")
    if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
        return None
    return PRODUCTS.get(node.target) if value.is_cpu or IN_CHAIN in node.meta else None
