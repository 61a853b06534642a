"""A set of ATen nodes as one frit graph."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from frit import _core
from frit import _ops as ops
from frit._core import DType, Error
from frit._support.dtypes import DTYPE_NAMED
from frit._support.locations import location_at
from frit._torch import lowering  # noqa: F401
from frit._torch.lazy import is_lazy
from frit._torch.lowering.assignments import ASSIGNMENTS, IN_PLACE, inner_assignment
from frit._torch.lowering.table import LOWERINGS, Lowering, Role, Type
from frit._torch.origins import NOWHERE, WRITTEN
from frit._torch.sizes import (
    Expr,
    expr_of,
    fixed_expr_of,
    is_atom,
    may_be_negative,
    order_of,
    to_size,
)
from frit._values import Dim, Size, Value, new_input, same, unwrap
from frit._values.lowering import Assignment, need
from frit._values.trace import Trace

DTYPES = {getattr(torch, name): dtype for name, dtype in DTYPE_NAMED.items()}


def lowering_of(node: fx.Node) -> Lowering | None:
    return LOWERINGS.get(node.target) if node.op == "call_function" else None


def role_of(node: fx.Node) -> Role | None:
    found = lowering_of(node)
    return None if found is None else found.role


def operands(node: fx.Node) -> list[fx.Node]:
    """The nodes whose contents a lowered node reads. Integers are sizes, and not among them."""
    found: list[fx.Node] = []
    skipped = role_of(node) is Role.TEMPLATE
    fx.map_arg((node.args[skipped:], node.kwargs), found.append)
    return [x for x in dict.fromkeys(found) if not isinstance(x.meta.get("val"), torch.SymInt)]


def dtype_of(tensor: torch.Tensor) -> DType:
    need(tensor.dtype in DTYPES, f"frit has no {tensor.dtype}")
    need(tensor.layout == torch.strided and not tensor.is_nested, "a tensor is sparse or nested")
    need(not is_lazy(tensor), "a tensor is lazily negated or zero")
    return DTYPES[tensor.dtype]


def inverse(order: tuple[int, ...]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def unless_identity(axes: Iterable[int]) -> list[int]:
    axes = list(axes)
    return [] if axes == sorted(axes) else axes


def order_in_eager(node: fx.Node) -> tuple[int, ...] | None:
    """The memory order of an elementwise result that only the caller sees, by trying the op out.

    For some ops, PyTorch infers other strides than eager gives.
    """
    target: Any = node.target
    tensors = {x: x.meta["val"] for x in operands(node)}
    if not (
        torch.Tag.pointwise in getattr(target, "tags", ())
        and all(user.op == "output" for user in node.users)
        and len(tensors) == len(node.all_input_nodes)
        and all(isinstance(x, torch.Tensor) for x in tensors.values())
    ):
        return None
    orders = {x: order_of(tensor) for x, tensor in tensors.items()}
    if None in orders.values() or not any(unless_identity(x or ()) for x in orders.values()):
        return None

    def miniature(x: fx.Node) -> torch.Tensor:
        shape = [1 if expr_of(size) == 1 else 2 for size in tensors[x].shape]
        dtype = tensors[x].dtype
        return torch.empty_permuted(shape, orders[x] or (), dtype=dtype, device="cpu").fill_(1)

    with _disable_current_modes():
        return order_of(
            target(*fx.map_arg(node.args, miniature), **fx.map_arg(node.kwargs, miniature))
        )


class Magnitude(NamedTuple):
    """`max(sign * expr, 0)`. frit's symbols are never negative, so an integer may need two."""

    expr: Expr
    sign: int


class Region:
    """Lowers nodes, given those that are computed elsewhere. Use it inside `with region.trace`.

    Inputs, outputs and symbols are named by position, so that alike regions have one text.
    """

    def __init__(self, inputs: Iterable[fx.Node], known: Any) -> None:
        """`known` holds the symbols whose values exist before the region runs."""
        self.trace = Trace(locate=False)
        self.known = known
        self.values: dict[fx.Node, Any] = {}
        self.sizes: dict[Expr, Size] = {}
        # What a call passes: a node, the expression of a size, or a `Magnitude`.
        self.arguments: list[Any] = []
        self.lowered: list[fx.Node] = []
        self.outputs: list[fx.Node] = []
        self.input_axes: list[list[int]] = []
        self.output_axes: list[list[int]] = []
        self.updates: dict[int, int] = {}
        """By output, the argument that it is written to."""
        self.assignments: dict[fx.Node | None, Assignment] = {}
        self.symbols = 0
        inputs = list(inputs)
        for tensor in (x.meta.get("val") for x in inputs):
            for size in map(
                fixed_expr_of, tensor.shape if isinstance(tensor, torch.Tensor) else ()
            ):
                if is_atom(size) and size not in self.sizes:
                    self.sizes[size] = self.new_symbol()
        with self.trace:
            for node in inputs:
                self.trace.graph.locate(location_at("", node.meta.get(WRITTEN, NOWHERE).name))
                self.values[node] = self.input(node)

    def new_symbol(self) -> Dim:
        self.symbols += 1
        return Dim(_core.symbol(f"s{self.symbols - 1}"))

    def add_input(self, argument: Any, dtype: DType, shape: Any, axes: Iterable[int] = ()) -> Value:
        self.arguments.append(argument)
        self.input_axes.append(unless_identity(axes))
        return new_input(f"x{len(self.arguments) - 1}", dtype, shape)

    def add_integer(self, argument: Any) -> Dim:
        symbol = self.new_symbol()
        self.add_input(argument, DType.boolean, (0, symbol))
        return symbol

    def input(self, node: fx.Node) -> Value:
        value = node.meta.get("val")
        if isinstance(value, torch.SymBool | bool):
            truth: Value = self.add_integer(node) > 0
            return truth
        if isinstance(value, torch.SymFloat | float):
            return Value(self.add_input(node, DType.f64, ())._handle, weak=True)
        if not isinstance(value, torch.Tensor):
            raise Error(f"it takes a {type(value).__name__}")
        dtype = dtype_of(value)
        order = order_of(value) or tuple(range(value.ndim))
        dense = self.add_input(node, dtype, [self.size(value.shape[at]) for at in order], order)
        return dense.permute(inverse(order)) if unless_identity(order) else dense

    def size(self, size: int | torch.SymInt) -> Size:
        if isinstance(size, int):
            return size
        expr = fixed_expr_of(size)

        def atom(part: Expr) -> Size:
            if part not in self.sizes:
                need(all(s in self.known for s in part.free_symbols), "a size is not known in time")
                if may_be_negative(part, size.node.shape_env):
                    above, below = (self.add_integer(Magnitude(part, sign)) for sign in (1, -1))
                    self.sizes[part] = above - below
                else:
                    self.sizes[part] = self.add_integer(part)
            return self.sizes[part]

        if expr not in self.sizes:
            self.sizes[expr] = to_size(expr, atom)
        return self.sizes[expr]

    def type_of(self, value: Any) -> Any:
        """A size that the node itself computes is None."""
        if value is None:
            return None
        if isinstance(value, tuple | list):
            return [self.type_of(item) for item in value]
        need(isinstance(value, torch.Tensor), "its result is no tensor")
        shape: Any = tuple(
            self.size(size) if all(s in self.known for s in expr_of(size).free_symbols) else None
            for size in value.shape
        )
        return Type(dtype_of(value), shape)

    def argument(self, given: Any) -> Any:
        if isinstance(given, tuple | list):
            return [self.argument(item) for item in given]
        if not isinstance(given, fx.Node):
            need(not isinstance(given, complex), "frit has no complex numbers")
            return given
        value = given.meta.get("val")
        return self.size(value) if isinstance(value, torch.SymInt) else self.values[given]

    def lower(self, node: fx.Node) -> None:
        self.lowered.append(node)
        if node.target is operator.getitem:
            parts, at = self.argument(node.args)
            self.values[node] = parts[at]
            return
        target: Any = node.target
        found = lowering_of(node)
        assert found is not None
        args, kwargs = [], {}
        for at, parameter in enumerate(target._schema.arguments):
            given = (
                node.args[at]
                if at < len(node.args)
                else node.kwargs.get(parameter.name, parameter.default_value)
            )
            value = None if at == 0 and found.role is Role.TEMPLATE else self.argument(given)
            if parameter.kwarg_only:
                kwargs[parameter.name] = value
            else:
                args.append(value)
        out = self.type_of(node.meta.get("val"))
        need(out is not None, "its result has no known type")
        value = self.assigned(node, *args) if IN_PLACE in node.meta else None
        if value is None:
            value = found.function(out, *args, **kwargs)
        self.values[node] = self.conformed(value, out)

    def assigned(self, node: fx.Node, x: Any, part: Any, *rest: Any) -> Value | None:
        part = self.assignments.get(inner_assignment(node), part)
        if (assignment := ASSIGNMENTS[node.target](x, part, *rest)) is None:
            return None
        self.assignments[node] = assignment
        return assignment.into(x)

    def conformed(self, value: Any, wanted: Any) -> Any:
        """`value` with PyTorch's own form of its type. Each call checks what cannot be proved."""
        if wanted is None:
            return None
        if not isinstance(wanted, Type):
            return [self.conformed(*pair) for pair in zip(value, wanted, strict=True)]
        actual = value.shape
        need(len(actual) == len(wanted.shape), f"frit gives {value!r}, which is of another rank")
        shape = [a if b is None else b for a, b in zip(actual, wanted.shape, strict=True)]
        if differing := [(a, b) for a, b in zip(actual, shape, strict=True) if not same(a, b)]:
            for a, b in differing:
                self.trace.graph.require_equal(unwrap(a), unwrap(b))
            value = value.reshape(shape)
        return ops.cast(value, wanted.dtype)

    def output(self, node: fx.Node, is_active: bool) -> None:
        """The program writes it densely in its memory order, which gives it PyTorch's strides."""
        value = self.values[node] if is_active else ops.stop_gradient(self.values[node])
        self.add_output(node, value, order_in_eager(node) or order_of(node.meta["val"]))

    def update(self, target: fx.Node, node: fx.Node) -> None:
        """The program writes `node` to the memory of `target`, which is among its inputs."""
        at, old = self.arguments.index(target), self.values[target]
        self.updates[len(self.outputs)] = at
        new = self.conformed(self.values[node], Type(old.dtype, tuple(old.shape)))
        self.add_output(node, new, tuple(self.input_axes[at]))

    def add_output(self, node: fx.Node, value: Value, order: tuple[int, ...] | None) -> None:
        order = order or ()
        dense = value.permute(order) if unless_identity(order) else value
        self.trace.graph.output(f"y{len(self.output_axes)}", dense._handle)
        self.outputs.append(node)
        self.output_axes.append(unless_identity(inverse(order)))
