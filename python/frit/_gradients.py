"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`, with JAX's signatures."""

from collections.abc import Callable, Sequence
from typing import Any

from frit import _ops as ops
from frit._core import Error, flatten, unflatten
from frit._jit import Jitted, derived
from frit._support.dtypes import FLOATING
from frit._support.programs import Unused
from frit._support.trees import arranged
from frit._values import Value, as_value
from frit._values.autodiff import gradients, watch
from frit._values.trace import tracing


def watched(tree: Any) -> tuple[list[Value], tuple[Any, ...]]:
    leaves, structure = flatten(tree)
    values = [as_value(leaf) for leaf in leaves]
    for value in values:
        if value.dtype not in FLOATING:
            raise Error(
                f"gradients are taken by floating arguments only, got {value!r}; declare an "
                "integer field of a dataclass as static"
            )
    return [watch(value) for value in values], structure


def stop_gradient(x: Any) -> Any:
    """`x`, as a constant for gradients. It may be a nested tuple, list, dict or dataclass."""
    if tracing.current is None:
        return stopped_outside(x)
    leaves, structure = flatten(x)
    stopped = [ops.stop_gradient(as_value(leaf)) for leaf in leaves]
    return unflatten(structure, stopped)


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise Error(f"with has_aux, the function must return a pair, but gave {result!r}")
    return result[0], result[1]


def by_arguments(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Callable[[Any], Any], Any]:
    """`fun` as a function of what `argnums` names, and that: one argument, or a tuple of them."""
    places = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= at < len(args) for at in places):
        raise Error(f"argnums is {argnums}, but {len(args)} arguments are given by position")
    if len({at % len(args) for at in places}) < len(places):
        raise Error(f"argnums names an argument twice: {argnums}")

    def partly(chosen: Any) -> Any:
        arguments = list(args)
        for at, argument in zip(
            places, [chosen] if isinstance(argnums, int) else chosen, strict=True
        ):
            arguments[at] = argument
        return fun(*arguments, **kwargs)

    return partly, args[argnums] if isinstance(argnums, int) else tuple(args[at] for at in places)


def traced_value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    partly, chosen = by_arguments(fun, argnums, args, kwargs)
    sources, structure = watched(chosen)
    result = partly(unflatten(structure, sources))
    loss, _ = split_aux(result, has_aux)
    if not isinstance(loss, Value) or loss.ndim > 0 or loss.dtype not in FLOATING:
        raise Error(f"a gradient needs a floating scalar, got {loss!r}; sum it, or use vjp")
    return result, unflatten(structure, gradients([loss], sources, [ops.ones_like(loss)]))


def traced_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    result, found = traced_value_and_grad(fun, argnums, has_aux, *args, **kwargs)
    return (found, result[1]) if has_aux else found


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Jitted:
    """A compiled function that gives `fun`'s scalar result and its gradient.

    The gradient has the structure of the argument at `argnums`, or is a tuple if that is a
    sequence. With `has_aux`, `fun` returns `(loss, aux)`, and the result is `((loss, aux), grad)`.
    """
    return derived(traced_value_and_grad, fun, argnums, has_aux)


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Jitted:
    """As `value_and_grad`, but gives only the gradient, or `(grad, aux)` with `has_aux`."""
    return derived(traced_grad, fun, argnums, has_aux)


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Gives `(result, pullback)`, or `(result, pullback, aux)` with `has_aux`.

    `pullback` takes a cotangent with the result's structure, and gives a tuple with a gradient for
    each primal. Outside a traced function, pass a jitted `fun`, so that it compiles only once.
    """
    run = traced_vjp if tracing.current is not None else compiled_vjp
    whole, backward = run(fun, primals, has_aux)
    result, aux = split_aux(whole, has_aux)
    structure = flatten(result)[1]

    def pullback(cotangent: Any) -> Any:
        leaves, given = flatten(arranged(cotangent, result))
        if given != structure:
            raise Error(f"the cotangent {cotangent!r} is not structured as the result {result!r}")
        return backward(leaves)

    return (result, pullback, aux) if has_aux else (result, pullback)


Backward = Callable[[list[Any]], Any]


def traced_vjp(fun: Callable[..., Any], primals: Any, has_aux: bool) -> tuple[Any, Backward]:
    sources, structure = watched(primals)
    whole = fun(*unflatten(structure, sources))
    results = [as_value(leaf) for leaf in flatten(split_aux(whole, has_aux)[0])[0]]

    def backward(cotangents: list[Any]) -> Any:
        pairs = [(y, dy) for y, dy in zip(results, cotangents, strict=True) if y.dtype in FLOATING]
        found = gradients([y for y, _ in pairs], sources, [as_value(dy) for _, dy in pairs])
        return unflatten(structure, found)

    return whole, backward


def compiled_vjp(fun: Callable[..., Any], primals: Any, has_aux: bool) -> tuple[Any, Backward]:
    jitted = fun if isinstance(fun, Jitted) else Jitted(fun)
    every, structure = flatten(primals)
    traced, leaves, inputs = jitted._prepare(primals, {})
    if len(every) != len(leaves) - len(traced.sources):
        raise Error("vjp differentiates by every argument, so none can be static")
    outputs, pull = traced.compiled.vjp(len(every), leaves, inputs)

    def backward(cotangents: list[Any]) -> Any:
        if tracing.current is not None:
            raise Error(
                "this pullback comes from a vjp outside any traced function, so it is already a "
                "whole program, which vmap, grad and jit cannot trace. Call vjp inside the "
                "transformed function, as in vmap(lambda dy: vjp(f, x)[1](dy))"
            )
        # What is auxiliary comes last, and counts for nothing.
        given = [
            scalar_like(y, dy) if type(dy) in (int, float) else dy
            for y, dy in zip(outputs, cotangents, strict=False)
        ]
        given += [Unused(zeros_like(aux)) for aux in outputs[len(cotangents) :]]
        return unflatten(structure, pull(given))

    return unflatten(traced.structure, outputs), backward


stopped_outside = Jitted(stop_gradient)
zeros_like = Jitted(ops.zeros_like)
scalar_like = Jitted(lambda y, number: ops.cast(number, y.dtype))
