"""`jvp`, `jacfwd`, `jacrev` and `hessian`."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from frit import _core
from frit import _ops as ops
from frit._core import Error, flatten, unflatten
from frit._gradients import by_arguments, split_aux, traced_vjp, watched
from frit._jit import Jitted, derived, traces_if_needed
from frit._support.dtypes import FLOATING
from frit._support.trees import arranged
from frit._transforms.batching import traced_vmap
from frit._values import Value, as_value, unwrap, wrap
from frit._values.lowering import window
from frit._values.trace import active, caller


def leaves_of(tree: Any) -> tuple[list[Value], tuple[Any, ...]]:
    leaves, structure = flatten(tree)
    return [as_value(leaf) for leaf in leaves], structure


@traces_if_needed
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Gives `fun(*primals)`, and how that changes as the primals move along `tangents`.

    With `has_aux`, `fun` returns `(result, aux)`, and `aux` comes third.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise Error("jvp: the primals and the tangents are tuples, with an item for each argument")
    sources, structure = watched(tuple(primals))
    given, theirs = leaves_of(arranged(tuple(tangents), tuple(primals)))
    if theirs != structure:
        raise Error(f"jvp: the tangents {tangents!r} are not structured as the primals {primals!r}")
    result, aux = split_aux(fun(*unflatten(structure, sources)), has_aux)
    ys, of_result = leaves_of(result)
    active("frit.jvp").graph.locate(caller())
    real = [y for y in ys if y.dtype in FLOATING]
    found = iter(wrap(_core.jvp(unwrap(real), unwrap(sources), unwrap(given))))
    changes = [next(found) if y.dtype in FLOATING else ops.zeros_like(y) for y in ys]
    return (result, unflatten(of_result, changes), aux)[: 3 if has_aux else 2]


def along_basis(linear: Callable[[list[Value]], Any], like: list[Value]) -> list[list[Value]]:
    """Applies a function to each unit vector of a space of tensors. For each of those tensors, and
    each result, gives the results with that tensor's axes in front."""
    sizes = [math.prod(x.shape) for x in like]
    starts = [0, *itertools.accumulate(sizes)]

    def one(at: Value) -> Any:
        units = (ops.arange(size) + start == at for size, start in zip(sizes, starts, strict=False))
        return linear([u.reshape(x.shape).cast(x.dtype) for u, x in zip(units, like, strict=True)])

    stacked = traced_vmap(one, 0, 0, None, ops.arange(starts[-1]))
    return [
        [window(y, 0, start, size).reshape(x.shape + y.shape[1:]) for y in stacked]
        for x, size, start in zip(like, sizes, starts, strict=False)
    ]


def traced_jacobian(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    forward: bool,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    partly, chosen = by_arguments(fun, argnums, args, kwargs)
    xs, of_xs = watched(chosen)
    result, aux = split_aux(partly(chosen), has_aux)
    ys, of_ys = leaves_of(result)
    if wrong := [y for y in ys if y.dtype not in FLOATING]:
        raise Error(f"a Jacobian needs floating results, got {wrong[0]!r}; return it with has_aux")

    def flat(*leaves: Value) -> list[Value]:
        trace = active("a Jacobian")
        before, trace.is_repeating = trace.is_repeating, True
        try:
            return leaves_of(split_aux(partly(unflatten(of_xs, list(leaves))), has_aux)[0])[0]
        finally:
            trace.is_repeating = before

    if forward:
        by_x = along_basis(lambda units: jvp(flat, xs, units)[1], xs)
        by_y = [
            [
                by_x[j][i].permute(*range(x.ndim, x.ndim + y.ndim), *range(x.ndim))
                for j, x in enumerate(xs)
            ]
            for i, y in enumerate(ys)
        ]
    else:
        by_y = along_basis(lambda units: traced_vjp(flat, xs, False)[1](units), ys)
    jacobian = unflatten(of_ys, [unflatten(of_xs, row) for row in by_y])
    return (jacobian, aux) if has_aux else jacobian


def jacfwd(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Jitted:
    """A compiled function that gives `fun`'s Jacobian by columns, which suits few inputs.

    It has the structure of the result, in which each leaf has that of the argument at `argnums`.
    Each array there has the result's axes, and then the argument's.
    """
    return derived(traced_jacobian, fun, argnums, has_aux, True)


def jacrev(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Jitted:
    """As `jacfwd`, but by rows, which suits few results."""
    return derived(traced_jacobian, fun, argnums, has_aux, False)


def hessian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Jitted:
    """A compiled function that gives `fun`'s second derivatives: `jacfwd(jacrev(fun))`."""
    return jacfwd(jacrev(fun, argnums, has_aux), argnums, has_aux)
