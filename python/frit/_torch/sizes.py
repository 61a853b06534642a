"""PyTorch's symbolic sizes. They are only ever read, so that no guard is added.

frit's algebra has sums, products, floor division, remainders, minima and maxima of integers. Any
other size, such as one that passes through a float, is an *atom*: Python computes it in each call,
and frit takes it for one more symbol.
"""

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy import functions

from frit._values import Size, size_arithmetic

Expr = Any
aten: Any = torch.ops.aten

SIGNS = (
    (sympy.Add, "+"),
    (sympy.Mul, "*"),
    (functions.FloorDiv, "//"),
    ((functions.Mod, functions.PythonMod, sympy.Mod), "%"),
    ((functions.Min, sympy.Min), "min"),
    ((functions.Max, sympy.Max), "max"),
)
IN_PYTHON: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}
SIZE_QUERIES = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int)
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expr_of(size: int | torch.SymInt) -> Expr:
    return sympy.Integer(size) if isinstance(size, int) else size.node.expr


def hint_of(size: int | torch.SymInt) -> int:
    """A size in the call that is being compiled, read without a guard; 0 if data decides it."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


# By shape environment: the sizes that are the same number in every call that passes its guards.
fixed_sizes: weakref.WeakKeyDictionary[Any, dict[Expr, Expr]] = weakref.WeakKeyDictionary()


def learn_fixed_sizes(graph: fx.Graph) -> None:
    """PyTorch gives `x.view(-1, 64)` a last size such as `s // (s // 64)`. It is still 64."""
    for node in graph.find_nodes(op="call_function", target=aten.view.default):
        asked: Any = node.args[1]
        for number, size in zip(asked, node.meta["val"].shape, strict=True):
            if isinstance(number, int) and number > 0 and not expr_of(size).is_Atom:
                known = fixed_sizes.setdefault(size.node.shape_env, {})
                known[expr_of(size)] = sympy.Integer(number)


def fixed_expr_of(size: int | torch.SymInt) -> Expr:
    if isinstance(size, int):
        return sympy.Integer(size)
    symbolic: Any = size.node
    return symbolic.expr.xreplace(fixed_sizes.get(symbolic.shape_env, {}))


def may_be_negative(expr: Expr, shape_env: Any) -> bool:
    try:
        return not shape_env.bound_sympy(expr).lower >= 0
    except Exception:  # PyTorch cannot bound every function that it can trace.
        return True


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


def in_algebra(expr: Expr) -> tuple[str, tuple[Expr, ...]] | None:
    """The sign and the operands of `expr`, unless it is a number or an atom."""
    if isinstance(expr, sympy.Pow | functions.PowByNatural):
        base, power = expr.args
        if base.is_integer and power.is_Integer and power > 0:
            return "*", (base,) * int(power)
    for kind, sign in SIGNS:
        if isinstance(expr, kind) and all(x.is_integer and not x.is_Float for x in expr.args):
            return sign, expr.args
    return None


def is_atom(expr: Expr) -> bool:
    return not expr.is_Integer and in_algebra(expr) is None


def to_size(expr: Expr, atom: Callable[[Expr], Size]) -> Size:
    """`expr` in frit's algebra."""
    if expr.is_Integer:
        return int(expr)
    if (form := in_algebra(expr)) is None:
        return atom(expr)
    sign, parts = form
    sizes = [to_size(part, atom) for part in parts]
    return functools.reduce(functools.partial(size_arithmetic, sign), sizes)


def value_of(expr: Expr, values: Mapping[Expr, Any]) -> int | float | bool:
    """`values` are Python's numbers for the symbols in `expr`, or for larger parts of it."""
    found = expr.xreplace({part: sympy.sympify(value) for part, value in values.items()})
    return int(found) if found.is_Integer else bool(found) if found.is_Boolean else float(found)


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
    if isinstance(value, torch.SymFloat) and (expr := value.node.expr).is_Symbol:
        yield None, expr, 1, sympy.Integer(0)
    for axis, expr in sizes_in(value):
        unknown = [symbol for symbol in expr.free_symbols if symbol not in known]
        if len(unknown) == 1:
            slope = expr.coeff(unknown[0])
            rest = expr - slope * unknown[0]
            if slope.is_Integer and slope != 0 and unknown[0] not in rest.free_symbols:
                yield axis, unknown[0], int(slope), rest


def formulas_in(graph: fx.Graph) -> dict[Expr, fx.Node]:
    """For each number, the node that computes it from others that have no further symbols."""
    first: dict[Expr, fx.Node] = {}
    for node in graph.nodes:
        if isinstance(value := node.meta.get("val"), SYMBOLIC):
            first.setdefault(value.node.expr, node)

    def is_formula(expr: Expr, node: fx.Node) -> bool:
        values = [x.meta.get("val") for x in node.all_input_nodes]
        return bool(values) and all(
            isinstance(x, SYMBOLIC) and x.node.expr.free_symbols <= expr.free_symbols
            for x in values
        )

    return {expr: node for expr, node in first.items() if is_formula(expr, node)}


class SizeNodes:
    """The nodes that hold the values of sizes, in a graph that is being built from `source`."""

    def __init__(self, graph: fx.Graph, source: fx.Graph) -> None:
        self.graph = graph
        self.formulas = formulas_in(source)
        self.symbols: set[Expr] = set()
        self.nodes: dict[Expr, Any] = {}

    def learn(self, node: fx.Node, value: Any) -> None:
        def size(axis: int | None) -> fx.Node:
            return node if axis is None else self.call(aten.sym_size.int, node, axis)

        for axis, symbol, slope, rest in solvable(value, self.symbols):
            found = size(axis)
            if rest != 0:
                found = self.call(operator.sub, found, self.evaluate(rest))
            self.nodes[symbol] = found if slope == 1 else self.call(operator.floordiv, found, slope)
            self.symbols.add(symbol)
        shown = [(None, value.node.expr)] if isinstance(value, SYMBOLIC) else sizes_in(value)
        for axis, expr in shown:
            if expr not in self.nodes and is_atom(expr):
                self.nodes[expr] = size(axis)

    def call(self, function: Any, *args: Any) -> fx.Node:
        return self.graph.call_function(function, args)

    def evaluate(self, expr: Expr) -> Any:
        if expr not in self.nodes:
            self.nodes[expr] = self.compute(expr)
        return self.nodes[expr]

    def compute(self, expr: Expr) -> Any:
        if not expr.free_symbols:
            return value_of(expr, {})
        if form := in_algebra(expr):
            sign, parts = form
            step = functools.partial(self.call, IN_PYTHON[sign])
            return functools.reduce(step, map(self.evaluate, parts))
        # SymPy regroups floats, so only the program's own steps are sure to round as Python does.
        if formula := self.formulas.get(expr):
            return self.graph.node_copy(formula, lambda x: self.evaluate(x.meta["val"].node.expr))
        symbols = list(expr.free_symbols)

        @functools.lru_cache(maxsize=1024)
        def size(*values: Any) -> Any:
            return value_of(expr, dict(zip(symbols, values, strict=True)))

        return self.call(size, *(self.nodes[symbol] for symbol in symbols))
