"""The kinds of object that a traced function can meet, as far as guards must tell them apart."""

import collections
import enum
import functools
import inspect
import types
from typing import Any

import numpy as np

from frit._values.trace import PACKAGE, Traced

SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.generic)
SEQUENCES = (list, tuple, collections.deque)
MAPPINGS = (dict, types.MappingProxyType)
SETS = (set, frozenset)
METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)

HEAP_TYPE, IMMUTABLE_TYPE = 1 << 9, 1 << 8
RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Kind(enum.Enum):
    SCALAR = enum.auto()
    TRACED = enum.auto()
    ARRAY = enum.auto()
    CONTAINER = enum.auto()
    NAMESPACE = enum.auto()
    """A class or a module, which counts as outside however it was found."""
    FUNCTION = enum.auto()
    INSTANCE = enum.auto()
    """All its state is in attributes."""
    OPAQUE = enum.auto()


def can_change(cls: type) -> bool:
    return cls.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE


def is_written_in_python(cls: type) -> bool:
    return all(
        base in (object, types.SimpleNamespace)
        or (can_change(base) and not isinstance(vars(base).get("__new__"), types.BuiltinMethodType))
        for base in cls.__mro__
    )


@functools.lru_cache(maxsize=1024)
def kind_of_type(cls: Any) -> Kind:
    if issubclass(cls, SCALARS):
        return Kind.SCALAR
    if issubclass(cls, Traced):
        return Kind.TRACED
    if issubclass(cls, type | types.ModuleType):
        return Kind.NAMESPACE
    if hasattr(cls, "__dlpack__") or hasattr(cls, "__array__"):
        return Kind.ARRAY
    if issubclass(cls, SEQUENCES + MAPPINGS + SETS):
        return Kind.CONTAINER
    if cls is types.FunctionType:
        return Kind.FUNCTION
    return Kind.INSTANCE if is_written_in_python(cls) else Kind.OPAQUE


def kind_of(value: Any) -> Kind:
    return kind_of_type(type(value))  # type: ignore[arg-type]


def is_plain(value: Any) -> bool:
    """Whether it is a scalar, or is made of scalars and cannot change."""
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if kind_of(value) is Kind.CONTAINER:
        return isinstance(value, tuple | frozenset) and all(map(is_plain, value))
    return kind_of(value) is Kind.SCALAR


def is_frits(code: types.CodeType) -> bool:
    return code.co_filename.startswith(PACKAGE)


def library_of(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def in_class(cls: type, name: str) -> Any:
    """What the class or a base defines, without running any descriptor. None if nothing."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
