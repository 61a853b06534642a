"""While a function is traced, makes Paddle's placeholders behave more like its tensors.

Static mode drops in-place methods, rounds the numbers in `x * 0.1` to f32, shows -1 for a size, and
keeps only a final flag for `no_grad` and `stop_gradient`. The shims mend these, and note what the
program cannot hold. A note's place in the program is marked by an op that nothing reads.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import paddle
from paddle.tensor import creation
from paddle.utils import inplace_utils

from frit._outside.kinds import library_of
from frit.paddle.program import Untraceable
from frit.paddle.signatures import parameters_of
from frit.paddle.tracing.numbers import is_size, power, shape_of, stored_shape
from frit.paddle.tracing.trees import Value, filled, is_value, leaves_of, with_holes
from frit.paddle.tracing.unknown import Unknown, with_real_sizes

# They take numbers that the program would round.
ROUNDING_OPS = ("scale", "full", "full_like", "clip", "pow")
SIGNS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
EAGER_METHODS = [
    *(
        f"__{side}{name}__"
        for name in SIGNS
        for side in ("", "r")
        if hasattr(paddle.Tensor, f"__{side}{name}__")
    ),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "getitem", "setitem")),
    *("clone", "detach", "contiguous", "copy_", "item", "numpy"),
]
UNSEEN = "it uses a tensor that frit cannot find from its code or arguments"
RESHAPING_OPS = ("reshape", "squeeze", "unsqueeze", "flatten", "transpose", "t", "cast")

stored_flag = paddle.pir.Value.stop_gradient


class GradientMode(NamedTuple):
    enabled: bool


class Flagged(NamedTuple):
    """Its `stop_gradient` is set."""

    value: Value
    stops: bool


class CallBegins(NamedTuple):
    """The ops up to `CallEnds` only served to find the types of its results."""


class CallEnds(NamedTuple):
    function: Callable[[list[Any]], list[Any]]
    arguments: list[Value]
    results: list[Value]


class Notes:
    def __init__(self, place: Any) -> None:
        self.place = place
        self.events: dict[int, GradientMode | Flagged | CallBegins | CallEnds] = {}
        """By the id of the op that marks each."""
        self.numbers: dict[int, dict[str, int | float]] = {}
        """By the id of an op, the Python numbers that it was given."""
        self.refusal: TypeError | None = None
        """Set if Python has asked a placeholder for its value. The function may catch the error."""

    def mark(self, event: GradientMode | Flagged | CallBegins | CallEnds) -> None:
        self.events[paddle.full([], 0).get_defining_op().id()] = event


def is_asked_by_paddle() -> bool:
    """Of the shim that calls this. Paddle's own code is written for static mode."""
    return library_of(sys._getframe(2).f_globals.get("__name__")) == "paddle"


def view(x: Value, *shape: Any) -> Value:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], list | tuple) else shape
    if not all(isinstance(size, int) or is_value(size) for size in sizes):
        raise Untraceable("it views a tensor as another dtype")
    return paddle.reshape(x, list(sizes))


def rows_of(x: Value) -> Iterator[Value]:
    """Python would otherwise index an axis of unknown size for ever."""
    count = stored_shape.__get__(x)[0] if x.is_dense_tensor_type() else -1
    if count < 0:
        raise TypeError("cannot iterate over an axis whose size may change")
    return (x[at] for at in range(count))


def in_place(name: str) -> Callable[..., Value]:
    """Stands for `eval`, by which Paddle finds the plain function for one that works in place."""
    plain = eval(name, {"paddle": paddle})

    def function(x: Value, *args: Any, **kwargs: Any) -> Value:
        result = plain(x, *args, **kwargs)
        if plain.__name__ in RESHAPING_OPS or result.dtype != x.dtype:
            raise Untraceable(f"{plain.__name__}_ changes a tensor's shape or dtype in place")
        paddle.assign(result, x)
        return x

    return function


def overwrite(x: Value, value: Any, *blocking: bool) -> Value:
    with paddle.no_grad():
        paddle.assign(value if is_value(value) else paddle.to_tensor(value), x)
    return x


def fill(x: Value, value: Any = 0) -> Value:
    paddle.assign(paddle.full_like(x, value), x)
    return x


def noting_numbers(op: str, notes: Notes) -> Callable[..., Value]:
    function, names = getattr(paddle._C_ops, op), [x.name for x in parameters_of(op) or ()]

    def call(*args: Any, **kwargs: Any) -> Value:
        result = function(*args, **kwargs)
        if is_value(result):
            given = zip(names, args, strict=False)
            numbers = {name: x for name, x in given if type(x) in (int, float)}
            notes.numbers[result.get_defining_op().id()] = numbers
        return result

    return call


def unbind(plain: Callable[..., Any], x: Any, axis: int = 0, *rest: Any) -> Any:
    """Paddle would end the process, on making -1 results."""
    if is_value(x) and stored_shape.__get__(x)[axis] < 0:
        raise ValueError("it takes apart an axis whose size may change")
    return plain(x, axis, *rest)


def to_tensor(plain: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    """In dynamic mode it gives a copy, with no gradient."""
    return plain(paddle.assign(x.detach()) if is_value(x) else x, *args, **kwargs)


def join_array(notes: Notes, plain: Any, array: Any, axis: int, stacks: bool) -> Any:
    """Paddle's own type rule corrupts memory for a negative axis, and refuses a new last one."""
    joined, sizes = plain(array, 0, stacks)
    array = joined.get_defining_op().operand_source(0)
    shape, element = stored_shape.__get__(joined), stored_shape.__get__(array)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"there is no axis {axis} to join an array's elements along")
    shape = list(shape[1:]) if stacks else list(element)
    at = axis % (len(shape) + stacks)
    shape[at : at + (not stacks)] = [-1]
    joined.set_shape(shape)
    notes.numbers[joined.get_defining_op().id()] = {"axis": axis}
    return joined, sizes


def unseen(*args: Any, **kwargs: Any) -> Any:
    """A real tensor's own methods would end the process in static mode."""
    raise Untraceable(UNSEEN)


def method_of(function: Callable[..., Any], *first: Any) -> Callable[..., Any]:
    return lambda *rest: function(*first, *rest)


def wrapping(owner: Any, name: str, shim: Callable[..., Any]) -> tuple[Any, str, Any]:
    """The shim is given the function that it replaces."""
    return owner, name, functools.partial(shim, getattr(owner, name))


class Context(types.SimpleNamespace):
    """What a `PyLayer` is given while it is traced."""

    def ignore(self, *args: Any) -> None:
        return None

    save_for_backward = mark_not_inplace = mark_non_differentiable = set_materialize_grads = ignore


def apply_layer(notes: Notes, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A `PyLayer` has a gradient of its own, so each call will apply it in dynamic mode."""
    leaves, structure = leaves_of((args, kwargs))
    arguments, holes = with_holes(leaves)

    def function(tensors: list[Any]) -> list[Any]:
        args, kwargs = filled(holes, structure, tensors)
        return [x for x in leaves_of(cls.apply(*args, **kwargs))[0] if paddle.is_tensor(x)]

    notes.mark(CallBegins())
    found, shape = leaves_of(cls.forward(Context(), *args, **kwargs))
    found = [paddle.assign(x) if is_value(x) else x for x in found]
    notes.mark(CallEnds(function, arguments, [x for x in found if is_value(x)]))
    return filled(found, shape, [])


def while_tracing(shim: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """Other threads go on in dynamic mode."""
    return lambda *args, **kwargs: (plain if paddle.in_dynamic_mode() else shim)(*args, **kwargs)


@contextlib.contextmanager
def shimmed(notes: Notes) -> Iterator[None]:
    set_attribute, set_mode = paddle.nn.Layer.__setattr__, paddle.base.core._set_has_grad

    def get_shape(x: Value) -> Any:
        if not is_asked_by_paddle():
            return shape_of(x)
        sizes = stored_shape.__get__(x)
        for axis in range(len(sizes)) if x.is_dense_tensor_type() else ():
            if sizes[axis] < 0:
                sizes[axis] = Unknown(x, axis)
        return sizes

    def is_instance(x: Any, cls: Any, plain: Any = isinstance) -> Any:
        if plain(x, cls):
            return True
        if not is_value(x) or is_asked_by_paddle() or not x.is_dense_tensor_type():
            return False
        return issubclass(int if is_size(x) else paddle.Tensor, cls)

    def refusing(name: str) -> Callable[[Value], Any]:
        plain = getattr(paddle.pir.Value, name)

        def method(x: Value) -> Any:
            if is_asked_by_paddle() or (name == "__hash__" and not is_size(x)):
                return plain(x)
            notes.refusal = TypeError(f"{name.strip('_')}() needs a tensor's value or its size")
            raise notes.refusal

        return method

    def set_flag(x: Value, stops: bool) -> None:
        stored_flag.__set__(x, stops)
        # Paddle's own code also flags its operands, but only in static mode.
        if not is_asked_by_paddle():
            notes.mark(Flagged(x, bool(stops)))

    def note_mode(enabled: bool) -> None:
        set_mode(enabled)
        notes.mark(GradientMode(enabled))

    def store(layer: Any, name: str, value: Any) -> None:
        if not is_value(value) or name in layer._parameters:
            set_attribute(layer, name, value)
        else:
            (layer._buffers if name in layer._buffers else vars(layer))[name] = value

    def view_as(x: Value, other: Value) -> Value:
        return view(x, shape_of(other))

    apply = while_tracing(
        functools.partial(apply_layer, notes),
        lambda cls, /, *args, **kwargs: super(paddle.autograd.PyLayer, cls).apply(*args, **kwargs),
    )
    methods = {
        "shape": property(get_shape, stored_shape.__set__),
        "stop_gradient": property(stored_flag.__get__, set_flag),
        "place": property(lambda x: notes.place),
        "data": property(lambda x: x.detach()),
        "__iter__": rows_of,
        # By this, `flatten` knows a leaf.
        "__dlpack__": None,
        **{name: refusing(name) for name in ("__bool__", "__int__", "__float__", "__hash__")},
        "__pow__": method_of(power, paddle.pir.Value.__pow__, False),
        "__rpow__": method_of(power, paddle.pir.Value.__rpow__, True),
        "view": view,
        "view_as": view_as,
        "set_value": overwrite,
        "copy_": overwrite,
        "fill_": fill,
        "zero_": fill,
    }
    shims: list[tuple[Any, str, Any]] = [
        *((paddle.pir.Value, name, method) for name, method in methods.items()),
        *((paddle._C_ops, op, noting_numbers(op, notes)) for op in ROUNDING_OPS),
        *(wrapping(paddle._C_ops, op, unbind) for op in ("unbind", "unstack")),
        *(wrapping(paddle._C_ops, op, with_real_sizes) for op in ("reshape", "expand")),
        *(
            (paddle.Tensor, name, while_tracing(unseen, getattr(paddle.Tensor, name)))
            for name in EAGER_METHODS
        ),
        *(
            wrapping(owner, "array_to_tensor", functools.partial(join_array, notes))
            for owner in (paddle._C_ops, paddle._pir_ops)
        ),
        wrapping(creation, "_to_tensor_static", to_tensor),
        (builtins, "isinstance", is_instance),
        (paddle, "view", while_tracing(view, paddle.view)),
        (paddle, "view_as", while_tracing(view_as, paddle.view_as)),
        (paddle.base.core, "_set_has_grad", while_tracing(note_mode, set_mode)),
        (paddle.nn.Layer, "__setattr__", store),
        (paddle.autograd.PyLayer, "apply", classmethod(apply)),
        (inplace_utils, "eval", in_place),
        (inplace_utils, "check_view_value", lambda value: False),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, shim in shims:
            stack.enter_context(mock.patch.object(owner, name, shim, create=True))
        yield
    if notes.refusal is not None:
        raise notes.refusal
