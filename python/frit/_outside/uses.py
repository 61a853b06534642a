"""What an operator or a call can learn of its operands.

Python code is watched, so handing it an object reads nothing. frit's own code takes containers
apart, and passes arrays to `Arrays.source`. Of C code, a few functions are known to move objects
without looking into them. Any other is taken to read all that it is given.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import io
import itertools
import operator
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from frit._outside import hazards, kinds
from frit._outside.arrays import Arrays
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._outside.objects import MISSING, UNKNOWN, Objects, Things, Variable

# Functions of C's, by what they do with their arguments.
MOVES = (
    *(zip, enumerate, reversed, iter, next, functools.partial),
    *(itertools.chain, itertools.islice, itertools.pairwise),
)
MAPS = (map, filter, functools.reduce)
ASKS_TYPE = (isinstance, issubclass, callable)
OF_SCALARS = (np.dtype, str, int, float, format, range, slice, min, max, abs)
# Methods of containers and of arrays.
ADDS = {"append", "appendleft", "extend", "insert", "add", "update", "clear"}
SEARCHES = {"index", "count", "remove", "sort"}
ASKS_SHAPE = {"size", "dim", "numel", "stride", "is_contiguous", "is_floating_point"}
MAY_VIEW = {
    *("t", "transpose", "swapaxes", "permute", "movedim", "view", "reshape", "ravel", "flatten"),
    *("squeeze", "unsqueeze", "expand", "narrow", "select", "detach", "contiguous", "float"),
}
RANDOM = {"Random", "RandomState", "Generator"}

METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


class Operand:
    """A value on a frame's stack: the object itself, or else those that it may be or hold."""

    __slots__ = ("source", "stands_for", "things", "value")

    def __init__(self, value: Any = UNKNOWN, things: Things | None = None) -> None:
        self.value = value
        self.things = things or {}
        self.source: Variable | None = None
        self.stands_for: Any = None
        """A traced number, if this is its type or text that was made of it."""

    @property
    def known(self) -> bool:
        return self.value is not UNKNOWN


class Computed(Operand):
    """The result of Python code that is about to run."""


class Opaque(Operand):
    """The result of C code that is about to run, which reads whatever Python code gives it."""


def is_among(value: Any, functions: Iterable[Any]) -> bool:
    return any(value is function for function in functions)


def is_container_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, (*kinds.SEQUENCES, dict))


def code_of(callee: Any) -> types.CodeType | None:
    """The Python code that a call hands all its arguments to."""
    if type(callee) is types.CodeType:  # It stands for a function that the frame has just made.
        return callee
    if type(callee) is types.FunctionType:
        return callee.__code__
    if type(callee) is types.MethodType:
        return code_of(callee.__func__)
    if type(callee) is functools.partial and code_of(callee.func) is not None:
        return code_of(callee.func)
    call = kinds.in_class(type(callee), "__call__")
    if isinstance(callee, type) and type(call) is not types.FunctionType:
        call = kinds.is_written_in_python(callee) and kinds.in_class(callee, "__init__")
    return call.__code__ if type(call) is types.FunctionType else None


def is_query(callee: Any) -> bool:
    """Whether a call with no arguments only gives some state that no attribute shows."""
    if type(callee) is not types.BuiltinFunctionType:
        return type(callee) is weakref.ref
    if type(callee.__self__) is contextvars.ContextVar:
        return callee.__name__ == "get"
    in_torch = kinds.library_of(callee.__module__) == "torch"
    return in_torch and callee.__name__.startswith(("is_", "get_"))


def size_of(container: Any, _: Any) -> int:
    return len(container)


def called(callee: Any, _: Any) -> Any:
    return callee()


class Uses:
    def __init__(self, objects: Objects, arrays: Arrays) -> None:
        self.objects, self.arrays = objects, arrays
        self.opened: set[int] = set()

    def things(self, operands: Iterable[Operand]) -> Things:
        things: Things = {}
        for operand in operands:
            things |= self.objects.within(operand.value) if operand.known else operand.things
        return things

    def moved(self, operands: Sequence[Operand]) -> Operand:
        """The result of C code that takes containers apart or builds them."""
        for operand in operands:
            if operand.known and kind_of(operand.value) in (Kind.ARRAY, Kind.OPAQUE):
                self.read_state(operand.value)
        return Operand(things=self.things(operands))

    def by_frit(self, operands: Sequence[Operand]) -> Operand:
        left = list(self.things(operands).values())
        while left:
            if dataclasses.is_dataclass(type(thing := left.pop())) and id(thing) not in self.opened:
                self.opened.add(id(thing))
                left += self.objects.attributes(thing).values()
        return Computed()

    def opaque(self, operands: Sequence[Operand]) -> Operand:
        things = self.things(operands)
        for thing in things.values():
            self.read_state(thing)
        return Opaque(things=things)

    def read_state(self, thing: Any) -> None:
        kind = kind_of(thing)
        if kind is Kind.ARRAY:
            self.arrays.freeze(thing)
        elif kind in (Kind.INSTANCE, Kind.OPAQUE) and id(thing) in self.objects.places:
            owner = thing.__self__ if type(thing) in METHODS else thing
            advances = isinstance(owner, Iterator) and not isinstance(owner, io.IOBase)
            if advances or RANDOM.intersection(x.__name__ for x in type(owner).__mro__):
                name = self.objects.places[id(thing)].name
                self.objects.guards.give_up(f"it draws from {name}; pass the values as an argument")
            self.objects.pin(thing)

    def check_origin(self, value: Any, operand: Operand) -> None:
        """`value` turns out to be the operand. A strange array is a part of one that it held."""
        is_part = kind_of(value) is Kind.ARRAY and self.arrays.place_of(value) is None
        if is_part or isinstance(value, np.generic):
            self.truth(operand)

    def compare_identity(self, a: Operand, b: Operand) -> Operand:
        self.check_comparison(a, b)
        hazards.check_identity(a.value, [b.value])
        hazards.check_identity(b.value, [a.value])
        if not any(x.known and is_plain(x.value) for x in (a, b)):
            for operand in a, b:
                for thing in [operand.value] if operand.known else operand.things.values():
                    self.objects.pin(thing)
        return Operand()

    @staticmethod
    def check_lookup(container: Operand, key: Operand) -> None:
        hashed = isinstance(container.value, kinds.MAPPINGS + kinds.SETS)
        if hashed or not container.known:
            hazards.check_identity(
                key.value, container.value if hashed else container.things.values()
            )
        if key.stands_for is not None:
            is_container = kind_of(container.value) is Kind.CONTAINER
            hazards.check_stand_in(key.stands_for, container.value if is_container else [""])

    @staticmethod
    def check_comparison(a: Operand, b: Operand) -> None:
        for one, other in (a, b), (b, a):
            if one.stands_for is not None:
                hazards.check_stand_in(one.stands_for, [other.value])

    def text_of(self, operands: Sequence[Operand]) -> Operand:
        result = Operand(things=self.reads_all(operands).things)
        for operand in operands:
            if hazards.is_number(operand.value):
                result.stands_for = operand.value
            elif operand.stands_for is not None:
                result.stands_for = operand.stands_for
        return result

    def truth(self, operand: Operand) -> Operand:
        if operand.known and kind_of(operand.value) is Kind.CONTAINER:
            self.objects.ask(operand.value, size_of, None)
        else:
            for thing in [operand.value] if operand.known else operand.things.values():
                if kind_of(thing) is Kind.ARRAY:
                    self.arrays.freeze(thing)
        return Operand()

    def contains(self, key: Operand, container: Operand) -> Operand:
        self.check_lookup(container, key)
        if isinstance(container.value, kinds.MAPPINGS + kinds.SETS):
            if key.known and is_plain(key.value):
                self.objects.ask(container.value, operator.contains, key.value)
                return Operand()
            for thing in self.things([key]).values():
                self.objects.pin(thing)
            self.things([container])
            return Operand()
        if container.known and kind_of(container.value) is Kind.INSTANCE:
            return Computed()
        return self.opaque([key, container])

    def attribute(self, owner: Operand, name: str) -> Operand:
        def one(thing: Any) -> Any:
            side = self.arrays if kind_of(thing) is Kind.ARRAY else self.objects
            return side.attribute(thing, name)

        if not owner.known:
            found = [one(thing) for thing in owner.things.values()]
            return Operand(things=owner.things | self.objects.within(found))
        value = one(owner.value)
        if type(kinds.in_class(type(owner.value), "__getattribute__")) is types.FunctionType:
            return Computed()
        if value is UNKNOWN or value is MISSING:
            return Operand() if kind_of(owner.value) is Kind.ARRAY else Computed()
        return Operand(value)

    def subscript(self, container: Operand, key: Operand) -> Operand:
        self.check_lookup(container, key)
        whole, kind = container.value, kind_of(container.value)
        if container.known:
            if kind is Kind.TRACED:
                return self.by_frit([key])
            if kind is Kind.ARRAY and key.known and is_plain(key.value):
                pick = operator.itemgetter(key.value)
                return Operand(self.arrays.view(whole, pick, f"[{key.value!r}]"))
            if kind is not Kind.ARRAY:
                if type(kinds.in_class(type(whole), "__getitem__")) is types.FunctionType:
                    return Computed()
                if kind is Kind.CONTAINER:
                    return self.item(container, key)
        return self.opaque([container, key])

    def item(self, container: Operand, key: Operand, default: Operand | None = None) -> Operand:
        whole = container.value
        is_mapping = isinstance(whole, kinds.MAPPINGS)
        if key.known and (is_plain(key.value) if is_mapping else type(key.value) is int):
            value = self.objects.item(whole, key.value)
            return Operand(value) if value is not MISSING else default or Operand()
        things = self.things([container, default or Operand()])
        if type(whole) in (list, tuple) and type(key.value) is slice and is_plain(key.value):
            return Operand(whole[key.value])
        for thing in self.things([key]).values():
            self.read_state(thing)
        return Operand(things=things)

    def store_item(self, value: Operand, container: Operand, key: Operand) -> None:
        whole = container.value
        if not container.known or kind_of(whole) not in (Kind.CONTAINER, Kind.INSTANCE):
            self.opaque([value, container, key])
        elif kind_of(whole) is Kind.CONTAINER:
            if key.known and is_plain(key.value) and type(key.value) is not slice:
                self.objects.write_item(whole, key.value, value.source)
            else:
                self.objects.grown.add(id(whole))

    def operate(self, operands: Sequence[Operand], sign: str = "") -> Operand:
        found = [kind_of(x.value) for x in operands if x.known]
        if sign in ("==", "!="):
            self.check_comparison(*operands)
        elif sign in ("+", "%") and (
            type(operands[0].value) is str or operands[0].stands_for is not None
        ):
            return self.text_of(operands)
        if Kind.TRACED in found:
            return self.by_frit(operands)
        if Kind.ARRAY not in found:
            if Kind.INSTANCE in found and sign not in ("", "==", "!=") and len(found) == 2:
                return Computed()
            if Kind.CONTAINER in found and sign.rstrip("=") in ("+", "*", "|"):
                return self.moved(operands)
        return self.opaque(operands)

    def call(self, callee: Operand, arguments: Sequence[Operand], simple: bool) -> Operand:
        """The call is `simple` if each argument is given by position, on its own."""
        function = callee.value
        if not callee.known:
            return self.opaque([callee, *arguments])
        owner = getattr(function, "__self__", None) if type(function) in METHODS else None
        if kind_of(owner) is Kind.ARRAY:
            return self.call_on_array(owner, function.__name__, arguments, simple)
        if (code := code_of(function)) is not None:
            if kinds.is_frits(code):
                return self.by_frit(arguments)
            return Operand() if code.co_flags & kinds.RESUMABLE else Computed()
        if simple and (result := self.call_builtin(function, owner, arguments)) is not None:
            return result
        if kind_of(owner) is Kind.CONTAINER:
            return self.call_on_container(Operand(owner), function.__name__, arguments)
        if is_among(function, MOVES) or is_container_class(function):
            return self.moved(arguments)
        if is_among(function, MAPS) and arguments and code_of(arguments[0].value):
            return self.moved(arguments)
        return self.reads_all([callee, *arguments])

    def reads_all(self, operands: Sequence[Operand]) -> Operand:
        """As `opaque`, for code that may also read any attribute."""
        result = self.opaque(operands)
        for thing in list(result.things.values()):
            if kind_of(thing) is Kind.INSTANCE and id(thing) in self.objects.places:
                result.things |= self.objects.attributes(thing)
        return result

    def call_builtin(
        self, function: Any, owner: Any, arguments: Sequence[Operand]
    ) -> Operand | None:
        values = [argument.value for argument in arguments]
        first = arguments[0] if arguments else Operand()
        name = (
            function.__name__ if type(function) in (*METHODS, types.WrapperDescriptorType) else ""
        )
        if type(function) is types.MethodWrapperType and name in (
            "__getattribute__",
            "__setattr__",
        ):
            return self.call_builtin(getattr(object, name), None, [Operand(owner), *arguments])
        if is_among(function, ASKS_TYPE):
            return Operand()
        if function is type and len(values) == 1:
            result = (
                Operand(type(first.value)) if first.known else self.attribute(first, "__class__")
            )
            result.stands_for = first.value if hazards.is_python_number(first.value) else None
            return result
        if function is super and len(values) == 2 and all(x.known for x in arguments):
            return Operand(super(*values))
        if function is vars and first.known and not isinstance(first.value, type):
            return Operand(self.objects.own_attributes(first.value))
        if function is len and first.known:
            if kind_of(first.value) is Kind.ARRAY:
                return Operand(self.arrays.ask(first.value, len))
            if kind_of(first.value) is Kind.CONTAINER:
                self.truth(first)
                return Operand(len(first.value))
            return Computed()
        if len(values) > 1 and type(values[1]) is str:
            if name == "__getattribute__" and first.known:
                return Operand(self.objects.attribute(first.value, values[1]))
            if is_among(function, (getattr, hasattr)):
                found = self.attribute(first, values[1])
                if function is hasattr:
                    return Operand()
                return (
                    found if found.known or len(values) == 2 else self.either(found, arguments[2])
                )
            if (function is setattr or name == "__setattr__") and first.known and len(values) == 3:
                self.objects.write_attribute(first.value, values[1], arguments[2].source)
                return Operand(None)
        if not values and is_query(function):
            place = self.objects.fixed(function, name or "a weak reference")
            return Operand(self.objects.read(place, called, None, f"{place.name}()"))
        if is_among(function, OF_SCALARS) or type(owner) is str:
            makes_text = is_among(function, (str, format)) or type(owner) is str
            return evaluated(function, arguments) or (
                self.text_of(arguments) if makes_text else None
            )
        if is_among(function, (getattr, hasattr)) and len(values) > 1:
            self.check_lookup(Operand(), arguments[1])
        return None

    def either(self, found: Operand, default: Operand) -> Operand:
        return Operand(things=self.things([found, default]))

    def call_on_container(
        self, container: Operand, name: str, arguments: Sequence[Operand]
    ) -> Operand:
        if name in ADDS:
            self.things(arguments if name in ("extend", "update") else ())
            if id(container.value) in self.objects.places:
                self.objects.grown.add(id(container.value))
            return Operand(None)
        if name in ("get", "setdefault", "__getitem__") and arguments:
            self.check_lookup(container, arguments[0])
            return self.item(container, arguments[0], *arguments[1:2])
        if name in SEARCHES:
            return self.opaque([container, *arguments])
        return Operand(things=self.things([container, *arguments]))

    def call_on_array(
        self, array: Any, name: str, arguments: Sequence[Operand], simple: bool
    ) -> Operand:
        if simple and all(x.known and is_plain(x.value) for x in arguments):
            call = operator.methodcaller(name, *(x.value for x in arguments))
            if name in ASKS_SHAPE:
                return Operand(self.arrays.ask(array, call))
            if name in MAY_VIEW:
                return Operand(self.arrays.view(array, call, f".{name}()"))
        return self.opaque([Operand(array), *arguments])

    def read_named(self, values: Iterable[Any], names: Iterable[str]) -> None:
        """For code that runs unwatched, has these values, and names these attributes."""
        left, seen = list(self.objects.within(list(values)).values()), set()
        while left:
            if id(thing := left.pop()) not in seen:
                seen.add(id(thing))
                self.read_state(thing)
                if id(thing) in self.objects.places or kind_of(thing) is not Kind.ARRAY:
                    found = [self.attribute(Operand(thing), name) for name in names]
                    left += [x for x in self.things(found).values() if type(x) not in METHODS]


def evaluated(function: Any, operands: Sequence[Operand]) -> Operand | None:
    """Keys and indices are often computed, and one that is known picks one item of many."""
    values = [operand.value for operand in operands]
    if not all(is_plain(x) or (function is np.dtype and isinstance(x, type)) for x in values):
        return None
    try:
        return Operand(function(*values))
    except Exception:
        return Operand()
