"""`jit`: traces a function once for each structure of its arguments, and runs what it compiled."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

from frit import _core
from frit._core import Error, Inputs, flatten_arguments, unflatten
from frit._support.stats import Stats
from frit._support.trees import Static
from frit._traced import Options, TracedCall, saved, trace_call
from frit._traced.cache import Traces
from frit._traced.eager import run_op
from frit._traced.parameters import chosen_parameters, parameter_names
from frit._values.spelling import Outside
from frit._values.trace import Trace, tracing

Function = TypeVar("Function", bound=Callable[..., Any])

Outside.run = run_op


def dynamo_is_tracing() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


class Jitted:
    """A function that `jit` compiles."""

    _instance: weakref.ref[Any] | None = None
    """Set in the copy that is one object's method."""

    def __init__(self, function: Callable[..., Any], options: Options | None = None) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, got {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = options or Options()
        self._traces = Traces()
        self._is_method = parameter_names(function)[:1] == ["self"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Dynamo cannot follow a call into the extension.
        if dynamo_is_tracing():
            return sys.modules["torch"].compiler.disable(self.__call__)(*args, **kwargs)
        if tracing.current is not None:
            return self._inline(tracing.current, args, kwargs)
        traced, leaves, inputs = self._prepare(args, kwargs)
        return unflatten(traced.structure, traced.compiled.run(leaves, inputs))

    def _inline(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer = trace.max_iterations
        limits = [x for x in (outer, self._options.max_iterations) if x is not None]
        trace.max_iterations = min(limits, default=None)
        try:
            return self._function(*args, **kwargs)
        finally:
            trace.max_iterations = outer

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[TracedCall, list[Any], Inputs]:
        """The trace for a call, and its inputs: the arguments, and then what it captures."""
        if static := self._options.static:
            args = tuple(Static(x) if at in static else x for at, x in enumerate(args))
            kwargs = {key: Static(x) if key in static else x for key, x in kwargs.items()}
        if self._is_method and args and dataclasses.is_dataclass(type(args[0])):
            args = Static(args[0]), *args[1:]
        leaves, structure, statics = flatten_arguments((args, kwargs))
        inputs = Inputs(leaves)
        key = structure, inputs.signature, inputs.library
        found = self._traces.find(key, statics)
        if found is None:
            trace = functools.partial(
                trace_call, self._function, self._options, args, kwargs, inputs
            )
            found = self._traces.make(key, statics, trace)
        traced, captured = found
        if captured:
            leaves += captured
            inputs = Inputs(leaves)
        return traced, leaves, inputs

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if dynamo_is_tracing() or tracing.current or not type(instance).__weakrefoffset__:
            return types.MethodType(self, instance)
        # A method's attributes are its function's, so only that can tell `save` the instance.
        methods = self._traces.methods
        if (own := methods.get(id(instance))) is None:
            own = methods[id(instance)] = object.__new__(type(self))
            forget = functools.partial(methods.pop, id(instance))
            vars(own).update(vars(self), _instance=weakref.ref(instance, forget))
        return types.MethodType(own, instance)

    def __repr__(self) -> str:
        return f"frit.jit({self._function!r})"

    def __deepcopy__(self, memo: object) -> Jitted:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function pickles by its name, and any other as the function that it wraps."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return type(self), (self._function, self._options)

    @property
    def stats(self) -> Stats:
        """The counts of compiles and kernels, and the peak of memory."""
        return self._traces.stats()

    @property
    def report(self) -> str:
        """What compiling found that may not be meant, such as a gradient that is always zero."""
        return self._traces.report()

    def save(self, folder: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Writes the function, for every size, with the present values of the arrays that it reads.

        It is traced for these arguments, or else as in its latest call. `frit.load`, `frit run` and
        C++ read it back. If this is interrupted, an earlier save to that folder stays whole.
        """
        own = () if self._instance is None else (self._instance(),)
        if args or kwargs or len(parameter_names(self._function)) == len(own) > 0:
            traced, leaves, _ = self._prepare((*own, *args), kwargs)
            return saved.save(traced, leaves[len(leaves) - len(traced.sources) :], folder)
        latest = self._traces.latest(*own)
        if latest is None and not parameter_names(self._function):
            latest = self._prepare((), {})[0]
        statics = None if latest is None else latest.statics()
        values = None if latest is None or statics is None else latest.guards.run(statics)
        if latest is None or not isinstance(values, list):
            raise Error(
                "save cannot tell how the function would be traced now: give it the arguments of a "
                "call, as in f.save(folder, x)"
            )
        return saved.save(latest, latest.captured(values), folder)

    def dump(self, folder: str | os.PathLike[str]) -> None:
        """Writes every stage, group and kernel. Several programs get numbered subfolders."""
        programs = self._traces.programs()
        if not programs:
            raise Error("there is nothing to dump: call the function first")
        numbered = {f"{at}/": program for at, program in enumerate(programs)}
        by_folder = numbered if programs[1:] else {"": programs[0]}
        _core.dump(os.fspath(folder) or ".", by_folder, False, [], self._traces.notes)


def derived(
    transform: Callable[..., Any],
    fun: Callable[..., Any],
    *settings: Any,
    kind: type[Jitted] = Jitted,
) -> Jitted:
    """A compiled function that calls `transform(fun, *settings, *args, **kwargs)`."""
    # Unlike a closure, a partial function can be pickled.
    bound = functools.update_wrapper(functools.partial(transform, fun, *settings), fun, updated=())
    jitted = kind(bound, fun._options if isinstance(fun, Jitted) else None)
    # As in `grad(Model.loss)`, where the gradient is by `self`.
    jitted._is_method = False
    return jitted


def traces_if_needed(function: Function) -> Function:
    """Lets a construct be tried outside a traced function, where each call of it is compiled."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (function if tracing.current else Jitted(function))(*args, **kwargs)

    return cast(Function, call)


@overload
def jit(
    function: Callable[..., Any],
    *,
    shapes: Sequence[Any] | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    donate_argnames: str | Sequence[str] = (),
    max_iterations: int | None = None,
) -> Jitted: ...


@overload
def jit(
    *,
    shapes: Sequence[Any] | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    donate_argnames: str | Sequence[str] = (),
    max_iterations: int | None = None,
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    function: Callable[..., Any] | None = None,
    *,
    shapes: Sequence[Any] | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    donate_argnums: int | Sequence[int] = (),
    donate_argnames: str | Sequence[str] = (),
    max_iterations: int | None = None,
) -> Any:
    """Compiles `function` for every size of its arrays. Also a decorator.

    Arguments and results may be nested tuples, lists, dicts and dataclasses. A new structure, rank,
    dtype or device traces again, as does a change to what `function` reads from outside; a new
    size never does. The result has `save`, `stats`, `report` and `dump`.

    Args:
        shapes: An entry for each argument, such as "b s 8", or None. Equal names are equal sizes,
            a number is fixed while compiling, and `_` is any size.
        static_argnums, static_argnames: Arguments that the function sees as they are. Each new
            value traces again. Anything but an array, an int or a float is always static.
        donate_argnums, donate_argnames: Arguments whose arrays the caller will not use again.
            A result may take the memory of one.
        max_iterations: The most that one run of a `while_loop` may make; one more is an error.
    """
    if isinstance(shapes, str):
        raise TypeError(f"shapes has an entry for each argument: write [{shapes!r}]")
    if max_iterations is not None and max_iterations < 0:
        raise Error(f"max_iterations cannot be negative, got {max_iterations}")

    def decorate(function: Callable[..., Any]) -> Jitted:
        static = chosen_parameters(function, "static", static_argnums, static_argnames)
        donated = chosen_parameters(function, "donate", donate_argnums, donate_argnames)
        return Jitted(function, Options(shapes or (), static, max_iterations, donated))

    return decorate if function is None else decorate(function)
