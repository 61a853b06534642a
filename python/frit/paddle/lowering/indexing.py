"""Ops that read or write at indices held in tensors.

`scatter` and a plain `index_put` stay with Paddle, where the last of two writes to one place wins.
"""

import operator
from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._values import Value, apply
from frit._values.indexing import coordinates, gathered, selected
from frit._values.lowering import need, require_sizes, widen
from frit.paddle.lowering.sizes import fixed, sizes_of
from frit.paddle.lowering.table import Role, lowers
from frit.paddle.lowering.views import from_start
from frit.paddle.program import Node


@lowers("gather", "index_select")
def gather(out: Node, x: Value, index: Value, axis: Any) -> Value:
    at = fixed(axis) % max(x.ndim, 1)
    index = ops.squeeze(index, 1) if index.ndim == 2 else index
    taken = ops.index_select(x, at, from_start(index, x.shape[at]).reshape(-1))
    return ops.squeeze(taken, at) if index.ndim == 0 else taken


def columns(out: Node, index: Value) -> list[Value]:
    """Of an index whose last axis holds coordinates."""
    example = out.arguments[1].example
    count = index.shape[-1] if isinstance(index.shape[-1], int) or not example else example[-1]
    need(isinstance(count, int) and count > 0, "the number of its coordinates is not known")
    require_sizes(index.shape[-1:], [count])
    return [selected(index, index.ndim - 1, at) for at in range(operator.index(count))]


@lowers("gather_nd")
def gather_nd(out: Node, x: Value, index: Value) -> Value:
    return gathered(x, columns(out, index))


@lowers("scatter_nd_add", role=Role.REDUCTION)
def scatter_nd_add(out: Node, x: Value, index: Value, updates: Value) -> Value:
    places, everywhere = coordinates(x, columns(out, index)), ops.full((), True)
    require_sizes(updates.shape, apply("take_at", x, places, everywhere).shape)
    result: Value = apply("put_at", widen(x), places, everywhere, widen(updates), "sum")
    return result


@lowers("take_along_axis")
def take_along_axis(out: Node, x: Value, index: Value, axis: int) -> Value:
    return ops.gather(x, axis, from_start(index, x.shape[axis]))


@lowers("index_sample")
def index_sample(out: Node, x: Value, index: Value) -> Value:
    require_sizes(index.shape[:1], x.shape[:1])
    return ops.gather(x, 1, ops.cast(index, DType.i64))


@lowers("index_put")
def index_put(out: Node, x: Value, indices: list[Value], value: Value, accumulate: bool) -> Value:
    mask, *others = indices
    is_fill = mask.dtype == DType.boolean and not others and value.shape in ((), (1,))
    need(is_fill and not accumulate, "it does more than fill what a mask selects")
    need(not out.arguments[2].needs_gradient, "Paddle has its own gradient for the value")
    require_sizes(mask.shape, x.shape[: mask.ndim])
    return ops.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), value.reshape(()), x)


@lowers("embedding")
def embedding(out: Node, index: Value, weight: Value, padding: int, is_sparse: bool) -> Value:
    need(not is_sparse, "its gradient is sparse")
    rows = ops.embedding(index, weight)
    return rows if padding < 0 else ops.where(ops.unsqueeze(index == padding, -1), 0, rows)


@lowers("one_hot")
def one_hot(out: Node, x: Value, classes: Any) -> Value:
    (count,) = sizes_of(classes)
    return ops.one_hot(ops.cast(x, DType.i64), count)


@lowers("masked_select", role=Role.REDUCTION)
def masked_select(out: Node, x: Value, mask: Value) -> Value:
    return ops.masked_select(x, mask)


@lowers("nonzero", role=Role.REDUCTION)
def nonzero(out: Node, x: Value) -> Value:
    need(x.ndim > 0, "its tensor has no axes")
    return ops.nonzero(x)
