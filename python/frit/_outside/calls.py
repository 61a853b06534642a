"""What a call can learn of its arguments.

Python code is watched, so handing it an object reads nothing. Of C code, the functions here are
known to read less than all that they are given. Any other is taken to read it all.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import os
import types
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from frit._outside import hazards, kinds
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._outside.uses import Computed, Operand, Settled, Uses, Verdict, evaluated
from frit._support.dtypes import is_dtype

# They hand objects on, if their first argument is Python code in the case of MAPS.
MOVES = (
    *(zip, enumerate, reversed, iter, next, sorted, functools.partial),
    *(itertools.chain, itertools.islice, itertools.pairwise),
)
MAPS = (map, filter, functools.reduce)
OF_SCALARS = (np.dtype, str, int, float, format, range, slice, min, max, abs)
ASKS_CLASS = {
    *("isinstance", "issubclass", "callable", "__instancecheck__", "_abc_instancecheck"),
    *("_has_torch_function", "_has_torch_function_unary", "_has_torch_function_variadic"),
}

# Methods of containers.
ADDS = {"append", "appendleft", "extend", "insert", "add", "update"}
SEARCHES = {"index", "count", "remove", "sort"}

# Methods of arrays, and the functions of their libraries that take one first.
ASKS_SHAPE = {
    "size",
    "shape",
    "ndim",
    "dim",
    "numel",
    "stride",
    "is_contiguous",
    "is_floating_point",
}
IMITATES = {
    *(f"{fill}_like" for fill in ("zeros", "ones", "full", "empty", "rand", "randn")),
    *(f"new_{fill}" for fill in ("zeros", "ones", "full", "empty", "tensor")),
}
MAY_VIEW = {
    *("t", "transpose", "swapaxes", "permute", "movedim", "moveaxis", "flip", "diagonal"),
    *("view", "reshape", "ravel", "flatten", "unflatten", "squeeze", "unsqueeze", "expand_dims"),
    *("expand", "broadcast_to", "narrow", "select", "chunk", "split", "unbind"),
    *("asarray", "ascontiguousarray", "as_tensor", "astype", "to", "float", "contiguous", "detach"),
}


@dataclass
class Call:
    function: Any
    owner: Any
    """What a method is bound to."""
    name: str
    arguments: Sequence[Operand]
    keywords: Sequence[str] | None
    """The names of the last arguments. None if any are starred."""

    def fixed(self, skipped: int = 0) -> tuple[list[Any], dict[str, Any]] | None:
        """The arguments after the first few, if a later call could pass the same."""
        values = [argument.value for argument in self.arguments[skipped:]]
        if self.keywords is None or not all(map(is_setting, values)):
            return None
        if (count := len(values) - len(self.keywords)) < 0:
            return None
        return values[:count], dict(zip(self.keywords, values[count:], strict=True))


def is_setting(value: Any) -> bool:
    if type(value) is list:
        return all(map(is_plain, value))
    return (
        is_plain(value)
        or is_dtype(value)
        or isinstance(value, type)
        or type(value).__name__ == "device"
    )


def is_among(value: Any, functions: Iterable[Any]) -> bool:
    return any(value is function for function in functions)


def code_of(callee: Any) -> types.CodeType | None:
    """The Python code that a call hands all its arguments to."""
    if type(callee) is types.CodeType:  # It stands for a function that the frame has just made.
        return callee
    if type(callee) is types.FunctionType:
        return callee.__code__
    if type(callee) is types.MethodType:
        return code_of(callee.__func__)
    if type(callee) is functools.partial:
        return code_of(callee.func)
    call = kinds.in_class(type(callee), "__call__")
    if isinstance(callee, type) and type(call) is not types.FunctionType:
        call = kinds.is_written_in_python(callee) and kinds.in_class(callee, "__init__")
    return call.__code__ if type(call) is types.FunctionType else None


def library_of(function: Any) -> str:
    return kinds.library_of(getattr(function, "__module__", None))


def is_query(call: Call) -> bool:
    """Whether it only gives some state that no attribute shows, and so can be made again."""
    if type(call.function) in (weakref.ref, functools._lru_cache_wrapper):
        return True
    if type(call.owner) is contextvars.ContextVar:
        return call.name == "get"
    asks = type(call.function) is types.BuiltinFunctionType and call.name.startswith(
        ("is_", "get_")
    )
    return asks and library_of(call.function) == "torch"


def called(function: Any, arguments: tuple[Any, ...]) -> Any:
    return function(*arguments)


class Calls:
    def __init__(self, uses: Uses) -> None:
        self.uses, self.objects, self.arrays = uses, uses.objects, uses.arrays

    def call(
        self, callee: Operand, arguments: Sequence[Operand], keywords: Sequence[str] | None
    ) -> Operand:
        function, uses = callee.value, self.uses
        if not callee.known:
            return uses.opaque([callee, uses.reads_all(arguments)])
        kind, code = kind_of(function), code_of(function)
        if kind is Kind.INSTANCE:
            self.objects.class_attribute(type(function), "__call__")
        owner = function.__self__ if type(function) in kinds.METHODS else None
        name = "" if kind is Kind.INSTANCE else str(getattr(function, "__name__", ""))
        call = Call(function, owner, name, arguments, keywords)
        if kind_of(owner) is Kind.ARRAY:
            return self.on_array(call, owner, 0) or uses.opaque([Operand(owner), *arguments])
        if arguments and kind_of(arguments[0].value) is Kind.ARRAY and name:
            in_library = library_of(function) in ("numpy", "torch")
            if in_library and (result := self.on_array(call, arguments[0].value, 1)):
                return result
        if code is not None:
            if kinds.is_frits(code):
                return uses.by_frit(arguments)
            return Operand() if code.co_flags & kinds.RESUMABLE else Computed()
        if keywords == () and (result := self.inspection(call) or self.lookup(call)):
            return result
        if kind_of(owner) is Kind.CONTAINER:
            return self.on_container(Operand(owner), name, arguments)
        collects = isinstance(function, type) and issubclass(function, (*kinds.SEQUENCES, dict))
        maps = is_among(function, MAPS) and arguments and code_of(arguments[0].value)
        if collects or maps or is_among(function, MOVES):
            return uses.moved(arguments)
        if function is os.urandom:
            self.objects.guards.give_up("it draws from the system's entropy")
        return uses.reads_all([callee, *arguments])

    def inspection(self, call: Call) -> Operand | None:
        """For Python's own functions that ask an object about itself."""
        function, arguments = call.function, call.arguments
        first = arguments[0] if arguments else Operand()
        if call.name in ASKS_CLASS:
            return Operand()
        if function is id:
            for thing in [first.value] if first.known else first.things.values():
                self.objects.pin(thing)
            return Operand()
        if function is type and len(arguments) == 1:
            if not first.known:
                return self.uses.attribute(first, "__class__")
            return Operand(type(first.value), stands_for=hazards.type_stands_for(first.value))
        if not all(argument.known for argument in arguments) or not arguments:
            return None
        if function is super:
            return Operand(super(*(argument.value for argument in arguments)))
        if function is vars and not isinstance(first.value, type):
            return Operand(self.objects.own_attributes(first.value))
        if function is not len:
            return None
        if kind_of(first.value) is Kind.ARRAY:
            return Settled(self.arrays.ask(first.value, len))
        if kind_of(first.value) is not Kind.CONTAINER:
            return Computed()
        self.uses.truth(first)
        return Operand(len(first.value))

    def lookup(self, call: Call) -> Operand | None:
        """For those that read a variable by a name that is given, or that compute such a name."""
        function, arguments = call.function, call.arguments
        if call.name in ("__getattribute__", "__setattr__") and call.owner is not None:
            arguments = [Operand(call.owner), *arguments]
        if len(arguments) > 1 and type(name := arguments[1].value) is str:
            owner = arguments[0]
            if call.name == "__getattribute__" and owner.known:
                return Operand(self.objects.attribute(owner.value, name))
            if is_among(function, (getattr, hasattr)):
                hazards.check_text(name)
                found = self.uses.attribute(owner, name)
                if function is hasattr:
                    return Verdict()
                if found.known or len(arguments) == 2:
                    return found
                return Operand(things=self.uses.things([found, arguments[2]]))
            if call.name in ("setattr", "__setattr__") and owner.known and len(arguments) == 3:
                self.objects.write_attribute(owner.value, name, arguments[2].source)
                return Operand(None)
        if is_query(call) and all(is_plain(argument.value) for argument in arguments):
            place = self.objects.fixed(function, call.name or "a weak reference")
            given = tuple(argument.value for argument in arguments)
            return Operand(self.objects.read(place, called, given, f"{place.name}()"))
        if call.name in ("startswith", "endswith") and self.uses.in_users_code:
            hazards.check_text(call.owner)
        if is_among(function, OF_SCALARS) or type(call.owner) is str:
            return evaluated(function, arguments)
        return None

    def on_container(self, container: Operand, name: str, arguments: Sequence[Operand]) -> Operand:
        if name in ADDS or name == "clear":
            self.uses.things(arguments if name in ("extend", "update") else ())
            self.objects.change(container.value, clears=name == "clear")
            return Operand(None)
        if name in ("get", "setdefault", "__getitem__") and arguments:
            self.uses.check_lookup(container, arguments[0])
            return self.uses.item(container, arguments[0], *arguments[1:2])
        if name in SEARCHES:
            return self.uses.opaque([container, *arguments])
        return Operand(things=self.uses.things([container, *arguments]))

    def on_array(self, call: Call, array: Any, skipped: int) -> Operand | None:
        """The array is `self`, or else the one argument that is `skipped`."""
        if call.name == "__hash__":
            self.objects.pin(array)
            return Settled()
        if call.name in IMITATES:
            self.arrays.ask(array, lambda x: (x.shape, x.dtype, x.device))
            self.uses.opaque(call.arguments[skipped:])
            return Settled()
        if (fixed := call.fixed(skipped)) is None or self.arrays.place_of(array) is None:
            return None
        args, kwargs = fixed
        function = call.function if skipped else getattr(type(array), call.name, None)

        def repeated(x: Any) -> Any:
            return function(x, *args, **kwargs)  # type: ignore[misc]

        if call.name in ASKS_SHAPE:
            return Settled(self.arrays.ask(array, repeated))
        if call.name in MAY_VIEW:
            return Settled(self.arrays.view(array, repeated, f".{call.name}()"))
        return None
