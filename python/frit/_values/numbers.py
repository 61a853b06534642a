"""Type promotion for traced Python numbers.

They are 0-d tensors of i64 or f64. Among themselves they keep that width, as Python's own do, but
they must not widen the tensors that they meet.
"""

from collections.abc import Sequence
from typing import Any

from frit._core import DType, Graph, Value

NARROWER = {DType.f32: (DType.f16, DType.bf16), DType.i64: (DType.u8, DType.i8, DType.i32)}


def values_in(argument: Any) -> list[Value]:
    if isinstance(argument, list):
        return [value for item in argument for value in values_in(item)]
    return [argument] if isinstance(argument, Value) else []


def apply_to_numbers(
    graph: Graph, op: str, arguments: list[Any], numbers: Sequence[Value]
) -> tuple[Any, bool]:
    """The result of an op that has `numbers` among its arguments, and whether it is one too."""

    def recast(argument: Any, old: DType, new: DType) -> Any:
        if isinstance(argument, list):
            return [recast(item, old, new) for item in argument]
        is_old = argument in numbers and argument.dtype == old
        return graph.apply("cast", [argument, new]) if is_old else argument

    def dtype_of(result: Any) -> Any:
        return result.dtype if isinstance(result, Value) else None

    if any(isinstance(argument, DType) for argument in arguments):
        return graph.apply(op, arguments), False

    tensors = {value.dtype for value in values_in(arguments) if value not in numbers}
    if not tensors:
        result = graph.apply(op, arguments)
        if dtype_of(result) == DType.f32:
            result = graph.apply(op, recast(arguments, DType.i64, DType.f64))
        return result, True

    if DType.f64 not in tensors:
        arguments = recast(arguments, DType.f64, DType.f32)
    result = graph.apply(op, arguments)
    # Beside a 0-d tensor or in a list, a number has had its say in the result's dtype.
    if dtype_of(result) in {value.dtype for value in values_in(arguments)} - tensors:
        narrower = tensors.intersection(NARROWER.get(result.dtype, ()))
        if len(narrower) == 1:
            result = graph.apply("cast", [result, *narrower])
    return result, False
