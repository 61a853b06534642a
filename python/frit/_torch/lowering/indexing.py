"""Ops that read or write at indices held in tensors."""

from collections.abc import Sequence
from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import FLOATING
from frit._torch.lowering.table import Role, Type, aten, lowers, pullback
from frit._values import Value, apply, same
from frit._values.indexing import coordinates, gathered, leading_mask, require_mask_fits
from frit._values.lowering import Assignment, need, require_sizes

Indices = Sequence[Value | None]
INDEX_DTYPES = (DType.i64, DType.i32, DType.boolean)


def check_indices(indices: Indices) -> None:
    for index in indices:
        need(index is None or index.dtype != DType.u8, "it has a mask of uint8")
        need(index is None or index.dtype in INDEX_DTYPES, "an index is not i64, i32 or bool")
        need(index is None or index.dtype != DType.boolean or index.ndim > 0, "it has a 0-d mask")


def check_slices(x: Value) -> None:
    """ATen checks the index of a slice even if the slice is empty."""
    need(not any(same(size, 0) for size in x.shape), "its tensor is empty")


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(out: Type, x: Value, indices: Indices) -> Value:
    check_indices(indices)
    return gathered(x, indices)


@lowers(aten.index_put.default, aten._unsafe_index_put.default, role=Role.REDUCTION)
def index_put(out: Type, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    check_indices(indices)
    need(values.dtype == x.dtype, "its values are of another dtype")
    mask = leading_mask(indices)
    if mask is not None:
        return put_where(x, mask, values, accumulate)
    return at_indices(x, indices, values, accumulate).into(x)


def at_indices(x: Value, indices: Indices, values: Value, accumulate: bool) -> Assignment:
    places = coordinates(x, indices)
    # The values may repeat to fill the places, but not the places to take all the values.
    values = ops.broadcast_to(values, apply("take_at", x, places, ops.full((), True)).shape)
    merge = ("max" if x.dtype == DType.boolean else "sum") if accumulate else None
    return Assignment(places, values, merge)


def put_where(x: Value, mask: Value, values: Value, accumulate: bool) -> Value:
    """`x[mask] = values`, as a read of each place's row of `values`, which fuses."""
    require_mask_fits(x, 0, mask)
    rest = x.shape[mask.ndim :]
    need(values.ndim <= len(rest) + 1, "its values have axes to spare")
    places = mask.reshape(*mask.shape, *[1] * len(rest)) if rest else mask
    if values.ndim > len(rest) and not same(values.shape[0], 1):
        values = ops.broadcast_to(values, (values.shape[0], *rest))
        if x.dtype in FLOATING:
            # The gradient of a selection counts whole rows where the mask is itself broadcast.
            values = pullback(lambda x: gathered(x, [mask]), ops.zeros_like(x), values)
        else:
            places = ops.broadcast_to(places, x.shape)
            values = ops.masked_scatter(x, places, values.reshape(ops.to_size(places.sum())))
    return ops.where(places, x + values if accumulate else values, x)


@lowers(aten.masked_select)
def masked_select(out: Type, x: Value, mask: Value) -> Value:
    return ops.masked_select(x, mask)


@lowers(aten.masked_scatter, role=Role.REDUCTION)
def masked_scatter(out: Type, x: Value, mask: Value, source: Value) -> Value:
    return ops.masked_scatter(x, mask, source)


@lowers(aten.nonzero)
def nonzero(out: Type, x: Value) -> Value:
    return ops.nonzero(x)


@lowers(aten.gather.default)
def gather(out: Type, x: Value, axis: int, index: Value, sparse_grad: bool) -> Value:
    return ops.gather(x, axis, index)


@lowers(aten.index_select.default)
def index_select(out: Type, x: Value, axis: int, index: Value) -> Value:
    check_slices(x)
    return ops.index_select(x, axis, index)


@lowers(aten.embedding)
def embedding(out: Type, weight: Value, index: Value, padding: int, *rest: Any) -> Value:
    check_slices(weight)
    return ops.embedding(index, weight, None if padding < 0 else padding)


@lowers(aten.embedding_dense_backward, role=Role.REDUCTION)
def embedding_backward(
    out: Type, dy: Value, index: Value, rows: Any, padding: int, by_frequency: bool
) -> Value:
    need(not by_frequency, "it scales gradients by frequency")
    zeros = ops.full(out.shape, 0, out.dtype)
    return pullback(lambda w: ops.embedding(index, w, None if padding < 0 else padding), zeros, dy)


@lowers(aten.scatter.src, aten.scatter.value, role=Role.REDUCTION)
def scatter(out: Type, x: Value, axis: int, index: Value, source: Any) -> Value:
    return ops.scatter(x, axis, index, source)


@lowers(aten.scatter_add.default, role=Role.REDUCTION)
def scatter_add(out: Type, x: Value, axis: int, index: Value, source: Value) -> Value:
    return ops.scatter_add(x, axis, index, source)


@lowers(aten.scatter_reduce.two, role=Role.REDUCTION)
def scatter_reduce(out: Type, *args: Any, include_self: bool) -> Value:
    return ops.scatter_reduce(*args, include_self=include_self)  # type: ignore[misc]


def slices_of(x: Value, axis: int, index: Value, source: Value) -> Value:
    """A vector that names a slice of `x` for each slice of `source`, as the index of a scatter."""
    check_slices(x)
    axis %= max(x.ndim, 1)
    count = index.shape[0] if index.ndim else 1
    require_sizes(source.shape, [count if at == axis else n for at, n in enumerate(x.shape)])
    shape = [count if at == axis else 1 for at in range(x.ndim)]
    return ops.broadcast_to(index.reshape(shape), source.shape)


@lowers(aten.index_add.default, role=Role.REDUCTION)
def index_add(out: Type, x: Value, axis: int, index: Value, source: Value, alpha: Any) -> Value:
    places = slices_of(x, axis, index, source)
    if not (isinstance(alpha, int | float) and alpha == 1):
        need(x.dtype != DType.boolean, "it scales truth values")
        source = source * ops.full((), alpha, x.dtype)
    return ops.scatter_add(x, axis, places, source)


@lowers(aten.index_copy.default, role=Role.REDUCTION)
def index_copy(out: Type, x: Value, axis: int, index: Value, source: Value) -> Value:
    return ops.scatter(x, axis, slices_of(x, axis, index, source), source)


@lowers(aten.index_reduce.default, role=Role.REDUCTION)
def index_reduce(
    out: Type, x: Value, axis: int, index: Value, source: Value, how: str, include_self: bool
) -> Value:
    return ops.scatter_reduce(x, axis, slices_of(x, axis, index, source), source, how, include_self)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor, role=Role.REDUCTION)
def index_fill(out: Type, x: Value, axis: int, index: Value, value: Any) -> Value:
    need(x.ndim > 0, "its tensor has no axes")
    indices = [*[None] * (axis % x.ndim), index.reshape(-1)]
    return index_put(out, x, indices, ops.full((), value, x.dtype), False)
