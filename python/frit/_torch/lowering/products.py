"""Matmuls, which frit takes only where they are part of a loss head."""

from typing import Any

from frit import _ops as ops
from frit._torch.lowering.table import Lowering, Role, Type, aten
from frit._values import Value
from frit._values.lowering import need, widen

IN_HEAD = "frit_in_head"
"""The key in a node's `meta` that marks it as such."""


def mm(out: Type, a: Value, b: Value) -> Value:
    return ops.matmul(a, b)


def addmm(out: Type, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    need(beta == alpha == 1, "a matmul")
    return widen(ops.matmul(a, b)) + widen(bias)


PRODUCTS: dict[Any, Lowering] = {
    aten.mm.default: Lowering(mm, Role.REDUCTION),
    aten.addmm.default: Lowering(addmm, Role.REDUCTION),
}
