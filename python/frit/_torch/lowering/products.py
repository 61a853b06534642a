"""Matmuls, and attention as the plain ops that a tile kernel fuses."""

from typing import Any

from torch import fx

from frit import _ops as ops
from frit._support.dtypes import FLOATING
from frit._torch.lowering.table import Role, Type, aten, lowers
from frit._values import Value, same
from frit._values.lowering import compute_dtype, need, widen

# Tile kernels take no deeper product, so its scores would be stored.
MOST_DEPTH = 256


@lowers(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default, role=Role.REDUCTION)
def mm(out: Type, a: Value, b: Value) -> Value:
    need(out.dtype in FLOATING, "a matmul of integers")
    return ops.matmul(a, b)


def check_addend(node: fx.Node) -> None:
    """cuBLAS adds to a product of halves before it rounds, without a trip through memory."""
    need(node.meta["val"].is_cpu or node.meta["val"].element_size() > 2, "a matmul")


@lowers(
    aten.addmm.default,
    aten.baddbmm.default,
    aten.addmv.default,
    role=Role.REDUCTION,
    check=check_addend,
)
def addmm(out: Type, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    need(all(isinstance(x, int | float) for x in (alpha, beta)), "a factor is not known")
    # With a factor of 0, ATen does not read the operands, and so passes on none of their NaNs.
    need(alpha != 0, "its product does not count")
    need(out.dtype in FLOATING, "a matmul of integers")
    # A half type rounds only once, after the factor and the addend.
    product: Value = ops.matmul(a, b, compute_dtype(out.dtype)) * alpha
    return product if beta == 0 else product + widen(bias) * beta


def check_results(node: fx.Node) -> None:
    """The second result serves only ATen's own backward op."""
    need(all(user.args[1] == 0 for user in node.users), "fused attention")


@lowers(
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    role=Role.REDUCTION,
    check=check_results,
)
def attention(
    out: list[Type], q: Value, k: Value, v: Value, rate: float, is_causal: bool, **options: Any
) -> list[Value | None]:
    mask, scale, depth = options["attn_mask"], options["scale"], q.shape[-1]
    need(rate == 0 and not (isinstance(depth, int) and depth > MOST_DEPTH), "fused attention")
    need(same(k.shape[0], q.shape[0]) and same(v.shape[1], k.shape[1]), "fused attention")
    shares = not same(k.shape[1], q.shape[1])
    y = ops.scaled_dot_product_attention(q, k, v, mask, 0.0, is_causal, scale, shares)
    return [y.reshape(out[0].shape), ops.full(out[1].shape, 0, out[1].dtype)]
