"""What an operator can learn of its operands.

frit's own code takes containers apart, and passes arrays to `Arrays.source`. Other C code either
*moves* objects without looking into them, or is *opaque*: it is taken to read all that it is given.
"""

from __future__ import annotations

import array
import dataclasses
import io
import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from frit._core import DType
from frit._outside import hazards, kinds
from frit._outside.arrays import PROPERTIES, Arrays
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._outside.objects import MISSING, UNKNOWN, Objects, Things, Variable

RANDOM = {"Random", "RandomState", "Generator"}


class Operand:
    """A value on a frame's stack: the object itself, or else those that it may be or hold."""

    __slots__ = ("source", "stands_for", "things", "value")

    def __init__(
        self, value: Any = UNKNOWN, things: Things | None = None, stands_for: Any = None
    ) -> None:
        """It may stand for a traced number as its type, or for a dtype as its name."""
        self.value, self.things, self.stands_for = value, things or {}, stands_for
        self.source: Variable | None = None

    @property
    def known(self) -> bool:
        return self.value is not UNKNOWN


class Computed(Operand):
    """The result of Python code that is about to run."""


class Opaque(Operand):
    """The result of C code that is about to run, which reads whatever Python code gives it."""


class Verdict(Operand):
    """A bool, whatever Python code gives on the way to it."""


class Settled(Operand):
    """The result of a library's code whose reads are already guarded, and which runs unwatched."""


def size_of(container: Any, _: Any) -> int:
    return len(container)


class Uses:
    def __init__(self, objects: Objects, arrays: Arrays) -> None:
        self.objects, self.arrays = objects, arrays
        self.opened: set[int] = set()
        self.in_users_code = True

    def things(self, operands: Iterable[Operand]) -> Things:
        things: Things = {}
        for operand in operands:
            things |= self.objects.within(operand.value) if operand.known else operand.things
        return things

    def moved(self, operands: Sequence[Operand]) -> Operand:
        """The result of C code that takes containers apart or builds them."""
        things = self.things(operands)
        for value in (operand.value for operand in operands if operand.known):
            if kind_of(value) is Kind.ARRAY:
                things |= self.objects.within(self.arrays.rows(value))
            elif kind_of(value) is Kind.OPAQUE:
                self.read_state(value)
        return Operand(things=things)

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
            owner = thing.__self__ if type(thing) in kinds.METHODS else thing
            advances = isinstance(owner, Iterator) and not isinstance(owner, io.IOBase)
            if advances or RANDOM.intersection(x.__name__ for x in type(owner).__mro__):
                name = self.objects.places[id(thing)].name
                self.objects.guards.give_up(f"it draws from {name}; pass the values as an argument")
            elif isinstance(owner, bytearray | memoryview | array.array) and owner is thing:
                place = self.objects.places[id(thing)]
                self.objects.guards.require_answer(bytes, place, place.name)
            self.objects.pin(thing)

    def check_origin(self, value: Any, operand: Operand) -> None:
        """`value` turns out to be the operand. A strange array is a part of one that it held."""
        is_part = kind_of(value) is Kind.ARRAY and self.arrays.place_of(value) is None
        if is_part or isinstance(value, np.generic):
            self.truth(operand)

    def compare_identity(self, a: Operand, b: Operand) -> Operand:
        self.check_comparison(a, b)
        if self.in_users_code:
            hazards.check_identity(a.value, [b.value])
            hazards.check_identity(b.value, [a.value])
        if not any(x.known and is_plain(x.value) for x in (a, b)):
            for operand in a, b:
                for thing in [operand.value] if operand.known else operand.things.values():
                    self.objects.pin(thing)
        return Operand()

    def check_lookup(self, container: Operand, key: Operand) -> None:
        if not self.in_users_code:
            return
        hashed = isinstance(container.value, kinds.MAPPINGS + kinds.SETS)
        if hashed or not container.known:
            hazards.check_identity(
                key.value, container.value if hashed else container.things.values()
            )
        hazards.check_text(key.value)
        if kind_of(container.value) is Kind.CONTAINER and key.stands_for is not None:
            hazards.check_stand_in(key.stands_for, container.value)
        hazards.check_stand_in(container.stands_for, [key.value])

    def check_comparison(self, a: Operand, b: Operand) -> None:
        for one, other in ((a, b), (b, a)) if self.in_users_code else ():
            hazards.check_text(one.value)
            hazards.check_stand_in(one.stands_for, [other.value])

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
            # It may be an object of the trace's own that holds the others.
            held = {} if name in PROPERTIES else owner.things
            return Operand(things=held | self.objects.within(found))
        if type(owner.value) is DType and name == "name":
            return Operand(owner.value.name, stands_for=owner.value)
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
                return Settled(self.arrays.view(whole, pick, f"[{key.value!r}]"))
            if kind is not Kind.ARRAY:
                if type(kinds.in_class(type(whole), "__getitem__")) is types.FunctionType:
                    return Computed()
                if kind is Kind.CONTAINER:
                    return self.item(container, key)
        elif type(key.value) is str:
            return Operand(things=container.things)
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
                self.objects.change(whole, clears=False)

    def operate(self, operands: Sequence[Operand], sign: str = "") -> Operand:
        found = [kind_of(x.value) for x in operands if x.known]
        if sign in ("==", "!="):
            self.check_comparison(*operands)
        if Kind.TRACED in found:
            return self.by_frit(operands)
        if Kind.ARRAY not in found:
            if Kind.INSTANCE in found and sign not in ("", "==", "!=") and len(found) == 2:
                return Computed()
            if Kind.CONTAINER in found and sign.rstrip("=") in ("+", "*", "|"):
                return self.moved(operands)
        return self.opaque(operands)

    def reads_all(self, operands: Sequence[Operand]) -> Operand:
        """As `opaque`, for code that may also read any attribute."""
        result = self.opaque(operands)
        for thing in list(result.things.values()):
            if kind_of(thing) is Kind.INSTANCE and id(thing) in self.objects.places:
                result.things |= self.objects.attributes(thing)
        return result

    def read_named(self, values: Iterable[Any], names: Iterable[str]) -> None:
        """For code that runs unwatched, has these values, and names these attributes."""
        left, seen = list(self.objects.within(list(values)).values()), set()
        while left:
            if id(thing := left.pop()) not in seen:
                seen.add(id(thing))
                self.read_state(thing)
                if id(thing) in self.objects.places or kind_of(thing) is not Kind.ARRAY:
                    found = [self.attribute(Operand(thing), name) for name in names]
                    left += [x for x in self.things(found).values() if type(x) not in kinds.METHODS]


def evaluated(function: Any, operands: Sequence[Operand]) -> Operand | None:
    """Keys and indices are often computed, and one that is known picks one item of many."""
    values = [operand.value for operand in operands]
    on_text = type(getattr(function, "__self__", None)) is str
    makes_text = (
        on_text
        or function in (str, format)
        or (function is operator.mod and type(values[0]) is str)
    )

    def is_known(x: Any) -> bool:
        if makes_text and (type(x) is DType or hazards.is_number(x)):
            return True
        return is_plain(x) or (function is np.dtype and isinstance(x, type))

    if not all(map(is_known, values)):
        return None
    try:
        named = (x for x in values if makes_text and type(x) is DType)
        return Operand(function(*values), stands_for=next(named, None))
    except Exception:
        return Operand()
