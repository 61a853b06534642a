"""`custom_vjp`."""

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from frit import _core
from frit._core import Error, flatten, unflatten
from frit._jit import Jitted
from frit._support.dtypes import FLOATING
from frit._support.trees import items_of
from frit._traced import Options
from frit._values import Value, apply, as_value
from frit._values.trace import active, caller, tracing

MOST_ORDERS = 3
"""A rule that calls its own function is traced this deep, which serves so many derivatives."""


def terms_for(tree: Any, gradient: Any) -> list[_core.Value | None]:
    """One for each leaf of `tree`. None stands for zeros, also in place of a whole part."""
    count = len(flatten(tree, settings_from=0)[0])
    if gradient is None or count == 0:
        return [None] * count
    items, given = items_of(tree), items_of(gradient)
    if items is None and given is None:
        return [as_value(gradient)._handle]
    if items is None or given is None or items.keys() != given.keys():
        raise Error(f"custom_vjp: the rule gives {gradient!r} as the gradient of {tree!r}")
    return [term for key, item in items.items() for term in terms_for(item, given[key])]


class custom_vjp:
    """A function with a gradient rule of its own, which `defvjp` gives it. Also a decorator.

    The arguments at `nondiff_argnums` get no gradient, and need not be arrays.
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun, self.nondiff_argnums = fun, sorted(nondiff_argnums)
        self._compiled: Jitted | None = None
        # Each rule has a list, which the next rule marks. A trace holds that, and not the rule.
        self._replaced: list[bool] = []

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives `(result, residuals)`, and `bwd(*nondiff, residuals, cotangent)` a
        tuple with the gradient of each other argument."""
        self._replaced.append(True)
        self._replaced = []
        bound = functools.partial(traced_custom, self.fun, fwd, bwd, self.nondiff_argnums)
        self._compiled = Jitted(bound, Options(static=frozenset(self.nondiff_argnums)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compiled is None:
            raise Error(f"custom_vjp: call defvjp before calling {self.fun!r}")
        bound = inspect.signature(self.fun).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise Error(f"custom_vjp: {list(bound.kwargs)} must be parameters that have a position")
        if tracing.current is not None:
            name = getattr(self, "__name__", "a custom_vjp")
            tracing.current.require_empty(self._replaced, f"the rule of {name}")
        return self._compiled(*bound.args)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def traced_custom(
    fun: Callable[..., Any],
    fwd: Callable[..., Any],
    bwd: Callable[..., Any],
    fixed: Sequence[int],
    /,
    *args: Any,
) -> Any:
    trace = active("frit.custom_vjp")
    places = [at for at in range(len(args)) if at not in fixed]
    varying = tuple(args[at] for at in places)
    leaves, structure = flatten(varying, settings_from=0)
    operands = [as_value(leaf) for leaf in leaves]
    if trace.open_rules.count(fun) == MOST_ORDERS:
        why = f"a custom_vjp whose rule calls itself has only {MOST_ORDERS} derivatives"
        found, of_found = flatten(fun(*args), settings_from=0)
        return unflatten(
            of_found, [apply("refuse_gradient", as_value(y), why, operands) for y in found]
        )
    ys: list[Value] = []
    of_ys: tuple[Any, ...] = ()

    def arguments(handles: list[_core.Value]) -> list[Any]:
        values = [Value(handle, x._weak) for handle, x in zip(handles, operands, strict=True)]
        return list(
            (
                dict(enumerate(args)) | dict(zip(places, unflatten(structure, values), strict=True))
            ).values()
        )

    def body(handles: list[_core.Value]) -> list[_core.Value]:
        nonlocal of_ys
        found, of_ys = flatten(fun(*arguments(handles)), settings_from=0)
        ys[:] = map(as_value, found)
        return [y._handle for y in ys]

    def rule(handles: list[_core.Value], cotangents: list[_core.Value]) -> list[_core.Value | None]:
        pair = fwd(*arguments(handles))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error(f"custom_vjp: fwd must give a pair (result, residuals), but gave {pair!r}")
        given = map(Value, cotangents)
        cotangent = unflatten(of_ys, [next(given) if y.dtype in FLOATING else None for y in ys])
        gradients = bwd(*(args[at] for at in fixed), pair[1], cotangent)
        if not isinstance(gradients, tuple | list) or len(gradients) != len(varying):
            raise Error(
                f"custom_vjp: bwd must give a tuple of {len(varying)} gradients, not {gradients!r}"
            )
        return terms_for(varying, gradients)

    trace.graph.locate(caller())
    trace.open_rules.append(fun)
    try:
        results = _core.custom_vjp(body, rule, [x._handle for x in operands])
    finally:
        trace.open_rules.pop()
    return unflatten(of_ys, [Value(handle, y._weak) for handle, y in zip(results, ys, strict=True)])
