"""Tests of a traced value that Python answers without asking the value, and so would get wrong."""

from collections.abc import Iterable
from typing import Any

from frit._core import DType, Error
from frit._support.dtypes import DTYPE_NAMED, dtype_named, is_dtype
from frit._values import Dim, Value
from frit._values.trace import TRACED_TEXT


def is_number(value: Any) -> bool:
    return type(value) is Dim or (type(value) is Value and value.ndim == 0)


def type_stands_for(value: Any) -> Value | None:
    return value if type(value) is Value and value._weak else None


def check_text(text: Any) -> None:
    """It is about to be compared, or looked up."""
    if isinstance(text, str) and TRACED_TEXT in text:
        raise Error(
            f"the text {text!r} holds a traced number, whose digits are not known until the call: "
            "use jit's shapes or static_argnums"
        )


def check_identity(value: Any, others: Iterable[Any]) -> None:
    """`value` is about to be compared with these by `is`, or by its hash."""
    if type(value) is not DType or any(other is value for other in others):
        return
    for other in others:
        is_name = isinstance(other, type | str) and dtype_named(other) is not None
        if type(other) is not DType and (is_name or is_dtype(other)):
            raise Error(
                f"a traced value's dtype, {value}, can equal {other!r}, but `is`, a set or a "
                "dict cannot tell: use `==` or a tuple, or frit's own dtypes"
            )


def check_stand_in(meant: Any, others: Iterable[Any]) -> None:
    """The type of a traced number, or the name of a dtype, is about to be compared with these."""
    for other in others:
        if type(meant) is Value and (other is int or other is float):
            raise Error(f"{meant!r} is traced, so its type is not Python's: use isinstance")
        if type(meant) is DType and isinstance(other, str) and is_in_foreign_name(other):
            raise Error(
                f"a traced value's dtype is frit's {meant.name}, which has another name than "
                f"{other!r}: compare the dtype itself, and use `==`"
            )


def is_in_foreign_name(text: str) -> bool:
    ours = any(text in str(dtype) for dtype in DType)
    return not ours and any(text in f"torch.{name}" for name in DTYPE_NAMED)
