"""`jit`: traces a function once for each structure of its arguments, and runs what it compiled."""

from __future__ import annotations

import functools
import os
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np

from frit import _core
from frit._core import DType, Error, Inputs, flatten, unflatten
from frit._devices import compile_graph, from_dlpack_of
from frit._dtypes import FLOATING
from frit._once import Once
from frit._parameters import describe_leaves, input_shape, parameter_names, static_parameters
from frit._trace import Trace, tracing
from frit._values import as_value, new_input


@dataclass(frozen=True)
class Stats:
    """What a jitted function has cost so far, over all of its traces."""

    graph_compiles: int = 0
    specializations: int = 0
    """Further compiles, for calls in which a size of 1 broadcasts against another unknown size."""
    kernel_compiles: int = 0
    """Kernel variants turned into machine code."""
    kernels: int = 0
    peak_bytes: int = 0
    """The most memory that one call's tensors have held at once: outputs, but no step's scratch."""


def trace_key(value: Any) -> Any:
    """Tells apart what is equal but traces differently: 2 and 2.0, or 0.0 and -0.0."""
    if isinstance(value, float | np.floating):
        return type(value), float(value).hex()
    if isinstance(value, tuple):
        return type(value), tuple(map(trace_key, value))
    if isinstance(value, frozenset):
        return type(value), frozenset(map(trace_key, value))
    return type(value), value


@dataclass(frozen=True)
class Static:
    """An argument that `flatten` leaves whole."""

    value: Any = field(compare=False)
    key: Any

    @staticmethod
    def of(value: Any) -> Static:
        return Static(value, trace_key(value))


@dataclass(frozen=True)
class Options:
    shapes: Sequence[Any] = ()
    static: frozenset[int | str] = frozenset()
    """The places and the names of the static arguments."""
    max_iterations: int | None = None


class Compiled:
    """One trace of a function, and the programs made of it."""

    def __init__(self, jitted: Jitted, args: Any, kwargs: dict[str, Any], inputs: Inputs) -> None:
        leaves, structure = flatten((args, kwargs))
        options = jitted._options
        described = describe_leaves(parameter_names(jitted._function), options.shapes, args, kwargs)
        with Trace() as trace:
            values = [
                new_input(
                    name, dtype, input_shape(name, declared, shape), weak=type(leaf) in (int, float)
                )
                for leaf, (name, declared), (dtype, shape) in zip(
                    leaves, described, inputs.types(), strict=True
                )
            ]
            args, kwargs = unflatten(structure, values)
            result = jitted._function(
                *(x.value if isinstance(x, Static) else x for x in args),
                **{key: x.value if isinstance(x, Static) else x for key, x in kwargs.items()},
            )
            results, self.structure = flatten(result)
            if not results:
                raise Error(f"a jitted function must return an array, but gave {result!r}")
            outputs = [as_value(item) for item in results]
            for at, output in enumerate(outputs):
                trace.graph.output(f"out{at}", output._handle)

        self.graph = trace.graph
        self.max_iterations = options.max_iterations
        self.captured = [array for array, _ in trace.captured.values()]
        self.names = [name for name, _ in described]
        self.names += [f"_captured{at}" for at in range(len(self.captured))]
        self.floating = [output.dtype in FLOATING for output in outputs]
        whole = Inputs(leaves + self.captured)
        self.cuda_index = whole.cuda_index
        self.from_dlpack = from_dlpack_of(whole.first)
        if self.from_dlpack is np.from_dlpack and any(y.dtype == DType.bf16 for y in outputs):
            raise Error("a result is bf16, which NumPy lacks: cast it to f32")
        self.torch = sys.modules.get("torch")
        if self.torch is not None and not isinstance(whole.first, self.torch.Tensor):
            self.torch = None
        if self.torch is not None:
            from frit._torch.autograd import JittedFunction

            self.autograd: Any = JittedFunction
        self.programs: Once[tuple[int, ...] | None, _core.Program] = Once()

    def program(self, sources: tuple[int, ...] | None) -> _core.Program:
        """The plain program, or the pair that differentiates by the inputs at `sources`."""

        def build() -> _core.Program:
            names = None if sources is None else [self.names[at] for at in sources]
            return compile_graph(
                self.graph, names, self.cuda_index, max_iterations=self.max_iterations
            )

        return self.programs.get(sources) or self.programs.make(sources, build)

    def forward(self, sources: tuple[int, ...], inputs: Inputs) -> tuple[list[Any], list[Any], Any]:
        """The outputs, the saved arrays, and what else `backward` needs of this call."""
        program = self.program(sources)
        outputs, saved, call = program.forward(inputs, self.from_dlpack)
        return outputs, saved, (program, call)

    def backward(self, kept: Any, saved: list[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Takes a cotangent for each output, and ignores those of integers."""
        program, call = kept
        given = [dy for dy, floating in zip(cotangents, self.floating, strict=True) if floating]
        found: list[Any] = program.backward(
            call, Inputs(saved + given), len(given), self.from_dlpack
        )
        return found

    def refuse_tangents(self, leaves: list[Any]) -> None:
        assert self.torch is not None
        unpack = self.torch.autograd.forward_ad.unpack_dual
        if any(isinstance(x, self.torch.Tensor) and unpack(x).tangent is not None for x in leaves):
            raise Error("a jitted function has no forward-mode derivative, but got a dual tensor")

    def __call__(self, leaves: list[Any], inputs: Inputs) -> Any:
        if self.captured:
            leaves = leaves + self.captured
            inputs = Inputs(leaves)
        if self.torch is not None and self.torch.autograd.forward_ad._current_level >= 0:
            self.refuse_tangents(leaves)
        if self.torch is not None and self.torch.is_grad_enabled():
            sources = [at for at, x in enumerate(leaves) if getattr(x, "requires_grad", False)]
            if sources and any(self.floating):
                outputs = self.autograd.apply(self, tuple(sources), inputs, *leaves)
                return unflatten(self.structure, list(outputs))
        # This path is timed in microseconds, so it spares the calls that it can.
        program = self.programs.get(None) or self.program(None)
        outputs = program.run(inputs, self.from_dlpack)
        return unflatten(self.structure, outputs)


class Jitted:
    """A function that `jit` compiles."""

    def __init__(self, function: Callable[..., Any], options: Options | None = None) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, got {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = options or Options()
        self._compiled: Once[Any, Compiled] = Once()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Dynamo, which cannot follow a call into the extension, answers True while it traces.
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return sys.modules["torch"].compiler.disable(self.__call__)(*args, **kwargs)
        if tracing.current is not None:
            return self._function(*args, **kwargs)
        compiled, leaves, inputs = self._prepare(args, kwargs)
        return compiled(leaves, inputs)

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, list[Any], Inputs]:
        if static := self._options.static:
            args = tuple(Static.of(x) if at in static else x for at, x in enumerate(args))
            kwargs = {key: Static.of(x) if key in static else x for key, x in kwargs.items()}
        leaves, structure = flatten((args, kwargs))
        inputs = Inputs(leaves)
        key = structure, inputs.signature, inputs.library
        try:
            compiled = self._compiled.get(key)
        except TypeError as error:
            raise TypeError(
                f"an argument that is no array, number, tuple, list or dict is static, and must be "
                f"hashable: {error}"
            ) from None
        if compiled is None:
            trace = functools.partial(Compiled, self, args, kwargs, inputs)
            compiled = self._compiled.make(key, trace)
        return compiled, leaves, inputs

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"frit.jit({self._function!r})"

    def __deepcopy__(self, memo: object) -> Jitted:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function pickles by its name, and any other as the function that it wraps."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Jitted, (self._function, self._options)

    def _programs(self) -> list[_core.Program]:
        # Copied, since another thread may be adding to them.
        return [p for each in list(self._compiled.values()) for p in list(each.programs.values())]

    @property
    def stats(self) -> Stats:
        """The counts of compiles and kernels, and the peak of memory."""
        each = [program.stats() for program in self._programs()]
        if not each:
            return Stats()
        *counts, peaks = zip(*each, strict=True)
        return Stats(*map(sum, counts), peak_bytes=max(peaks))  # type: ignore[misc]

    @property
    def report(self) -> str:
        """What compiling found that may not be meant, such as a gradient that is always zero."""
        return "".join(program.report() for program in self._programs())

    def dump(self, folder: str | os.PathLike[str]) -> None:
        """Writes every stage, group and kernel. Several programs get numbered subfolders."""
        programs = self._programs()
        if not programs:
            raise Error("there is nothing to dump: call the function first")
        numbered = {f"{at}/": program for at, program in enumerate(programs)}
        _core.dump(os.fspath(folder) or ".", numbered if programs[1:] else {"": programs[0]}, False)


@overload
def jit(
    function: Callable[..., Any],
    *,
    shapes: Sequence[Any] = (),
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    max_iterations: int | None = None,
) -> Jitted: ...


@overload
def jit(
    *,
    shapes: Sequence[Any] = (),
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    max_iterations: int | None = None,
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    function: Callable[..., Any] | None = None,
    *,
    shapes: Sequence[Any] = (),
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    max_iterations: int | None = None,
) -> Any:
    """Compiles `function` for every size of its arrays. Also a decorator.

    Arguments and results may be nested tuples, lists and dicts. A new structure, rank, dtype or
    device traces again; a new size never does. The result has `stats`, `report` and `dump`.

    Args:
        shapes: An entry for each argument, such as "b s 8", or None. Equal names are equal sizes,
            a number is fixed while compiling, and `_` is any size.
        static_argnums, static_argnames: Arguments that the function sees as they are. Each new
            value traces again. Anything but an array, an int or a float is always static.
        max_iterations: The most that one run of a `while_loop` may make; one more is an error.
    """
    if isinstance(shapes, str):
        raise TypeError(f"shapes has an entry for each argument: write [{shapes!r}]")
    places = (static_argnums,) if isinstance(static_argnums, int) else static_argnums
    names = (static_argnames,) if isinstance(static_argnames, str) else static_argnames

    def decorate(function: Callable[..., Any]) -> Jitted:
        static = static_parameters(function, places, names)
        return Jitted(function, Options(shapes, static, max_iterations))

    return decorate if function is None else decorate(function)
