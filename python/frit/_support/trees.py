"""What `flatten` leaves to Python: dataclasses, static values, and the order of keys."""

import copy
import dataclasses
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from frit._core import Error, flatten


def value_key(value: Any, key_of_item: Any = None) -> Any:
    """Tells apart what is equal but traces differently: 2 and 2.0, or 0.0 and -0.0."""
    if isinstance(value, float | np.floating):
        return type(value), float(value).hex()
    if isinstance(value, tuple | frozenset):
        collect = tuple if isinstance(value, tuple) else frozenset
        return type(value), collect(map(key_of_item or value_key, value))
    return type(value), value


class Static:
    """A value that `flatten` leaves whole."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and bool(value_key(self.value) == value_key(other.value))

    def __hash__(self) -> int:
        return hash(value_key(self.value))

    def __repr__(self) -> str:
        return repr(self.value)


def unwrapped(value: Any) -> Any:
    return value.value if type(value) is Static else value


class Identity(weakref.ref[Any]):
    """Stands for one object, whatever that takes to be equal to itself."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self() is other() is not None

    def __hash__(self) -> int:
        return self.__dict__.setdefault("id", id(self()))  # type: ignore[no-any-return]


def is_setting(dataclass: Any) -> bool:
    """Whether its numbers are taken to shape the program, as a configuration's or a module's do."""
    hashing: Any = type(dataclass).__hash__
    if hashing is None:
        return False
    if callable(dataclass) and hashing is object.__hash__:
        return True
    if any(type(leaf) not in (int, float) for leaf in flatten(dataclass)[0]):
        return False
    try:
        hash(dataclass)
    except TypeError:
        return False
    return True


def static_key(value: Any) -> Any:
    """What a trace is filed under. An object that equals only itself is not kept alive."""
    value = unwrapped(value)
    cls: Any = type(value)
    if cls is types.MethodType:
        return static_key(value.__self__), static_key(value.__func__)
    if cls.__weakrefoffset__:
        if cls.__eq__ is object.__eq__:
            return weakref.ref(value)
        if dataclasses.is_dataclass(cls) and not is_setting(value):
            return Identity(value)
    return value_key(value, static_key)


def objects_in(key: Any) -> Iterator[weakref.ref[Any]]:
    """Those that a structure of `flatten_arguments` does not keep alive."""
    if isinstance(key, weakref.ref):
        yield key
    elif isinstance(key, tuple | frozenset):
        for part in key:
            yield from objects_in(part)


def weakly(static: Any) -> Callable[[], Any] | None:
    """What gives a static argument back while it lives, and None after. None if nothing can."""
    if type(static) is Static:
        held = weakly(static.value)
        return held and (lambda: None if (value := held()) is None else Static(value))
    if type(static) is types.MethodType:
        return weakly(static.__self__) and weakref.WeakMethod(static)
    return weakref.ref(static) if type(static).__weakrefoffset__ else None


def fields_of(instance: Any) -> dict[str, Any]:
    """The state of a dataclass. As in JAX, a field's metadata can say that it is static."""
    found = {}
    for field in dataclasses.fields(instance):
        if hasattr(instance, field.name):
            value = getattr(instance, field.name)
            found[field.name] = Static(value) if field.metadata.get("static") else value
    more = getattr(instance, "__dict__", {})
    return found | {name: value for name, value in more.items() if name not in found}


def with_fields(cls: type, fields: dict[str, Any]) -> Any:
    """Its `__post_init__` has done its work on the original, and does not run again."""
    instance: Any = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, unwrapped(value))
    return instance


def items_of(tree: Any) -> dict[Any, Any] | None:
    """By place, key or name. None if it is no container."""
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    return fields_of(tree) if dataclasses.is_dataclass(type(tree)) else None


def arranged(tree: Any, like: Any) -> Any:
    """`tree`, with the keys of each dict in the order that they have in `like`."""
    ours, theirs = items_of(tree), items_of(like)
    if tree is like or ours is None or theirs is None or ours.keys() != theirs.keys():
        return tree
    return with_items(tree, {key: arranged(ours[key], theirs[key]) for key in theirs})


def with_items(tree: Any, items: dict[Any, Any]) -> Any:
    """A container like `tree`, with these in place of its own, and in their order."""
    if isinstance(tree, dict):
        ordered = copy.copy(tree)
        for key, item in items.items():
            del ordered[key]
            ordered[key] = item
        return ordered
    if not isinstance(tree, tuple | list):
        return with_fields(type(tree), items)
    return type(tree)(*items.values()) if hasattr(tree, "_fields") else type(tree)(items.values())


def tree_map(
    f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """`tree`, with `f(leaf, *others)` for each leaf, where the others lie at its place in `rest`.

    Tuples, lists, dicts and dataclasses are taken apart. None stays as it is, and so does what
    `jit` takes for static in a dataclass, such as a bool or a string.
    """
    return map_leaves(f, tree, rest, is_leaf, False)


def map_leaves(
    f: Callable[..., Any],
    tree: Any,
    rest: Sequence[Any],
    is_leaf: Callable[[Any], bool] | None,
    in_dataclass: bool,
) -> Any:
    if is_leaf is not None and type(tree) is not Static and is_leaf(tree):
        return f(tree, *rest)
    if (items := items_of(tree)) is None:
        # Beside an array it is no setting, but a mask or a label for that array.
        is_static = type(tree) is Static or (in_dataclass and not flatten([tree, *rest])[0])
        return tree if tree is None or is_static else f(tree, *rest)
    others = [items_of(other) or {} for other in rest]
    for other, theirs in zip(rest, others, strict=True):
        if items_of(other) is None or theirs.keys() != items.keys():
            has = (
                f"has {list(theirs)}"
                if items_of(other) is not None
                else f"is a {type(other).__name__}"
            )
            raise Error(f"tree_map: a {type(tree).__name__} has {list(items)}, but the other {has}")
    in_dataclass |= dataclasses.is_dataclass(tree)
    mapped = {
        key: map_leaves(f, x, [o[key] for o in others], is_leaf, in_dataclass)
        for key, x in items.items()
    }
    return with_items(tree, mapped)
