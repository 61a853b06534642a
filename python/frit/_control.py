"""`cond`, `while_loop`, `scan` and `checkpoint`, with JAX's signatures, and `TensorArray`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from frit import _core
from frit import _ops as ops
from frit._core import DType, Error, flatten, unflatten
from frit._jit import Jitted, derived, traces_if_needed
from frit._support.trees import arranged, items_of, with_items
from frit._traced.parameters import chosen_parameters
from frit._values import Size, Value, apply, as_value, strong, unwrap
from frit._values.trace import Traced, active, caller


class TensorArray(Traced):
    """A list of tensors whose length each call decides. A loop can carry one in its state.

    An index is a size, a number, or a value that holds one integer.
    """

    __slots__ = ("_handle",)

    def __init__(self, dtype: Any, element_shape: Sequence[Size]) -> None:
        """An empty array. A size of -1 may differ from element to element."""
        self._handle: _core.Value = apply("tensor_array", dtype, element_shape)._handle

    @classmethod
    def _holding(cls, handle: _core.Value) -> TensorArray:
        array = cls.__new__(cls)
        array._handle = handle
        return array

    @classmethod
    def of(cls, elements: Sequence[Value]) -> TensorArray:
        """An array of these, in which the sizes that they do not share may differ."""
        return cls._holding(apply("array_of", elements)._handle)

    @classmethod
    def unstack(cls, x: Value, axis: int = 0) -> TensorArray:
        """The inverse of `stack`."""
        return cls._holding(apply("array_unstack", x, axis)._handle)

    @classmethod
    def split(cls, x: Value, sizes: Value, axis: int = 0) -> TensorArray:
        """The inverse of `concat`, given `sizes`."""
        return cls._holding(apply("array_split", x, sizes, axis)._handle)

    def _apply(self, op: str, *arguments: Any) -> Any:
        active(f"frit.{op}").stacks = True
        return apply(op, self._handle, *(strong(argument) for argument in arguments))

    def _element(self, element: Any) -> Value:
        value = as_value(element)
        return ops.cast(value, self._handle.dtype) if value._weak else value

    def write(self, index: Any, element: Any) -> None:
        """Sets an element, which may be beyond the end."""
        self._handle = self._apply("array_write", index, self._element(element))._handle

    def append(self, element: Any) -> None:
        """Adds an element at the end."""
        self._handle = self._apply("array_append", self._element(element))._handle

    def read(self, index: Any) -> Value:
        """An element that has been written."""
        result: Value = self._apply("array_read", index)
        return result

    def length(self) -> Size:
        """One more than the highest index written."""
        result: Size = self._apply("array_length")
        return result

    def sizes(self, axis: int = 0) -> Value:
        """The size of each element along an axis, as a vector of i64."""
        result: Value = self._apply("array_sizes", axis)
        return result

    def stack(self, axis: int = 0) -> Value:
        """The elements, joined along a new axis."""
        result: Value = self._apply("array_stack", axis)
        return result

    def concat(self, axis: int = 0) -> Value:
        """The elements, joined along an axis in which they may differ."""
        result: Value = self._apply("array_concat", axis)
        return result

    def __repr__(self) -> str:
        return str(self._handle)


class Retrace(Exception):
    """A Python number has turned out to stand for another dtype, or a bool to vary."""


class Ports:
    """The values that cross into or out of a construct, which must keep one structure.

    A Python number takes the dtype of any tensor that appears in its place. A Python bool is static
    until something else appears in its place. In a loop's state only a dataclass's field is, since
    the body must be able to write `~done`.
    """

    def __init__(self, mismatch: str, *, is_state: bool = False) -> None:
        self.mismatch, self.is_state = mismatch, is_state
        self.flags: set[tuple[Any, ...]] = set()
        """The paths of the bools that are traced."""
        self.first: Any = None
        self.structure: tuple[Any, ...] | None = None
        self.settled: dict[int, DType] = {}
        self.numbers: dict[int, DType] = {}

    def handles(self, tree: Any) -> list[_core.Value]:
        tree = self.with_flags(tree, self.first, (), self.is_state)
        leaves, structure = flatten(arranged(tree, self.first), settings_from=1)
        if self.structure is None:
            self.first, self.structure = tree, structure
        elif structure != self.structure:
            raise Error(self.mismatch.format(self.first, tree))
        handles = []
        for at, leaf in enumerate(leaves):
            if not isinstance(leaf, TensorArray):
                leaf = self.typed(at, as_value(leaf))
            handles.append(leaf._handle)
        return handles

    def with_flags(self, tree: Any, first: Any, path: tuple[Any, ...], at_once: bool) -> Any:
        if (items := items_of(tree)) is not None:
            at_once &= not dataclasses.is_dataclass(tree)
            firsts = items_of(first) or {}
            found = {
                key: self.with_flags(x, firsts.get(key), (*path, key), at_once)
                for key, x in items.items()
            }
            is_same = all(found[key] is x for key, x in items.items())
            return tree if is_same else with_items(tree, found)
        if path not in self.flags and (type(tree) is bool or type(first) is bool):
            if self.structure is not None and tree is not first:
                self.flags.add(path)
                self.first, self.structure, self.settled, self.numbers = None, None, {}, {}
                raise Retrace
            if at_once:
                self.flags.add(path)
        return as_value(tree) if type(tree) is bool and path in self.flags else tree

    def typed(self, at: int, value: Value) -> Value:
        if at in self.settled:
            return ops.cast(value, self.settled[at]) if value._weak else value
        if value._weak and self.numbers.setdefault(at, value.dtype) == value.dtype:
            return value
        # Of two kinds of number, the floating one wins.
        dtype = DType.f64 if value._weak else value.dtype
        self.settled[at] = dtype
        if self.numbers.pop(at, dtype) != dtype:
            raise Retrace
        return ops.cast(value, dtype) if value._weak else value

    def tree(self, handles: list[_core.Value]) -> Any:
        assert self.structure is not None
        leaves = [
            TensorArray._holding(x) if x.is_array else Value(x, weak=at in self.numbers)
            for at, x in enumerate(handles)
        ]
        return unflatten(self.structure, leaves)

    def build(self, name: str, construct: Callable[[], list[_core.Value]]) -> Any:
        while True:
            if (trace := active(name)).locate:
                trace.graph.locate(caller())
            try:
                return self.tree(construct())
            except Retrace:
                continue


@traces_if_needed
def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """Runs `true_fun(*operands)` or `false_fun(*operands)`, as the one bool in `pred` says.

    Their results must agree in structure, dtypes and ranks, but may differ in sizes.
    """
    active("frit.cond").stacks = True
    results = Ports("cond: the first branch gives {!r}, but the second gives {!r}")
    leaves, structure = flatten(operands)

    def branch(function: Callable[..., Any]) -> Callable[[object], list[_core.Value]]:
        def trace(_: object) -> list[_core.Value]:
            own = [TensorArray._holding(x._handle) if type(x) is TensorArray else x for x in leaves]
            return results.handles(function(*unflatten(structure, own)))

        return trace

    flag = as_value(pred)._handle
    return results.build("frit.cond", lambda: _core.cond(flag, branch(true_fun), branch(false_fun)))


@traces_if_needed
def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Replaces the state by `body_fun(state)` for as long as `cond_fun(state)` holds.

    The body keeps the state's structure, dtypes and ranks. It may change sizes. Both functions may
    be traced more than once.
    """
    trace = active("frit.while_loop")
    trace.stacks = True
    state = Ports("while_loop: the loop starts with {!r}, but its body gives {!r}", is_state=True)
    return state.build(
        "frit.while_loop",
        lambda: _core.while_loop(
            lambda handles: as_value(cond_fun(state.tree(handles)))._handle,
            lambda handles: state.handles(body_fun(state.tree(handles))),
            state.handles(init_val),
            trace.max_iterations,
        ),
    )


def as_length(length: Any) -> Any:
    """A size, for a length that may also be one traced integer, or None."""
    return unwrap(ops.to_size(length) if isinstance(length, Value) else length)


@traces_if_needed
def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`, from `init`.

    Gives the last carry, and the `y`s stacked along a new first axis. With no `xs`, it takes
    `length` steps. The length may differ from call to call.
    """
    trace = active("frit.scan")
    trace.stacks = True
    state = Ports("scan: the carry starts as {!r}, but the step gives {!r}", is_state=True)
    leaves, of_xs = flatten(xs)
    of_ys: tuple[Any, ...] = ()
    ys: list[_core.Value] = []

    def step(carry: list[_core.Value], slices: list[_core.Value]) -> list[_core.Value]:
        nonlocal of_ys
        result = f(state.tree(carry), unflatten(of_xs, list(map(Value, slices))))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Error(f"scan: the step must give a pair (carry, y), but gave {result!r}")
        each, of_ys = flatten(result[1], settings_from=0)
        return state.handles(result[0]) + [as_value(y)._handle for y in each]

    def build() -> list[_core.Value]:
        carry, along = state.handles(init), [as_value(x)._handle for x in leaves]
        results = _core.scan(trace.graph, step, carry, along, as_length(length), reverse)
        ys[:] = results[len(carry) :]
        return results[: len(carry)]

    last = state.build("frit.scan", build)
    return last, unflatten(of_ys, list(map(Value, ys)))


def traced_checkpoint(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    trace = active("frit.checkpoint")
    trace.stacks = True
    results = Ports("checkpoint: the function gave {!r}, and then {!r}")
    return results.build(
        "frit.checkpoint",
        lambda: _core.checkpoint(trace.graph, lambda _: results.handles(fun(*args, **kwargs))),
    )


def checkpoint(fun: Callable[..., Any], *, static_argnums: int | Sequence[int] = ()) -> Jitted:
    """`fun`, of which a gradient keeps only what it reads, and computes the rest again."""
    jitted = derived(traced_checkpoint, fun)
    static = jitted._options.static | chosen_parameters(fun, "static", static_argnums, ())
    jitted._options = dataclasses.replace(jitted._options, static=static)
    return jitted
