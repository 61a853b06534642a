"""The arguments of one call, and which of their sizes a trace may leave unknown."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import paddle

from frit._core import Error, Inputs, flatten_arguments, unflatten
from frit._support.trees import items_of, value_key
from frit.paddle.program import Untraceable

Shapes = list[list[int]]

# Paddle's layers and ops need some sizes while they are traced, as do `math.sqrt(x.shape[-1])` and
# the like. Each of these gives the axes to fix, by the rank. They are tried in turn.
FIXED_AXES: tuple[Callable[[int], Sequence[int]], ...] = (
    lambda rank: (),
    lambda rank: (1,) if rank > 3 else (rank - 1,) if rank > 1 else (),
    lambda rank: (rank - 1,) if rank > 2 else (),
    lambda rank: (1,) if rank > 2 else (),
    lambda rank: (1, rank - 1) if rank > 1 else (),
    lambda rank: range(1, rank),
)


def as_tensor(leaf: Any) -> Any:
    return paddle.to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf


class Call:
    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.given = function, (args, kwargs)
        leaves, self.structure, self.statics = flatten_arguments(self.given)
        self.has_arrays = np.ndarray in map(type, leaves)
        self.leaves = list(map(as_tensor, leaves)) if self.has_arrays else leaves
        found = {id(x): x for x in self.leaves if isinstance(x, paddle.Tensor)}
        self.tensors = list(found.values())
        """Each once, however often it is passed."""
        places = {key: at for at, key in enumerate(found)}
        self.places = tuple([places.get(id(x)) for x in self.leaves])
        pairs = zip(self.leaves, self.places, strict=True)
        self.numbers = [value_key(x) for x, at in pairs if at is None]

    def key(self) -> tuple[Any, ...]:
        """All that a trace depends on, but for sizes, numbers and what is outside."""
        try:
            types: Any = Inputs(self.tensors).signature
        except Error:
            types = tuple((x.dtype, x.ndim, str(x.place)) for x in self.tensors)
        flags = tuple([x.stop_gradient for x in self.tensors])
        modes = paddle.is_grad_enabled(), paddle.get_default_dtype(), casting()
        return self.structure, self.places, types, flags, modes

    def arguments(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        leaves = [
            x if at is None else tensors[at] for x, at in zip(self.leaves, self.places, strict=True)
        ]
        both: tuple[Any, Any] = unflatten(self.structure, leaves, self.statics)
        return both

    def dynamic(self) -> Any:
        args, kwargs = self.arguments(self.tensors) if self.has_arrays else self.given
        return self.function(*args, **kwargs)

    def invoke(self, function: Any, values: list[Any]) -> Any:
        """The function gets copies of the containers, so the caller would not see a change."""
        args, kwargs = self.arguments(values)
        before = flatten_arguments((args, kwargs))
        result = function(*args, **kwargs)
        after = flatten_arguments((args, kwargs))
        if before[1] != after[1] or list(map(id, before[0])) != list(map(id, after[0])):
            raise Untraceable("it changes a list, dict or dataclass among its arguments")
        return result

    def declared(self, specs: Sequence[Any]) -> dict[int, list[int]]:
        """By the place of a tensor, its shape in `input_spec`. It is an error not to fit."""
        places = {id(x): at for at, x in enumerate(self.tensors)}
        found: dict[int, list[int]] = {}

        def visit(name: str, argument: Any, spec: Any) -> None:
            if isinstance(spec, paddle.static.InputSpec | paddle.Tensor):
                if isinstance(argument, paddle.Tensor):
                    found[places[id(argument)]] = fitted(name, argument, spec)
            elif (entries := items_of(spec)) and (items := items_of(argument)):
                for key in entries.keys() & items.keys():
                    visit(f"{name}[{key!r}]", items[key], entries[key])

        if specs:
            args, kwargs = self.arguments(self.tensors)
            parameters = list(inspect.signature(self.function).parameters.values())
            names = [x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
            for at, spec in enumerate(specs):
                name = names[at] if at < len(names) else f"argument {at}"
                visit(name, args[at] if at < len(args) else kwargs.get(name), spec)
        return found


def fitted(name: str, tensor: Any, spec: Any) -> list[int]:
    shape = [-1 if size is None else size for size in spec.shape]
    dtype = paddle.base.data_feeder.convert_dtype(spec.dtype)
    fits = len(shape) == tensor.ndim and all(
        a in (-1, b) for a, b in zip(shape, tensor.shape, strict=True)
    )
    if not fits or dtype != paddle.base.data_feeder.convert_dtype(tensor.dtype):
        actual = str(tensor.dtype).removeprefix("paddle.")
        raise Error(f"{name} is {actual}{list(tensor.shape)}, but input_spec says {dtype}{shape}")
    return shape


def casting() -> Any:
    """The state of `paddle.amp.auto_cast`, whose casts become part of a trace."""
    state = paddle.base.core._get_amp_attrs()
    if state._amp_level == paddle.base.core.AmpLevel.O0:
        return None
    lists = paddle.base.framework._dygraph_tracer()._get_amp_op_list()
    return state._amp_level, state._amp_dtype, *map(frozenset, lists)


def shapes_to_try(
    sizes: Shapes, flexible: list[bool], declared: dict[int, list[int]], earlier: Shapes | None
) -> Iterator[Shapes]:
    """The sizes, with -1 for those that a trace leaves unknown, from the most general on.

    Only a flexible tensor has any. `earlier` has the sizes of another call that needed a trace.
    """

    def with_fixed(at: int, axes: Sequence[int]) -> list[int]:
        wanted = declared.get(at, [-1] * len(sizes[at])) if flexible[at] else sizes[at]
        return [size if axis in axes else wanted[axis] for axis, size in enumerate(sizes[at])]

    def unchanged(at: int) -> list[int]:
        before = earlier[at] if earlier and len(earlier) == len(sizes) else sizes[at]
        return [axis for axis, size in enumerate(sizes[at]) if before[axis : axis + 1] == [size]]

    places = range(len(sizes))
    choices = [[with_fixed(at, axes(len(sizes[at]))) for at in places] for axes in FIXED_AXES]
    choices += [[with_fixed(at, unchanged(at)) for at in places], sizes]
    return (shapes for at, shapes in enumerate(choices) if shapes not in choices[:at])
