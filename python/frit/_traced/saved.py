"""Saves a trace with its constants, and calls one that was saved.

The function's note says, in JSON, what Python's side of a call looks like.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from frit import _core
from frit._core import DType, Error, Inputs, flatten_arguments, unflatten
from frit._support.once import Once
from frit._support.trees import items_of, unwrapped
from frit._traced import TracedCall
from frit._traced.compiled import Compiled
from frit._traced.parameters import leaf_paths
from frit._values.trace import tracing


class Output:
    def __init__(self, at: int) -> None:
        self.at = at


def encoded(tree: Any) -> Any:
    """No class is stored, so a dataclass becomes a dict, and a named tuple a plain one."""
    tree = unwrapped(tree)
    if isinstance(tree, Output):
        return ["output", tree.at]
    if isinstance(tree, tuple | list):
        return ["list" if isinstance(tree, list) else "tuple", [encoded(item) for item in tree]]
    if (items := items_of(tree)) is not None:
        return ["dict", [[encoded(key), encoded(item)] for key, item in items.items()]]
    if tree is None or type(tree) in (bool, int, float, str):
        return ["value", tree]
    raise Error(f"cannot save a function whose result holds a {type(tree).__name__}")


def decoded(tree: Any, outputs: Sequence[Any]) -> Any:
    match tree:
        case ["output", int(at)]:
            return outputs[at]
        case ["list" | "tuple" as kind, list(items)]:
            return (list if kind == "list" else tuple)(decoded(item, outputs) for item in items)
        case ["dict", list(items)]:
            return {decoded(key, outputs): decoded(item, outputs) for key, item in items}
        case ["value", value]:
            return value
    raise ValueError(f"{tree!r} describes no result")


def save(traced: TracedCall, constants: list[Any], folder: str | os.PathLike[str]) -> None:
    compiled = traced.compiled
    outputs = [Output(at) for at in range(len(compiled.floating))]
    result = encoded(unflatten(traced.structure, outputs))
    if twice := [path for path, count in Counter(traced.paths).items() if count > 1]:
        raise Error(f"cannot save a function that has two arguments named {twice[0]}")
    note = json.dumps({"parameters": traced.parameters, "inputs": traced.paths, "result": result})
    names = compiled.names[len(compiled.names) - len(constants) :]
    _core.save(compiled.graph, names, Inputs(constants), note, os.fspath(folder) or ".")


class Bound(NamedTuple):
    compiled: Compiled
    constants: list[Any]
    """By input. None where the call gives it."""


class Loaded:
    """A function that `load` has read. It is compiled when it is first called."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self._function = function = _core.Function(self._path)
        self._inputs = {name: dtype for name, dtype, x in function.inputs(-1) if x is None}
        self._bound: Once[Any, Bound] = Once()
        outputs = [name for name, _ in function.outputs()]
        self._parameters = list(self._inputs)
        # The input for each of Python's names. Its own name has only the letters of the text form.
        self._names = {name: name for name in self._inputs}
        self._result = encoded(
            {x: Output(at) for at, x in enumerate(outputs)} if outputs[1:] else Output(0)
        )
        if function.note.startswith('{"parameters"'):
            try:
                note = json.loads(function.note)
                self._parameters, self._result = list(map(str, note["parameters"])), note["result"]
                self._names = dict(zip(map(str, note["inputs"]), self._inputs, strict=True))
                if len(self._names) < len(self._inputs):
                    raise ValueError("it names an input twice")
                decoded(self._result, outputs)
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                raise Error(f"cannot read {self._path}: its note is damaged: {error}") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if tracing.current is not None:
            raise Error(f"{self!r} is already a whole program, so a traced function cannot call it")
        paths = leaf_paths(self._parameters, args, kwargs)
        leaves, _, statics = flatten_arguments((args, kwargs))
        if sorted(paths) != sorted(self._names) or len(args) > len(self._parameters):
            raise Error(
                f"{self!r} takes the arrays {list(self._names)}, but got {paths + statics}. Its "
                "static arguments were fixed when it was saved, and are left out of a call"
            )
        names = [self._names[path] for path in paths]
        given = {
            name: float(x) if type(x) is int and self._inputs[name] is DType.f64 else x
            for name, x in zip(names, leaves, strict=True)
        }
        inputs = Inputs([given[name] for name in self._inputs])
        key = inputs.cuda_index, inputs.library
        compiled, constants = self._bound.get(key) or self._bound.make(
            key, lambda: self._bind(inputs)
        )
        leaves = [given.get(name, x) for name, x in zip(compiled.names, constants, strict=True)]
        return decoded(self._result, compiled.run(leaves, Inputs(leaves)))

    def _bind(self, inputs: Inputs) -> Bound:
        ports = self._function.inputs(inputs.cuda_index)
        dtypes = [dtype for _, dtype in self._function.outputs()]
        compiled = Compiled(self._function.graph, [x[0] for x in ports], dtypes, True, inputs, ())
        return Bound(compiled, [x[2] for x in ports])

    def __repr__(self) -> str:
        return f"frit.load({self._path!r})"


def load(path: str | os.PathLike[str]) -> Loaded:
    """Reads the folder that a jitted function's `save` wrote, or a .frit file. It runs no code."""
    return Loaded(path)
