"""What a function can reach from outside its arguments: guards for it, and its tensors.

Paddle runs the function, so its reads cannot be watched as `frit.jit`'s are. Instead, everything is
taken to be read that a name in its code leads to: globals, cells and attributes, containers whole,
and the same for each function found on the way. Of Paddle's own layers, all attributes count.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import random
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle

from frit._core import Error, type_key
from frit._outside import kinds
from frit._outside.guards import Guards, Place, Step, itself
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._outside.objects import MISSING, PARTS, Objects, same_value, same_values, slot_of
from frit._support.libraries import same_elements
from frit.paddle.tracing.names import REFLECTING, is_users, names_in
from frit.paddle.tracing.trees import holds

LAYER_TABLES = (
    "_parameters",
    "_buffers",
    "_sub_layers",
    "_forward_pre_hooks",
    "_forward_post_hooks",
)
BOOKKEEPING = frozenset(vars(paddle.nn.Layer())) - {"training"}
# Python calls any other special method with no read of its name.
LIFE_CYCLE = {"__init__", "__new__", "__post_init__", "__del__", "__setstate__", "__repr__"}
RECORDS = (
    "argparse",
    "collections",
    "types",
    "paddle.distribution",
    "paddle.optimizer",
    "paddle.metric",
)
MUTABLE = (dict, list, collections.deque, set)
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


def entries_of(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, types.CellType):
        return {} if (x := contents_of(holder, None)) is MISSING else {None: x}
    if isinstance(holder, type):
        return dict(vars(holder))
    return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))


def contents_of(cell: Any, _: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def tensor_type(tensor: Any, _: None) -> Any:
    return tensor.shape, tensor.dtype


def tensor_kind(tensor: Any, _: None) -> Any:
    return tensor.ndim, tensor.dtype, str(tensor.place)


def has_sizes(tensor: Any, shape: list[int]) -> bool:
    return all(wanted in (-1, size) for wanted, size in zip(shape, tensor.shape, strict=True))


class Table(NamedTuple):
    """A container, cell or class that the function may write to."""

    place: Place
    owner: Place
    """The object that these are the attributes of, or else the same."""
    is_shared: bool = False
    """Whether other code may write to it meanwhile, so that only the function's names count."""


class State:
    def __init__(self, function: Any, statics: Sequence[Any], varying: set[str]) -> None:
        """`varying` names the variables whose tensors may change their sizes."""
        self.guards = Guards(len(statics))
        self.varying = varying
        self.tensors: list[Place] = []
        self.places: dict[int, Place] = {}
        self.tables: dict[int, Table] = {}
        self.guarded: set[tuple[int, Any]] = set()
        """By the id of a table and a key, or `...` for its length."""
        self.read: set[str] = {"forward"}
        self.named: set[str] = set()
        # Each object whose attributes are followed, with the names that have been.
        self.owners: list[tuple[Place, set[str]]] = []
        self.caches: list[Any] = []
        self.arrays: list[Place] = []
        self.generator: str | None = None
        self.queue: list[tuple[Place, Step]] = []

        self.step(
            self.guards.fixed(function, ""), itself, None, getattr(function, "__name__", "it")
        )
        for at, static in enumerate(statics):
            if not is_plain(static):
                self.step(
                    Place(at, static, ""),
                    itself,
                    None,
                    f"its {type(static).__name__}" if at else "self",
                )
        while self.queue:
            while self.queue:
                self.visit(*self.queue.pop())
            for owner, followed in self.owners:
                self.follow_attributes(owner, followed)

    def holds(self, item: Any) -> bool:
        return id(item) in self.places

    def is_varying(self, place: Place) -> bool:
        return any(place.name == x or place.name.startswith(f"{x}[") for x in self.varying)

    def require_sizes(self, shapes: Sequence[list[int]]) -> None:
        """Guards the sizes that a trace has fixed, of the tensors whose sizes may change."""
        for place, shape in zip(self.tensors, shapes, strict=True):
            if self.is_varying(place) and max(shape, default=-1) >= 0:
                self.guards.require(place, has_sizes, shape)
        vars(self.guards).pop("program", None)

    def require_entry(self, table: Table, key: Any, value: Any, name: str) -> None:
        """Guards a variable that has turned out to be read after all."""
        self.guarded.add((id(table.place.value), key))
        step = self.guards.add(
            lambda x, key: entries_of(x).get(key, MISSING), table.place, key, name
        )
        step.test, step.expected = same_value, value

    def find(
        self, parent: Place, read: Callable[[Any, Any], Any], key: Any, name: str
    ) -> tuple[Place, Step]:
        step = self.guards.add(read, parent, key, name)
        return Place(step.at, read(parent.value, key), name), step

    def step(self, parent: Place, read: Callable[[Any, Any], Any], key: Any, name: str) -> None:
        self.queue.append(self.find(parent, read, key, name))

    def entry(self, table: Place, key: Any, name: str) -> None:
        if (id(table.value), key) not in self.guarded:
            self.guarded.add((id(table.value), key))
            is_dict = isinstance(table.value, dict)
            self.step(table, dict.__getitem__ if is_dict else operator.getitem, key, name)

    def require(self, place: Place, read: Callable[[Any, Any], Any], key: Any, name: str) -> None:
        found, step = self.find(place, read, key, name)
        step.test, step.expected = operator.eq, found.value

    def require_length(self, table: Place) -> None:
        self.guarded.add((id(table.value), ...))
        self.require(table, operator.length_hint, 0, table.name)

    def visit(self, place: Place, step: Step) -> None:
        value, kind = place.value, kind_of(place.value)
        if value is MISSING or is_plain(value):
            step.test, step.expected = same_value, value
            return
        if id(value) in self.places:
            self.guards.aliases.append((self.places[id(value)].at, step))
            return
        self.places[id(value)] = place
        is_namespace = kind is Kind.NAMESPACE
        step.test, step.expected = (
            (operator.is_, value) if is_namespace else Objects.first_test(value, kind)
        )
        if isinstance(value, paddle.Tensor):
            self.visit_tensor(place)
        elif isinstance(value, np.ndarray):
            self.guards.require(place, same_elements, value.copy())
            self.arrays.append(place)
        elif isinstance(value, GENERATORS) or (
            hasattr(type(value), "__next__") and kind is Kind.OPAQUE
        ):
            self.generator = place.name
        elif kind is Kind.CONTAINER:
            self.visit_container(place)
        elif kind is Kind.FUNCTION:
            self.visit_function(place)
        elif is_namespace:
            if is_users_class(value) if isinstance(value, type) else is_users(value.__name__):
                self.owners.append((place, set()))
            if isinstance(value, type):
                self.visit_classes(value)
        else:
            self.visit_object(place)

    def visit_tensor(self, place: Place) -> None:
        self.tensors.append(place)
        if place.value.name.endswith("__non_persistable"):
            return  # Scratch memory, which a kernel such as that of `nn.LSTM` sizes as it likes.
        read: Callable[[Any, Any], Any] = tensor_type
        if self.is_varying(place):
            read = tensor_kind
        elif place.value.is_dense() and place.value._is_initialized():
            with contextlib.suppress(Error):
                type_key(place.value, None)
                read = type_key
        self.require(place, read, None, f"the shape or dtype of {place.name}")
        self.require(place, getattr, "stop_gradient", f"{place.name}.stop_gradient")

    def visit_container(self, place: Place, owner: Place | None = None) -> None:
        value = place.value
        if isinstance(value, MUTABLE):
            self.tables[id(value)] = Table(place, owner or place)
        self.require_length(place)
        if isinstance(value, kinds.SETS):
            self.guards.require(place, operator.eq, frozenset(value))
        elif isinstance(value, kinds.MAPPINGS):
            for key in value:
                self.entry(place, key, f"{owner.name}.{key}" if owner else f"{place.name}[{key!r}]")
        elif value and all(map(is_plain, value)):
            self.guarded.update((id(value), at) for at in range(len(value)))
            self.guards.require(place, same_values, list(value))
        else:
            for at in range(len(value)):
                self.entry(place, at, f"{place.name}[{at}]")

    def watch(self, parent: Place, read: Callable[[Any, Any], Any], key: Any, name: str) -> None:
        """For what the function only adds to: it needs no guard, but must not keep placeholders."""
        value = read(parent.value, key)
        if holds(value, lambda x: isinstance(x, paddle.Tensor | np.ndarray), 2):
            # What `+=` stores there depends on what is there now.
            self.guarded.add((id(parent.value), key))
            self.step(parent, read, key, name)
        elif isinstance(value, MUTABLE) and id(value) not in self.tables:
            place = self.guards.fixed(value, name)
            self.tables[id(value)] = Table(place, place)
            for at, item in entries_of(value).items():
                if isinstance(item, MUTABLE):
                    self.watch(place, operator.getitem, at, f"{name}[{at!r}]")

    def visit_function(self, place: Place) -> None:
        function = place.value
        if not is_users(function.__globals__.get("__name__")):
            if hasattr(function, "__wrapped__"):
                self.step(place, getattr, "__wrapped__", place.name)
            return
        names = names_in(function.__code__)
        self.read |= names.attributes | (names.variables & REFLECTING)
        self.named |= names.named
        for part in "__defaults__", "__kwdefaults__":
            if getattr(function, part):
                self.step(place, getattr, part, f"{place.name}.{part}")
        for at, name in enumerate(function.__code__.co_freevars):
            cell, _ = self.find(place, lambda function, at: function.__closure__[at], at, name)
            self.tables[id(cell.value)] = Table(cell, cell)
            if name in names.variables:
                self.guarded.add((id(cell.value), None))
            (self.step if name in names.variables else self.watch)(cell, contents_of, None, name)
        scope = self.shared_table(function.__globals__, function.__globals__, "")
        for name in names.named & function.__globals__.keys():
            if name in names.variables:
                self.entry(scope, name, name)
            elif name not in names.attributes:
                self.watch(scope, operator.getitem, name, name)

    def shared_table(self, holder: Any, entries: Any, name: str) -> Place:
        if id(holder) not in self.tables:
            place = self.guards.fixed(holder, name)
            self.tables[id(holder)] = Table(place, place, True)
        place = self.tables[id(holder)].place
        return place if entries is holder else self.guards.fixed(entries, name)

    def visit_object(self, place: Place) -> None:
        value = place.value
        for part in PARTS.get(type(value), ()):
            self.step(place, getattr, part, "self" if part == "__self__" else place.name)
        if type(value) is types.BuiltinMethodType and not isinstance(
            value.__self__, types.ModuleType
        ):
            self.step(place, getattr, "__self__", place.name)
        if type(value) is functools.cached_property:
            self.step(place, getattr, "func", place.name)
        if "__wrapped__" in getattr(value, "__dict__", ()):
            self.step(place, getattr, "__wrapped__", place.name)
            self.caches += [value] if hasattr(value, "cache_info") else []
        is_layer = isinstance(value, paddle.nn.Layer)
        if is_layer or is_users_class(type(value)) or is_record(value):
            self.owners.append((place, set()))
            self.visit_classes(type(value))

    def visit_classes(self, cls: type) -> None:
        for base in filter(is_users_class, cls.__mro__):
            if id(base) not in self.places:
                self.step(self.guards.fixed(base, ""), itself, None, base.__name__)

    def follow_attributes(self, owner: Place, followed: set[str]) -> None:
        """Of those that have not been followed, the ones that the code found so far names."""
        value: Any = owner.value
        cls: Any = type(value)
        for name in self.read & slots_of(cls) - followed:
            followed.add(name)
            self.step(owner, slot_of, name, f"{owner.name}.{name}")
        if not hasattr(value, "__dict__"):
            return
        reads_all = not self.read.isdisjoint(REFLECTING) or is_record(value)
        if isinstance(value, paddle.nn.Layer):
            followed |= BOOKKEEPING
            reads_all |= has_paddles_code(cls)
        if kind_of(value) is Kind.NAMESPACE:
            holder = value if isinstance(value, type) else vars(value)
            table, reads_all = self.shared_table(holder, vars(value), owner.name), False
        else:
            table = self.attributes_of(owner)
        for name in table.value.keys() - followed:
            path, is_special = f"{owner.name}.{name}", name.startswith("__") and name.endswith("__")
            is_method = type(table.value[name]) is types.FunctionType and name not in LIFE_CYCLE
            if is_method if is_special else reads_all or name in self.read:
                followed.add(name)
                self.guarded.add((id(value), name))
                self.entry(table, name, path)
            elif name in self.named and (id(table.value), name) not in self.guarded:
                self.watch(table, operator.getitem, name, path)

    def attributes_of(self, owner: Place) -> Place:
        own = vars(owner.value)
        if id(own) not in self.tables or self.tables[id(own)].place.value is not own:
            table, _ = self.find(owner, getattr, "__dict__", f"the attributes of {owner.name}")
            self.tables[id(own)] = Table(table, owner)
            # A new attribute may hide its class's, or be one that `hasattr` did not find.
            self.require(table, operator.length_hint, 0, table.name)
            for name in LAYER_TABLES if isinstance(owner.value, paddle.nn.Layer) else ():
                inner, _ = self.find(table, dict.__getitem__, name, f"{owner.name}.{name}")
                self.visit_container(inner, owner)
        return self.tables[id(own)].place


def is_record(value: Any) -> bool:
    """A library's object whose attributes are data, as a schedule's or a distribution's are."""
    module = getattr(type(value), "__module__", "")
    is_plain_object = kind_of(value) is Kind.INSTANCE and not isinstance(value, paddle.nn.Layer)
    return is_plain_object and module.startswith(RECORDS)


@functools.lru_cache(maxsize=1024)
def slots_of(cls: Any) -> frozenset[str]:
    members = (x for base in cls.__mro__ for x in vars(base).items() if is_users_class(base))
    return frozenset(name for name, x in members if type(x) is types.MemberDescriptorType)


def has_paddles_code(cls: type) -> bool:
    return any(not is_users_class(x) for x in cls.__mro__ if x not in (paddle.nn.Layer, object))


def is_users_class(cls: type) -> bool:
    return is_users(getattr(cls, "__module__", "builtins"))
