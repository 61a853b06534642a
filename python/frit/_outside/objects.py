"""Guards for the globals, cells, attributes and items that a trace reads.

An object is *outside* if such a read found it. Each method is called before the read or write that
it describes, and none runs the user's code.
"""

from __future__ import annotations

import functools
import gc
import operator
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from frit._core import Error
from frit._outside import kinds
from frit._outside.guards import Guards, Place, Step, Test, itself
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._support.trees import Static, value_key

MISSING: Any = object()
UNKNOWN: Any = object()
"""Python code will compute it."""

# The attributes through which an object of C's hands what it holds to Python code.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}

Things = dict[int, Any]


def has_code(function: Any, code: types.CodeType) -> bool:
    return type(function) is types.FunctionType and function.__code__ is code


def same_value(value: Any, expected: Any) -> bool:
    return type(value) is type(expected) and bool(value_key(value) == value_key(expected))


def same_values(container: Any, expected: list[Any]) -> bool:
    items = items_in(container)
    return len(items) == len(expected) and (
        all(map(operator.is_, items, expected)) or all(map(same_value, items, expected))
    )


def same_object(value: Any, reference: weakref.ref[Any]) -> bool:
    return value is reference() and value is not None


def identity_test(value: Any) -> tuple[Test, Any]:
    if type(value).__weakrefoffset__ and type(value) is not types.BuiltinFunctionType:
        return same_object, weakref.ref(value)
    return operator.is_, value


def entry_of(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return dict.get(container, key, MISSING)
    if isinstance(container, types.MappingProxyType):
        return container.get(key, MISSING)
    base: Any = next(base for base in kinds.SEQUENCES if isinstance(container, base))
    size = base.__len__(container)
    return base.__getitem__(container, key) if -size <= key < size else MISSING


def slot_of(owner: Any, name: str) -> Any:
    return getattr(owner, name, MISSING)


def cell_of(function: Any, at: int) -> Any:
    try:
        return function.__closure__[at].cell_contents
    except ValueError:
        return MISSING


def items_in(container: Any) -> list[Any]:
    """For a mapping, its keys and then its values."""
    if isinstance(container, kinds.MAPPINGS):
        keys = list(container.keys())
        return keys + [entry_of(container, key) for key in keys]
    return list(container)


def restoring(put: Any, delete: Any, owner: Any, key: Any) -> Callable[[Any], None]:
    return lambda value: delete(owner, key) if value is MISSING else put(owner, key, value)


def quicken(step: Step, owner: Any, value: Any) -> None:
    """Makes a step read through C alone. It fails if that raises an error."""
    if step.read is slot_of and value is not MISSING:
        step.read = getattr
    elif step.read is entry_of and type(owner) in (*kinds.MAPPINGS, *kinds.SEQUENCES):
        if value is not MISSING:
            step.read = operator.getitem
        elif type(owner) in kinds.MAPPINGS:
            step.read, step.expected = operator.contains, False


@dataclass(eq=False)
class Variable:
    """A global, a cell, an attribute or an item."""

    step: Step | None = None
    """None if the trace wrote it before it read it."""
    place: Place | None = None
    reads: int = 0
    """Not counting those that only served to update it, as in `calls += 1`."""
    written: tuple[Callable[[], Any], Callable[[Any], None]] | None = None
    """How to get and set it."""


class Objects:
    def __init__(self, function: Any, arguments: Sequence[Any], names: Sequence[str]) -> None:
        """`arguments` are the call's static ones."""
        self.guards = Guards(len(arguments))
        self.places: dict[int, Place] = {}
        self.variables: dict[tuple[int, Any], Variable] = {}
        self.last: Variable | None = None
        """The one that was read last."""
        self.cells: dict[str, list[tuple[Any, int]]] = {}
        self.classes: set[type] = set()
        self.tables: dict[type, Any] = {}
        # By id: what each container that was read whole holds.
        self.held: dict[int, Things] = {}
        # By id: what each container that the trace changed unread held before, until it is read.
        self.changed: dict[int, list[Any] | None] = {}
        self.pinned: set[int] = set()
        self.admit(self.guards.fixed(function, getattr(function, "__name__", "the function")))
        for at, (argument, name) in enumerate(zip(arguments, names, strict=True)):
            if type(argument) is Static:
                self.read(Place(at, argument, name), slot_of, "value", name)
            elif not is_plain(argument):
                self.read(Place(at, argument, name), itself, None, name)

    def read(
        self, owner: Place, how: Callable[[Any, Any], Any], key: Any, name: str, holder: Any = None
    ) -> Any:
        """Gives `how(owner, key)`. The variable is known by its `holder`, or else by its owner."""
        value = how(owner.value, key)
        label = (id(owner.value), (how, key)) if holder is None else (id(holder), None)
        variable = self.variables.get(label)
        if variable is None:
            step = self.guards.add(how, owner, key, name)
            variable = self.variables[label] = Variable(step, Place(step.at, value, name))
            self.guard(step, variable.place)
            quicken(step, owner.value, value)
        variable.reads += 1
        self.last = variable
        return value

    def guard(self, step: Step, place: Any) -> None:
        value, kind = place.value, kind_of(place.value)
        if value is MISSING or kind in (Kind.NAMESPACE, Kind.TRACED):
            step.test, step.expected = operator.is_, value
        elif is_plain(value):
            step.test, step.expected = same_value, value
        elif id(value) in self.places:
            self.guards.aliases.append((self.places[id(value)].at, step))
        else:
            step.test, step.expected = self.first_test(value, kind)
            self.admit(place)

    @staticmethod
    def first_test(value: Any, kind: Kind) -> tuple[Test, Any]:
        """What must hold of an object before anything is read from it."""
        if kind is Kind.FUNCTION:
            holds = value.__closure__ or value.__kwdefaults__ or not is_plain(value.__defaults__)
            return (has_code, value.__code__) if holds else (operator.is_, value)
        if kind is not Kind.OPAQUE or type(value) in PARTS:
            return type, type(value)
        cls: Any = type(value)
        by_value = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None
        return (same_value, value) if by_value else identity_test(value)

    def admit(self, place: Place) -> None:
        """Notes an outside object, and whatever Python code can get from it unseen."""
        value = place.value
        self.places[id(value)] = place
        if type(value) is types.FunctionType:
            if not kinds.is_frits(value.__code__):
                self.note_cells(value)
                for part in "__defaults__", "__kwdefaults__":
                    if getattr(value, part) and (
                        value.__closure__ or not is_plain(getattr(value, part))
                    ):
                        self.within(self.read(place, slot_of, part, f"{place.name}.{part}"))
            return
        for part in PARTS.get(type(value), ()):
            self.within(self.read(place, slot_of, part, f"{place.name}.{part}"))
        if kind_of(value) is not Kind.ARRAY:
            self.note_class(type(value))
            if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
                self.read(place, slot_of, "__wrapped__", place.name)

    def note_cells(self, function: Any) -> None:
        for at, name in enumerate(function.__code__.co_freevars):
            self.cells.setdefault(name, []).append((function, at))

    def note_class(self, cls: type) -> None:
        """Python calls a special method with no read of its name."""
        for base in cls.__mro__:
            if base not in self.classes and kinds.can_change(base):
                self.classes.add(base)
                for name, member in vars(base).items():
                    member = member.__func__ if type(member) is staticmethod else member
                    if name.startswith("__") and type(member) is types.FunctionType:
                        self.note_cells(member)

    def fixed(self, value: Any, name: str) -> Place:
        if id(value) not in self.places:
            self.places[id(value)] = self.guards.fixed(value, name)
        return self.places[id(value)]

    # Reads.

    def global_variable(self, table: dict[str, Any], name: str) -> Any:
        return self.read(self.fixed(table, "globals()"), entry_of, name, name)

    def cells_holding(self, name: str, value: Any) -> list[tuple[Any, int]]:
        """A frame does not show its cells, so any cell of that name and value may be the one."""
        return [(f, at) for f, at in self.cells.get(name, ()) if cell_of(f, at) is value]

    def free_variable(self, name: str, value: Any) -> None:
        for function, at in self.cells_holding(name, value):
            self.read(self.fixed(function, name), cell_of, at, name, function.__closure__[at])

    def place_of(self, container: Any) -> Place | None:
        """The place of an outside container that is about to be read."""
        place = self.places.get(id(container))
        if place is None or id(container) not in self.changed:
            return place
        if (before := self.changed[id(container)]) is not None:
            self.guards.require(place, same_values, before)
            self.changed[id(container)] = None
        return None

    def change(self, container: Any, clears: bool) -> None:
        """From now on it holds what it held at first, unless it is cleared, and the trace's own."""
        if id(container) in self.places:
            if clears:
                self.changed[id(container)] = None
            elif id(container) not in self.changed:
                self.changed[id(container)] = items_in(container)

    def item(self, container: Any, key: Any) -> Any:
        """The item, or MISSING. The key is plain."""
        if (place := self.place_of(container)) is None:
            return entry_of(container, key)
        owner = place.name.removesuffix(".__dict__")
        return self.read(
            place, entry_of, key, f"{owner}.{key}" if owner != place.name else f"{owner}[{key!r}]"
        )

    def ask(self, container: Any, question: Callable[[Any, Any], Any], key: Any) -> None:
        if (place := self.place_of(container)) is not None:
            self.read(place, question, key, place.name)

    def table_of(self, cls: type) -> Any:
        if cls not in self.tables:
            self.tables[cls] = vars(cls)
            if kinds.can_change(cls) and kinds.library_of(cls.__module__) != "frit":
                self.fixed(self.tables[cls], f"{cls.__name__}.__dict__")
        return self.tables[cls]

    def class_attribute(self, cls: type, name: str) -> Any:
        self.note_class(cls)
        for base in cls.__mro__:
            found = self.item(self.table_of(base), name)
            if found is not MISSING:
                return found
        return MISSING

    def own_attributes(self, owner: Any) -> Any:
        table = getattr(owner, "__dict__", None)
        if isinstance(owner, types.ModuleType):
            if kinds.library_of(owner.__name__) != "frit":
                self.fixed(table, f"{owner.__name__}.__dict__")
        elif (type(table) is dict or table is owner) and (place := self.places.get(id(owner))):
            self.read(place, slot_of, "__dict__", f"{place.name}.__dict__")
        return table if isinstance(table, dict) else None

    def attribute(self, owner: Any, name: str) -> Any:
        """The attribute as Python's own lookup finds it, or UNKNOWN."""
        if type(owner) is super:
            start: Any = owner
            self.class_attribute(start.__self_class__, name)
            bases = start.__self_class__.__mro__
            for base in bases[bases.index(start.__thisclass__) + 1 :]:
                if name in vars(base):
                    return self.bound(self.class_attribute(base, name), start.__self__, name)
            return UNKNOWN
        inherited = self.class_attribute(type(owner), name)
        if not hasattr(type(inherited), "__set__"):
            if isinstance(owner, type):
                if (found := self.class_attribute(owner, name)) is not MISSING:
                    get = kinds.in_class(type(found), "__get__")
                    python = type(get) is types.FunctionType
                    return UNKNOWN if python else get(found, None, owner) if get else found
            elif (table := self.own_attributes(owner)) is not None:
                found = self.item(table, name)
                if found is not MISSING:
                    return found
        if inherited is not MISSING:
            return self.bound(inherited, owner, name)
        fallback = kinds.in_class(type(owner), "__getattr__")
        return (
            UNKNOWN
            if type(fallback) in (type(None), types.FunctionType)
            else self.slot(owner, name)
        )

    def bound(self, member: Any, owner: Any, name: str) -> Any:
        get = kinds.in_class(type(member), "__get__")
        if get is None:
            return member
        if type(member.fget if isinstance(member, property) else get) is types.FunctionType:
            return UNKNOWN
        if hasattr(type(member), "__set__"):
            return self.slot(owner, name)
        return get(member, owner, type(owner))

    def slot(self, owner: Any, name: str) -> Any:
        """An attribute that C code gives."""
        try:
            value, again = getattr(owner, name), getattr(owner, name)
        except Exception:
            value = again = MISSING
        if name == "__dict__" and value is again:
            self.own_attributes(owner)
        elif (place := self.places.get(id(owner))) and (value is again or is_plain(value)):
            self.read(place, slot_of, name, f"{place.name}.{name}")
        return UNKNOWN if value is MISSING else value

    def attributes(self, owner: Any) -> Things:
        """Reads all its attributes that are data."""
        values = [self.own_attributes(owner)]
        for base in filter(kinds.can_change, type(owner).__mro__):
            for name, member in list(vars(base).items()):
                is_data = type(member) is types.MemberDescriptorType or not hasattr(
                    member, "__get__"
                )
                if is_data and not name.startswith("__"):
                    values.append(self.attribute(owner, name))
        return self.within(values)

    def within(self, value: Any) -> Things:
        """Reads containers whole, to any depth, and gives the other objects that they hold."""
        things: Things = {}
        seen: dict[int, Any] = {}
        stack = [value]
        while stack:
            item = stack.pop()
            kind = kind_of(item)
            if kind in (Kind.SCALAR, Kind.TRACED) or id(item) in seen or item is UNKNOWN:
                continue
            seen[id(item)] = item
            if kind is not Kind.CONTAINER:
                things[id(item)] = item
                if kind is Kind.OPAQUE and id(item) not in self.places and wraps_containers(item):
                    stack += gc.get_referents(item)
            elif (place := self.place_of(item)) is None:
                stack += not_scalars(items_in(item))
            else:
                if id(item) not in self.held:
                    self.held[id(item)] = {}
                    self.held[id(item)] = self.within(self.read_whole(place))
                things |= self.held[id(item)]
        return things

    def read_whole(self, place: Place) -> list[Any]:
        container = place.value
        items = items_in(container)
        if not (others := not_scalars(items)) or all(map(is_plain, others)):
            self.guards.require(place, same_values, items)
            return []
        self.guards.require_answer(len, place, f"len({place.name})")
        if isinstance(container, kinds.SEQUENCES):
            return [self.item(container, at) for at in range(len(items))]
        keys = items[: len(container)]
        if all(map(is_plain, keys)):
            self.guards.require(place, lambda now, keys: same_values(list(now), keys), keys)
            return [self.item(container, key) for key in keys]
        listed = self.guards.add(lambda now, _: items_in(now), place, None, place.name)
        return self.read_whole(
            self.places.setdefault(id(items), Place(listed.at, items, place.name))
        )

    def pin(self, value: Any) -> None:
        """The trace depends on which object this is."""
        if kind_of(value) is Kind.OPAQUE and type(value) not in PARTS:
            return  # Its first test has done that, unless only its value counts.
        if (place := self.places.get(id(value))) and id(value) not in self.pinned:
            self.pinned.add(id(value))
            self.guards.require(place, *identity_test(value))

    # Writes. `source` is the variable that the new value was computed from, if only from that.

    def write(
        self,
        label: tuple[int, Any],
        get: Callable[[], Any],
        put: Callable[[Any], None],
        source: Variable | None,
    ) -> None:
        variable = self.variables.setdefault(label, Variable())
        variable.written = get, put
        if variable is source:
            variable.reads -= 1

    def write_item(self, container: Any, key: Any, source: Variable | None) -> None:
        if id(container) in self.places:
            self.held.pop(id(container), None)
            get = functools.partial(entry_of, container, key)
            put = restoring(operator.setitem, operator.delitem, container, key)
            if (id(container), (operator.contains, key)) in self.variables:
                self.item(container, key)
            self.write((id(container), (entry_of, key)), get, put, source)

    def write_attribute(self, owner: Any, name: str, source: Variable | None) -> None:
        get, put = functools.partial(slot_of, owner, name), restoring(setattr, delattr, owner, name)
        if isinstance(owner, type):
            self.write((id(self.table_of(owner)), (entry_of, name)), get, put, source)
        elif type(kinds.in_class(type(owner), name)) is types.MemberDescriptorType:
            if id(owner) in self.places:
                self.write((id(owner), (slot_of, name)), get, put, source)
        elif (table := self.own_attributes(owner)) is not None:
            self.write_item(table, name, source)

    def write_free_variable(self, name: str, old: Any, source: Variable | None) -> None:
        for function, at in self.cells_holding(name, old):
            cell = function.__closure__[at]
            put = restoring(setattr, delattr, cell, "cell_contents")
            self.write((id(cell), None), functools.partial(cell_of, function, at), put, source)

    def changed_by_trace(self, arguments: list[Any]) -> str | None:
        """Names a variable that no longer holds what the trace read."""
        values = self.guards.run(arguments)
        if isinstance(values, Step):
            return values.name
        places = (x.place for x in self.variables.values() if x.place is not None)
        objects = (
            x for x in places if not is_plain(x.value) and kind_of(x.value) is not Kind.OPAQUE
        )
        return next(
            (x.name for x in objects if x.value is not MISSING and values[x.at] is not x.value),
            None,
        )

    def finish(self) -> None:
        """Drops the guards of counters, and refuses a function whose state would be lost."""
        lost = []
        for variable in self.variables.values():
            if variable.step is None or variable.place is None or variable.written is None:
                continue
            get, put = variable.written
            before = variable.place.value
            if holds_traced(get()) and not holds_traced(before):
                put(before)
                lost.append(variable.place.name)
            elif variable.reads == 0 and (before is MISSING or is_plain(before)):
                variable.step.read, variable.step.test = itself, None
        if lost:
            raise Error(
                f"the function reads {lost[0]} and then stores a traced value in it, which has no "
                "elements for the next call to read: pass it as an argument and return the new "
                "one, or compute it each time"
            )


def not_scalars(items: Iterable[Any]) -> list[Any]:
    items = list(items)
    scalars = {cls for cls in set(map(type, items)) if kinds.kind_of_type(cls) is Kind.SCALAR}
    return [item for item in items if type(item) not in scalars]


def wraps_containers(value: Any) -> bool:
    """Iterators, views and bound methods. A generator's own code is watched."""
    cls = type(value)
    walks = hasattr(cls, "__iter__") and cls is not types.GeneratorType
    return walks or cls in PARTS or cls in (types.BuiltinMethodType, types.MethodWrapperType)


def holds_traced(value: Any, depth: int = 4) -> bool:
    kind = kind_of(value)
    if kind is Kind.INSTANCE and depth > 0:
        return holds_traced(getattr(value, "__dict__", None), depth)
    if kind is Kind.CONTAINER and depth > 0:
        return any(holds_traced(item, depth - 1) for item in not_scalars(items_in(value)))
    return kind is Kind.TRACED
