"""The parameters of a traced function: their names and shapes, and which are static or donated."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from frit import _core
from frit._core import Error
from frit._support.trees import items_of
from frit._values import Dim, Size, size_arithmetic

SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}


def parse_shape(text: str) -> list[Size | None]:
    """The sizes in "b 2*s 8". None stands for `_`, a size of its own."""

    def read(node: ast.expr) -> Size:
        match node:
            case ast.Name(name):
                return Dim(_core.symbol(name))
            case ast.Constant(int(number)):
                return number
            case ast.BinOp(a, sign, b) if type(sign) in SIGNS:
                return size_arithmetic(SIGNS[type(sign)], read(a), read(b))
        raise SyntaxError

    try:
        words = text.replace(",", " ").split()
        return [None if word == "_" else read(ast.parse(word, mode="eval").body) for word in words]
    except SyntaxError:
        raise Error(
            f"cannot read the shape {text!r}: write sizes apart, each with no space inside, "
            'as in "batch 2*n 8"'
        ) from None


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)


def parameter_names(function: Callable[..., Any]) -> list[str]:
    """The parameters that `function` takes by position, as far as Python can tell."""
    parameters = signature_of(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def chosen_parameters(
    function: Callable[..., Any],
    option: str,
    places: int | Sequence[int],
    names: str | Sequence[str],
) -> frozenset[int | str]:
    """Each by both its place and its name, since a call may give it either way."""
    places = (places,) if isinstance(places, int) else places
    names = (names,) if isinstance(names, str) else names
    parameters, positional = signature_of(function).parameters, parameter_names(function)
    kinds = {parameter.kind for parameter in parameters.values()}
    for name in names:
        if name not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise Error(
                f"{option}_argnames has {name!r}, but the parameters are {list(parameters)}"
            )
    count = len(positional)
    for at in places:
        if not (at >= 0 if inspect.Parameter.VAR_POSITIONAL in kinds else -count <= at < count):
            raise Error(f"{option}_argnums has {at}, but the parameters are {list(parameters)}")
    chosen: set[int | str] = {*(at + count if at < 0 else at for at in places), *names}
    for at, name in enumerate(positional):
        if at in chosen or name in chosen:
            chosen |= {at, name}
    return frozenset(chosen)


def labels(names: Sequence[str], args: Sequence[Any]) -> list[str]:
    return [*names, *(f"arg{at}" for at in range(len(names), len(args)))]


def by_name(
    names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[tuple[str, Any]]:
    return [*zip(labels(names, args), args, strict=False), *kwargs.items()]


def leaves_among(
    chosen: frozenset[int | str], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[int]:
    """The places, among the leaves of `(args, kwargs)`, of those in the chosen arguments."""
    owners = [
        key
        for key, argument in (*enumerate(args), *kwargs.items())
        for _ in _core.flatten_arguments(argument)[0]
    ]
    return [at for at, key in enumerate(owners) if key in chosen]


def describe_statics(
    names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[str]:
    """For each static value in `(args, kwargs)`, the parameter that it is in."""
    named = by_name(names, args, kwargs)
    return [name for name, argument in named for _ in _core.flatten_arguments(argument)[2]]


def describe_leaves(
    names: Sequence[str], shapes: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[tuple[str, str | None]]:
    """A distinct name and the declared shape of each leaf of `(args, kwargs)`."""
    found: dict[str, str | None] = {}

    def visit(name: str, tree: Any, shape: Any) -> None:
        if not _core.flatten_arguments(tree)[0]:
            return
        if (items := items_of(tree)) is None:
            if not isinstance(shape, str | None):
                raise Error(f"shapes: {name} is one array, so its entry must be a string or None")
            name = re.sub(r"\W", "_", name, flags=re.ASCII)
            while name in found:
                name += "_"
            found[name] = shape
        elif shape is None or isinstance(shape, dict) != isinstance(tree, tuple | list):
            if isinstance(shape, str):
                raise Error(f"shapes: {name} holds several arrays, but its entry is {shape!r}")
            entries = shape if isinstance(shape, dict) else dict(enumerate(shape or ()))
            if extra := [key for key in entries if key not in items]:
                raise Error(f"shapes: {name} has no item {extra[0]!r}")
            for key, item in items.items():
                visit(f"{name}_{key}", item, entries.get(key))
        else:
            raise Error(f"shapes: {name} is a {type(tree).__name__}, but its entry is {shape!r}")

    if len(shapes) > max(len(names), len(args)):
        raise Error(f"shapes has {len(shapes)} entries, for {max(len(names), len(args))} arguments")
    declared = dict(zip(labels(names, args), shapes, strict=False))
    for name, argument in by_name(names, args, kwargs):
        visit(name, argument, declared.get(name))
    return list(found.items())


def leaf_paths(names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> list[str]:
    """How Python spells each leaf of `(args, kwargs)`, with a field written as a key."""

    def within(path: str, tree: Any) -> list[str]:
        if not _core.flatten_arguments(tree)[0]:
            return []
        if (items := items_of(tree)) is None:
            return [path]
        keys = (key.item() if isinstance(key, np.generic) else key for key in items)
        parts = zip(keys, items.values(), strict=True)
        return [found for key, item in parts for found in within(f"{path}[{key!r}]", item)]

    return [path for named in by_name(names, args, kwargs) for path in within(*named)]


def input_shape(name: str, declared: str | None, actual: Sequence[int]) -> list[Size]:
    sizes = parse_shape(declared) if declared is not None else [None] * len(actual)
    if len(sizes) != len(actual):
        raise Error(f"input {name}: expected the shape {declared!r}, got {list(actual)}")
    return [
        Dim(_core.symbol(f"{name}_{axis}")) if size is None else size
        for axis, size in enumerate(sizes)
    ]
