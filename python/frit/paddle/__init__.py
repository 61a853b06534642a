"""Compiles a Paddle layer or function: `layer = frit.paddle.to_static(layer)`.

`tracing` turns a call into a `program`, which `first_call` checks against dynamic mode. `schedule`
cuts it into regions, which `lowering` translates for frit, and ops that `eager` runs in Paddle.
`function` keeps the results for later calls.
"""

import types
from collections.abc import Iterable, Sequence
from typing import Any

import paddle
from paddle.jit.dy2static.utils import patch_method_guard

from frit._core import Error
from frit._support.report import Report
from frit.paddle import eager
from frit.paddle.function import Options, StaticFunction

__all__ = ["to_static"]


def denied_ops(deny: str | Iterable[str]) -> frozenset[str]:
    names = deny.replace(";", " ").replace(",", " ").split() if isinstance(deny, str) else deny
    found = frozenset(name.removeprefix("pd_op.").removesuffix("_") for name in names)
    ops = paddle.base.core.pir.ops
    for name in found - {"if", "while", *eager.OURS}:
        if not (hasattr(ops, name) or hasattr(ops, f"{name}_")):
            raise Error(f"deny has {name!r}, which is no op of Paddle's: frit.explain shows them")
    return found


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: Any = None,
    *,
    deny: str | Iterable[str] = (),
    full_graph: bool = False,
) -> Any:
    """Compiles a `Layer` or a function for every size of its tensors. Also a decorator.

    A layer is changed in place and returned: its `forward` is compiled. The compiled function has
    `report`, `stats` and `dump`.

    Args:
        input_spec: An `InputSpec` for each argument. A size other than None is fixed while
            compiling, and each call is checked against it.
        build_strategy, backend: Paddle's, which change nothing here.
        deny: The names of ops to leave to Paddle, such as ["softmax"].
        full_graph: Whether a function that cannot be traced is an error, instead of a warning.
    """
    if input_spec is not None and not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec has an entry for each argument: write [{input_spec!r}]")
    options = Options(tuple(input_spec or ()), denied_ops(deny), full_graph)

    def decorate(function: Any) -> Any:
        if isinstance(function, paddle.nn.Layer):
            vars(function)["forward"] = compiled(function.forward, options)
            return function
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"expected a Layer or a function, got {function!r}")
        return compiled(function, options)

    return decorate if function is None else decorate(function)


def compiled(function: Any, options: Options) -> Any:
    """A method stays one, so that `paddle.jit.save` and `deepcopy` can tell its layer."""
    if isinstance(function, types.MethodType):
        return types.MethodType(compiled(function.__func__, options.of_method()), function.__self__)
    return StaticFunction(getattr(function, "dygraph_function", function), options)


def explain(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    """For `frit.explain`. It leaves the function's own traces alone."""
    is_layer = isinstance(function, paddle.nn.Layer)
    forward = function.forward if is_layer else function
    static = compiled(forward, Options())
    own, theirs = (getattr(x, "__func__", x) for x in (static, forward))
    own.warns = False
    if isinstance(theirs, StaticFunction):
        own.options = theirs.options._replace(full_graph=False)
    if is_layer:
        with patch_method_guard(function, "forward", static):
            function(*args, **kwargs)
    else:
        static(*args, **kwargs)
    report: Report = own.report
    return report
