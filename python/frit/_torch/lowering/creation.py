"""Ops that make a tensor from a shape."""

from typing import Any

from frit import _ops as ops
from frit._core import DType
from frit._support.dtypes import FLOATING
from frit._torch.lowering.table import Role, Type, aten, lowers, prims
from frit._values import Value
from frit._values.lowering import need


def filled(out: Type, value: Any, pin_memory: bool | None = None, **options: Any) -> Value:
    need(not pin_memory, "frit does not pin memory")
    return ops.full(out.shape, value, out.dtype)


@lowers(aten.full.default, aten.scalar_tensor)
@lowers(aten.full_like, aten.new_full, aten.fill, role=Role.TEMPLATE)
def full(out: Type, *args: Any, **options: Any) -> Value:
    return filled(out, args[-1], **options)


@lowers(aten.zeros.default, aten.empty.memory_format, aten.empty_strided, aten.empty_permuted)
@lowers(aten.zeros_like, aten.new_zeros, aten.zero, role=Role.TEMPLATE)
@lowers(aten.empty_like, aten.new_empty, aten.new_empty_strided, role=Role.TEMPLATE)
def zeros(out: Type, *args: Any, **options: Any) -> Value:
    return filled(out, 0, **options)


@lowers(aten.ones.default)
@lowers(aten.ones_like, aten.new_ones, role=Role.TEMPLATE)
def ones(out: Type, *args: Any, **options: Any) -> Value:
    return filled(out, 1, **options)


@lowers(aten.copy.default, role=Role.TEMPLATE)
def copy(out: Type, target: None, source: Value, non_blocking: bool) -> Value:
    return ops.broadcast_to(source, out.shape)


@lowers(aten.arange)
def arange(out: Type, *bounds: Any, **options: Any) -> Value:
    need(out.dtype != DType.boolean, "ATen has no range of bool")
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    positions = ops.arange(out.shape[0])
    if any(isinstance(number, float | Value) for number in (start, step)):
        need(out.dtype in FLOATING, "it takes fractional steps through integers")
        positions = ops.cast(positions, DType.f64)
    return positions * step + start


@lowers(prims.iota)
def iota(out: Type, length: Any, *, start: Any, step: Any, **options: Any) -> Value:
    return ops.add(ops.arange(length) * step, start)
