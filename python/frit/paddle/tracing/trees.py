"""Nested results with placeholders or tensors in them."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import paddle

from frit._core import flatten, unflatten
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._outside.objects import items_in
from frit.paddle.program import Untraceable

Value: TypeAlias = Any
"""Paddle's placeholder for a tensor."""


def is_value(item: Any) -> bool:
    return type(item) is paddle.pir.Value


def holds(item: Any, wanted: Callable[[Any], bool], depth: int = 4) -> bool:
    if wanted(item):
        return True
    kind = kind_of(item)
    if kind is Kind.INSTANCE and depth > 0:
        return holds(getattr(item, "__dict__", None), wanted, depth)
    is_open = kind is Kind.CONTAINER and depth > 0
    return is_open and any(holds(x, wanted, depth - 1) for x in items_in(item))


class Hole(NamedTuple):
    """Stands for the tensor at a place in a list."""

    at: int


def leaves_of(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
    """As `flatten`, but a shape is an ordinary list."""
    leaves, structure = flatten(tree)
    is_shape = [
        isinstance(x, type) and x.__name__ == "Size" and issubclass(x, list) for x in structure
    ]
    return leaves, tuple(list if shape else x for x, shape in zip(structure, is_shape, strict=True))


def split_tree(
    tree: Any, is_outside: Callable[[Any], bool]
) -> tuple[list[Value], list[Any], tuple[Any, ...]]:
    """The placeholders, the leaves with holes in their places, and the structure.

    Every call will return the other objects in it as they are, so none may be the call's own.
    """
    leaves, structure = leaves_of(tree)
    for item in (*leaves, *structure):
        is_shared = is_plain(item) or isinstance(item, type | enum.Enum | paddle.dtype)
        if not (is_value(item) or is_shared or is_outside(item)):
            raise Untraceable(
                f"it returns or stores a {type(item).__name__}, where frit can make only tensors, "
                "numbers, strings, tuples, lists, dicts and dataclasses"
            )
    return *with_holes(leaves), structure


def with_holes(leaves: list[Any]) -> tuple[list[Value], list[Any]]:
    values = [x for x in leaves if is_value(x)]
    places = iter(range(len(values)))
    return values, [Hole(next(places)) if is_value(x) else x for x in leaves]


def filled(leaves: list[Any], structure: tuple[Any, ...], tensors: list[Any]) -> Any:
    return unflatten(structure, [tensors[x.at] if type(x) is Hole else x for x in leaves])
