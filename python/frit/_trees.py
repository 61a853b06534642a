"""Nested tuples, lists and dicts."""

import copy
from typing import Any


def arranged(tree: Any, like: Any) -> Any:
    """`tree`, with the keys of each dict in the order that they have in `like`."""
    if isinstance(tree, dict) and isinstance(like, dict) and tree.keys() == like.keys():
        ordered = copy.copy(tree)
        for key in like:
            ordered[key] = arranged(ordered.pop(key), like[key])
        return ordered
    if isinstance(tree, tuple | list) and type(tree) is type(like) and len(tree) == len(like):
        items = map(arranged, tree, like)
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return tree
