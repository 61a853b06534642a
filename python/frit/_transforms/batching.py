"""`vmap`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

from frit import _core
from frit._control import as_length
from frit._core import Error, Inputs, flatten, unflatten
from frit._jit import Jitted, derived
from frit._support.trees import Static, items_of, unwrapped, with_items
from frit._traced import TracedCall
from frit._values import Value, as_value
from frit._values.trace import active, caller


def axes_of_leaves(option: str, axes: Any, tree: Any) -> list[int | None]:
    """`axes` has the outer structure of `tree`, and an entry serves all the leaves under it."""
    if axes is None or type(axes) is int:
        return [axes] * len(flatten(tree, settings_from=0)[0])
    entries, items = items_of(axes), items_of(tree)
    if entries is None or items is None or entries.keys() != items.keys():
        raise Error(f"vmap: {option} has {axes!r}, which does not go with {tree!r}")
    arrays = {key: item for key, item in items.items() if flatten(item, settings_from=0)[0]}
    return [
        axis for key, item in arrays.items() for axis in axes_of_leaves(option, entries[key], item)
    ]


def with_static_ints(axes: Any, tree: Any) -> Any:
    """`tree`, with a `Static` for each int that is not mapped, unless a dataclass holds it."""
    if type(tree) is int:
        return Static(tree) if axes is None else tree
    if type(axes) is int or not isinstance(tree, tuple | list | dict):
        return tree
    items = items_of(tree) or {}
    entries = dict.fromkeys(items) if axes is None else items_of(axes) or {}
    marked = {key: with_static_ints(entries.get(key, 0), x) for key, x in items.items()}
    return tree if all(marked[key] is x for key, x in items.items()) else with_items(tree, marked)


def without_statics(tree: Any) -> Any:
    if not isinstance(tree, tuple | list | dict):
        return unwrapped(tree)
    items = items_of(tree) or {}
    plain = {key: without_statics(x) for key, x in items.items()}
    return tree if all(plain[key] is x for key, x in items.items()) else with_items(tree, plain)


class Mapped(Jitted):
    """An int that the examples share stays Python's own, as it does in a traced function."""

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[TracedCall, list[Any], Inputs]:
        _, in_axes, *_ = cast(functools.partial[Any], self._function).args
        marked = with_static_ints(in_axes, args)
        static = self._options.static
        args = tuple(args[at] if at in static else x for at, x in enumerate(marked))
        return super()._prepare(args, kwargs)


def moved(option: str, x: Value, source: int, target: int) -> Value:
    """One of the two axes is the first."""
    if not -x.ndim <= (axis := source or target) < x.ndim:
        raise Error(f"vmap: {option} has {axis}, but {x!r} has no such axis")
    order = [at for at in range(x.ndim) if at != source % x.ndim]
    order.insert(target % x.ndim, source % x.ndim)
    return x if order == sorted(order) else x.permute(order)


def traced_vmap(
    fun: Callable[..., Any],
    in_axes: Any,
    out_axes: Any,
    axis_size: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    trace = active("frit.vmap")
    args = without_statics(args)
    leaves, structure = flatten((args, kwargs), settings_from=0)
    axes = axes_of_leaves("in_axes", (in_axes, 0), (args, kwargs))
    mapped = {
        at: moved("in_axes", as_value(leaves[at]), axis, 0)._handle
        for at, axis in enumerate(axes)
        if axis is not None
    }
    result: Any = None

    def body(slices: list[_core.Value]) -> list[_core.Value]:
        nonlocal result
        own = dict(enumerate(leaves)) | dict(zip(mapped, map(Value, slices), strict=True))
        args, kwargs = unflatten(structure, list(own.values()))
        result = fun(*args, **kwargs)
        return [as_value(y)._handle for y in flatten(result, settings_from=0)[0]]

    length = as_length(axis_size)
    trace.graph.locate(caller())
    handles, varies = _core.vmap(trace.graph, body, list(mapped.values()), length)
    # It is a loop where the examples cannot go in step.
    trace.stacks = True
    ys = []
    wanted = axes_of_leaves("out_axes", out_axes, result)
    for y, differs, axis in zip(map(Value, handles), varies, wanted, strict=True):
        if axis is None and differs:
            raise Error(f"vmap: out_axes is None for {y!r}, which differs among the examples")
        ys.append(y[0] if axis is None else moved("out_axes", y, 0, axis))
    return unflatten(flatten(result, settings_from=0)[1], ys)


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: Any = None
) -> Jitted:
    """A compiled function that applies `fun` to each slice of its arguments, all at once.

    `in_axes` gives the axis to go along, or None for an argument that all slices share: one entry
    for all, or one for each argument, or for each part of one. `out_axes` likewise says where each
    result has that axis. Its length may differ from call to call.
    """
    jitted = derived(traced_vmap, fun, in_axes, out_axes, axis_size, kind=Mapped)
    # Declared shapes are those of one example.
    jitted._options = dataclasses.replace(jitted._options, shapes=())
    return jitted
