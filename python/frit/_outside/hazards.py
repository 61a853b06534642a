"""Tests of a traced value that Python answers without asking the value, and so would get wrong."""

from collections.abc import Iterable
from typing import Any

from frit._core import DType, Error
from frit._dtypes import dtype_named, is_dtype
from frit._trace import unknown
from frit._values import Dim, Value


def is_number(value: Any) -> bool:
    return type(value) is Dim or (type(value) is Value and value.ndim == 0)


def is_python_number(value: Any) -> bool:
    return type(value) is Value and value._weak


def check_identity(value: Any, others: Iterable[Any]) -> None:
    """`value` is about to be compared with these by `is`, or by its hash."""
    if type(value) is DType:
        for other in others:
            if type(other) is not DType and (
                is_dtype(other)
                or (isinstance(other, type | str) and dtype_named(other) is not None)
            ):
                raise Error(
                    f"a traced value's dtype, {value}, can equal {other!r}, but `is`, a set or a "
                    "dict cannot tell: use `==` or a tuple, or frit's own dtypes"
                )


def check_stand_in(number: Any, others: Iterable[Any]) -> None:
    """The text or the type of a traced number is about to be compared with these."""
    for other in others:
        if isinstance(other, str):
            unknown(number)
        if other is int or other is float:
            raise Error(f"{number!r} is traced, so its type is not Python's: use isinstance")
