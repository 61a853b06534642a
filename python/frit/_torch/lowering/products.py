"""Matmuls, and attention as the plain ops that a tile kernel fuses."""

import itertools
import math
from typing import Any

from torch import fx

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import FLOATING
from frit._torch.lowering.table import Role, Type, aten, lowers
from frit._torch.sizes import hint_of, order_of
from frit._values import Value, apply, same
from frit._values.lowering import compute_dtype, need, widen
from frit._values.lowering import window as windowed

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


def check_images(node: fx.Node) -> None:
    """oneDNN is faster on channels-last images, and on a batch of tiny ones."""
    images = node.meta["val"]
    batch, _, *places = map(hint_of, images.shape)
    is_tiny = batch > 1 and 1 < math.prod(places) < 64
    order = list(order_of(images) or ())
    need(images.is_cpu and not is_tiny and order == sorted(order), "a convolution")


@lowers(aten.convolution.default, role=Role.REDUCTION, check=check_images)
def convolution(
    out: Type, x: Value, weight: Value, bias: Value | None, steps: Any, pads: Any, *rest: Any
) -> Value:
    """Where its windows do not overlap, it is a matmul."""
    gaps, is_transposed, _, groups = rest
    window, places = weight.shape[2:], out.shape[2:]
    need(not is_transposed and groups == 1 and not any(pads), "a convolution")
    need(out.dtype in (DType.f32, DType.f64) and len(steps) == len(window), "a convolution")
    need(all(gap == 1 for gap in gaps), "a convolution")
    for axis, (size, step, count) in enumerate(zip(window, steps, places, strict=True), 2):
        need(isinstance(step, int) and (same(size, 1) or same(size, step)), "a convolution")
        x = windowed(x, axis, 0, count * size, step if same(size, 1) else 1)
    batch, channels = x.shape[:2]
    pairs = itertools.chain.from_iterable(zip(places, window, strict=True))
    x = x.reshape(batch, channels, *pairs)
    x = x.permute(0, 1, *range(3, x.ndim, 2), *range(2, x.ndim, 2))
    terms = channels * math.prod(window)
    y = mm(out, weight.reshape(out.shape[1], terms), x.reshape(batch, terms, math.prod(places)))
    return (y if bias is None else y + ops.unsqueeze(bias, 1)).reshape(out.shape)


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
    (batch, heads, queries, depth), (_, shared, keys, _) = q.shape, k.shape
    mask, scale = options["attn_mask"], options["scale"]
    need(rate == 0 and not (isinstance(depth, int) and depth > MOST_DEPTH), "fused attention")
    need(same(k.shape[0], batch) and same(v.shape[1], shared), "fused attention")
    if not same(shared, heads):

        def grouped(x: Value) -> Value:
            if x.ndim < 3 or same(x.shape[-3], 1) or same(x.shape[-3], shared):
                return ops.unsqueeze(x, -3)
            return x.reshape(*x.shape[:-3], shared, heads // shared, *x.shape[-2:])

        q, k, v, mask = grouped(q), grouped(k), grouped(v), mask if mask is None else grouped(mask)
    scores = ops.matmul(widen(q), ops.transpose(widen(k), -1, -2))
    scores = scores * (ops.rsqrt(ops.full((), depth, scores.dtype)) if scale is None else scale)
    if mask is not None:
        scores = scores + widen(mask)
    if is_causal:
        later = ops.unsqueeze(ops.arange(queries), 1) < ops.arange(keys)
        scores = ops.where(later, -math.inf, scores)
    weights = ops.cast(apply("safe_softmax", scores, -1), v.dtype)
    y = ops.matmul(weights, v)
    return [y.reshape(out[0].shape), ops.full(out[1].shape, 0, out[1].dtype)]
