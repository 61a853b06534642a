"""PyTorch's symbolic sizes. They are only ever read, so that no guard is added."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy import functions
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from frit._values import Size, size_arithmetic

Expr = Any

SIGNS = (
    (sympy.Add, "+"),
    (sympy.Mul, "*"),
    (functions.FloorDiv, "//"),
    ((functions.Mod, functions.PythonMod, sympy.Mod), "%"),
    ((functions.Min, sympy.Min), "min"),
    ((functions.Max, sympy.Max), "max"),
)


def expr_of(size: int | torch.SymInt) -> Expr:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


# By shape environment: the sizes that are the same number in every call that passes its guards.
fixed_sizes: weakref.WeakKeyDictionary[Any, dict[Expr, Expr]] = weakref.WeakKeyDictionary()


def learn_fixed_sizes(graph: fx.Graph) -> None:
    """PyTorch gives `x.view(-1, 64)` a last size such as `s // (s // 64)`. It is still 64."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        asked: Any = node.args[1]
        for number, size in zip(asked, node.meta["val"].shape, strict=True):
            if isinstance(number, int) and number > 0 and not expr_of(size).is_Atom:
                known = fixed_sizes.setdefault(size.node.shape_env, {})
                known[expr_of(size)] = sympy.Integer(number)


def sizes_in(value: Any) -> Iterator[tuple[int | None, Expr]]:
    """The symbolic sizes that a tensor or an integer shows, each with its axis."""
    if isinstance(value, torch.SymInt):
        yield None, value.node.expr
    elif isinstance(value, torch.Tensor) and not value.is_nested:
        for axis, size in enumerate(value.shape):
            if isinstance(size, torch.SymInt):
                yield axis, size.node.expr


def symbols_in(value: Any) -> set[Expr]:
    items = value if isinstance(value, tuple | list) else [value]
    return {symbol for item in items for _, expr in sizes_in(item) for symbol in expr.free_symbols}


def to_size(expr: Expr, atom: Callable[[Expr], Size]) -> Size:
    """`expr` in frit's algebra. `atom` stands in for symbols, and for what the algebra lacks."""
    if expr.is_Integer:
        return int(expr)
    if isinstance(expr, sympy.Pow | functions.PowByNatural):
        base, power = expr.args
        if power.is_Integer and power > 0:
            result: Size = to_size(base, atom) ** int(power)
            return result
    for kind, sign in SIGNS:
        if isinstance(expr, kind) and all(part.is_integer for part in expr.args):
            parts = [to_size(part, atom) for part in expr.args]
            return functools.reduce(functools.partial(size_arithmetic, sign), parts)
    return atom(expr)


@functools.lru_cache(maxsize=4096)
def memory_order(shape: tuple[Expr, ...], strides: tuple[Expr, ...]) -> tuple[int, ...] | None:
    """The axes from outermost to innermost, if that order is dense."""

    def plain(expr: Expr) -> Expr:
        # Strides count an empty axis as 1, which changes nothing for a tensor with no elements.
        return expr.replace(
            lambda e: isinstance(e, functions.Max | sympy.Max) and e.args[0] == 1,
            lambda e: functions.Max(*e.args[1:]),
        )

    left = list(reversed(range(len(shape))))
    order: list[int] = []
    step = sympy.Integer(1)
    while wide := [axis for axis in left if shape[axis] not in (0, 1)]:
        narrow = [axis for axis in left if axis not in wide]
        fits = (a for a in narrow + wide if sympy.expand(plain(strides[a]) - step) == 0)
        if (axis := next(fits, None)) is None:
            return tuple(range(len(shape))) if 0 in shape else None
        left.remove(axis)
        order.append(axis)
        step *= plain(shape[axis]) if axis in wide else 1
    return tuple(reversed(order + left))


def order_of(tensor: torch.Tensor) -> tuple[int, ...] | None:
    return memory_order(tuple(map(expr_of, tensor.shape)), tuple(map(expr_of, tensor.stride())))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a tensor has the layout of a new one, in some order of its axes."""
    return order_of(tensor) is not None and expr_of(tensor.storage_offset()) == 0


def solvable(value: Any, known: Any) -> Iterator[tuple[int | None, Expr, int, Expr]]:
    """Each size of `value` that is `slope * symbol + rest`, where only the symbol is not known."""
    for axis, expr in sizes_in(value):
        unknown = [symbol for symbol in expr.free_symbols if symbol not in known]
        if len(unknown) == 1:
            slope = expr.coeff(unknown[0])
            rest = expr - slope * unknown[0]
            if slope.is_Integer and slope != 0 and unknown[0] not in rest.free_symbols:
                yield axis, unknown[0], int(slope), rest


class SizeNodes:
    """The nodes of a graph being built that hold the values of symbols."""

    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.tracer = fx.proxy.GraphAppendingTracer(graph)
        self.symbols: dict[Expr, Any] = {}
        self.evaluated: dict[Expr, Any] = {}

    def learn(self, node: fx.Node, value: Any) -> None:
        for axis, symbol, slope, rest in solvable(value, self.symbols):
            size = node
            if axis is not None:
                size = self.graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
            found: Any = fx.Proxy(size, self.tracer)
            if rest != 0:
                found -= sympy_interp(PythonReferenceAnalysis, self.symbols, rest)
            self.symbols[symbol] = found if slope == 1 else found // slope

    def evaluate(self, expr: Expr) -> Any:
        if expr not in self.evaluated:
            found = sympy_interp(PythonReferenceAnalysis, self.symbols, expr)
            self.evaluated[expr] = found.node if isinstance(found, fx.Proxy) else int(found)
        return self.evaluated[expr]
