"""Lends a trace the variables that its function reads from outside, and takes them back."""

from __future__ import annotations

import contextlib
import operator
import random
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import paddle

from frit._outside.kinds import is_plain
from frit._outside.objects import MISSING, same_value
from frit._support.libraries import same_elements
from frit.paddle.program import Untraceable
from frit.paddle.tracing.state import MUTABLE, State, Table, entries_of
from frit.paddle.tracing.trees import Value, holds, is_value


class Changes(Untraceable):
    """The function changes Python state that it also reads, as a lazy initialization does once."""


class Store(NamedTuple):
    """A variable in which the function leaves tensors."""

    holder: int
    """The place of its layer, dict, list or cell among the values that the guards find."""
    key: Any
    name: str


def put(holder: Any, key: Any, value: Any) -> None:
    """MISSING deletes it."""
    if isinstance(holder, dict | list | deque):
        operator.delitem(holder, key) if value is MISSING else operator.setitem(holder, key, value)
    else:
        name = "cell_contents" if key is None else key
        delattr(holder, name) if value is MISSING else setattr(holder, name, value)


def stored_in(holder: Any, key: Any) -> Any:
    if isinstance(holder, MUTABLE):
        return entries_of(holder).get(key)
    return getattr(holder, "cell_contents" if key is None else key, None)


def random_states() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), (_, np.asarray(keys).tolist(), *rest)


def contents(state: State, table: Table) -> dict[Any, Any]:
    entries = entries_of(table.place.value)
    return {k: entries[k] for k in state.named & entries.keys()} if table.is_shared else entries


@contextlib.contextmanager
def lending(state: State, values: list[Value]) -> Iterator[list[tuple[Store, Any]]]:
    """Puts a placeholder in the place of each tensor, and afterwards undoes every change.

    The list that it gives then has the variables that the function left placeholders in.
    """
    if state.generator is not None:
        raise Untraceable(f"it draws from {state.generator}, which a trace would do only once")
    placeholders = {id(x.value): v for x, v in zip(state.tensors, values, strict=True)}

    def lent(item: Any) -> Any:
        if not isinstance(item, tuple) or not holds(item, paddle.is_tensor):
            return placeholders.get(id(item), item)
        items = list(map(lent, item))
        return type(item)(*items) if hasattr(item, "_fields") else tuple(items)

    tables = [(table, contents(state, table)) for table in state.tables.values()]
    for table, before in tables:
        for key, item in () if isinstance(table.place.value, set) else before.items():
            if (placeholder := lent(item)) is not item:
                put(table.place.value, key, placeholder)
    given = [contents(state, table) for table, _ in tables]
    misses, drawn = [x.cache_info().misses for x in state.caches], random_states()
    arrays = [(x, x.value.copy()) for x in state.arrays if x.value.flags.writeable]
    stores: list[tuple[Store, Any]] = []
    try:
        yield stores
        if drawn != random_states():
            raise Untraceable("it draws from Python's or NumPy's generator, not from Paddle's")
        for array, copy in arrays:
            if not same_elements(array.value, copy):
                raise Changes(f"it changes {array.name}, which it also reads")
        for (table, _), entries in zip(tables, given, strict=True):
            stores += stores_in(state, table, entries)
    finally:
        for array, copy in arrays:
            np.copyto(array.value, copy)
        random.setstate(drawn[0])
        np.random.set_state(drawn[1])
        for cache, count in zip(state.caches, misses, strict=True):
            if cache.cache_info().misses != count:
                cache.cache_clear()
        for table, before in tables:
            restore(state, table, before)


def stores_in(state: State, table: Table, given: dict[Any, Any]) -> Iterator[tuple[Store, Any]]:
    holder, now = table.place.value, contents(state, table)
    for key in {**given, **now}:
        old, new = given.get(key, MISSING), now.get(key, MISSING)
        if old is new or (is_plain(old) and same_value(new, old)):
            continue
        if table.is_shared or key is None:
            name = table.place.name if key is None else key
        else:
            is_attribute = table.owner is not table.place
            name = f"{table.owner.name}.{key}" if is_attribute else f"{table.place.name}[{key!r}]"
        if holds(new, is_value):
            if isinstance(holder, set) or (old is MISSING and isinstance(holder, list | deque)):
                raise Untraceable(
                    f"it adds tensors to the {type(holder).__name__} {table.place.name}"
                )
            if isinstance(old, int | float) and (id(holder), key) not in state.guarded:
                state.require_entry(table, key, old, name)
            is_layer = isinstance(table.owner.value, paddle.nn.Layer)
            yield Store((table.owner if is_layer else table.place).at, key, name), new
        elif (id(holder), key) in state.guarded or (
            old is MISSING and (key in state.read or (id(holder), ...) in state.guarded)
        ):
            raise Changes(f"it changes {name}, which it also reads")


def restore(state: State, table: Table, before: dict[Any, Any]) -> None:
    holder, now = table.place.value, contents(state, table)
    if isinstance(holder, list | deque | set):
        if list(map(id, now.values())) != list(map(id, before.values())):
            holder.clear()
            (holder.update if isinstance(holder, set) else holder.extend)(before.values())
        return
    for key in {**before, **now}:
        if before.get(key, MISSING) is not now.get(key, MISSING):
            put(holder, key, before.get(key, MISSING))
