"""The values and sizes that stand for a call's arrays, and how an op is applied to them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np

from frit import _core
from frit._core import DType, Error
from frit._support.dtypes import dtype_named
from frit._values.numbers import apply_to_numbers
from frit._values.trace import PACKAGE, TRACED_TEXT, Traced, active, caller, unknown


def new_input(name: str, dtype: DType, shape: Sequence[Size], *, weak: bool = False) -> Value:
    return Value(active("an input").graph.input(name, dtype, unwrap(shape)), weak)


def unwrap(argument: Any) -> Any:
    """An op's argument, as the extension takes it."""
    if isinstance(argument, Value | Dim):
        return argument._handle
    if isinstance(argument, Traced):
        return as_value(argument)
    if argument is None or isinstance(argument, int | float | str | DType):
        return argument
    if isinstance(argument, tuple | list | range):
        return [unwrap(item) for item in argument]
    if isinstance(argument, np.generic):
        return argument.item()
    if hasattr(type(argument), "__dlpack__"):
        return active("an op").capture(argument)
    dtype = dtype_named(argument)
    return argument if dtype is None else dtype


def wrap(result: Any, weak: bool = False) -> Any:
    if isinstance(result, _core.Value):
        return Value(result, weak)
    if isinstance(result, list):
        return [wrap(item) for item in result]
    return Dim(result) if isinstance(result, _core.Dim) else result


def apply(op: str, *arguments: Any) -> Any:
    """Adds the registry's `op` to the current trace."""
    trace = active(f"frit.{op}")
    if trace.locate:
        trace.graph.locate(caller())
    numbers = [x._handle for x in _core.flatten(arguments)[0] if isinstance(x, Value) and x._weak]
    try:
        if not numbers:
            return wrap(trace.graph.apply(op, unwrap(arguments)))
        return wrap(*apply_to_numbers(trace.graph, op, unwrap(arguments), numbers))
    except Error as error:
        if str(error).endswith("belongs to another graph"):
            raise Error(
                f"{error}. A traced value cannot be kept for a later call: return it, and pass "
                "the array back as an argument"
            ) from None
        if not numbers or "got the tensor" not in str(error):
            raise
        raise Error(
            f"{error}. Python numbers are traced; if this one must be known while compiling, "
            "name it in jit's static_argnums or static_argnames"
        ) from None


def as_value(item: Any) -> Value:
    """A traced value, a size, a number or an array, as a traced value."""
    if isinstance(item, Value):
        return item
    if isinstance(item, Dim):
        return Value(apply("from_size", item)._handle, True)
    if isinstance(item, bool | int | float) and not isinstance(item, np.generic):
        dtype = DType.f64 if isinstance(item, float) else None
        return Value(apply("full", (), item, dtype)._handle, True)
    if isinstance(item, Traced):
        raise Error(f"expected a tensor, got {item!r}: read, stack or concat it")
    if not hasattr(item, "__dlpack__") and not hasattr(item, "__array__"):
        raise Error(f"expected a tensor or a number, got {item!r}")
    return Value(active("an op").capture(item))


def strong(item: Any) -> Any:
    """A traced Python number as a tensor like any other, of its full width."""
    return Value(item._handle) if isinstance(item, Value) else item


def same(a: Size, b: Size) -> bool:
    """Whether two sizes have one normal form."""
    difference = a - b
    return isinstance(difference, int) and difference == 0


def size_arithmetic(sign: str, a: Size, b: Size) -> Size:
    result = _core.size_arithmetic(sign, unwrap(a), unwrap(b))
    return result if isinstance(result, int) else Dim(result)


def on_sizes(op: str, sign: str = "", *, reflected: bool = False) -> Callable[[Dim, Any], Any]:
    def method(self: Dim, other: Any) -> Any:
        a, b = (other, self) if reflected else (self, other)
        if sign and isinstance(other, int | np.integer | Dim):
            return size_arithmetic(sign, a, b)
        if not isinstance(other, int | float | np.number | Dim):
            return apply(op, a, b)
        real = Value(apply("cast", as_value(self), DType.f64)._handle, True)
        return apply(op, *((other, real) if reflected else (real, other)))

    return method


def comparing(op: str) -> Callable[[Dim, Any], Any]:
    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, int | float) and not hasattr(type(other), "__array__"):
            return NotImplemented
        if isinstance(other, int | Dim) and isinstance(difference := self - other, int):
            return getattr(difference, f"__{op}__")(0)
        return apply(op, as_value(self), other)

    return method


class Dim(Traced):
    """A size that each call binds.

    With integers and other sizes, `+`, `-`, `*`, `//` and `%` give a size. Other arithmetic gives a
    0-d value, and so does a comparison that the form of the sizes does not decide.
    """

    __slots__ = ("_handle",)

    def __init__(self, handle: _core.Dim) -> None:
        self._handle = handle

    def __repr__(self) -> str:
        return str(self._handle)

    def __str__(self) -> str:
        return f"{TRACED_TEXT}{self!r}>"

    def __hash__(self) -> int:
        unknown(self)

    def __float__(self) -> float:
        raise Error(
            f"the size {self!r} is not known until the call, so float() and the math module cannot "
            "take it. Operators can: write size ** 0.5 for math.sqrt(size), or size / 1 for "
            "float(size)"
        )

    def __neg__(self) -> Any:
        return 0 - self

    def __pow__(self, power: Any) -> Any:
        if isinstance(power, int) and power >= 0:
            return math.prod([self] * power)
        return on_sizes("pow")(self, power)

    __add__ = __radd__ = on_sizes("add", "+")
    __mul__ = __rmul__ = on_sizes("mul", "*")
    __sub__ = on_sizes("sub", "-")
    __rsub__ = on_sizes("sub", "-", reflected=True)
    __floordiv__ = on_sizes("floor_divide", "//")
    __rfloordiv__ = on_sizes("floor_divide", "//", reflected=True)
    __mod__ = on_sizes("remainder", "%")
    __rmod__ = on_sizes("remainder", "%", reflected=True)
    __truediv__ = on_sizes("true_divide")
    __rtruediv__ = on_sizes("true_divide", reflected=True)
    __eq__: Any = comparing("eq")
    __ne__: Any = comparing("ne")
    __lt__ = comparing("lt")
    __le__ = comparing("le")
    __gt__ = comparing("gt")
    __ge__ = comparing("ge")


Size: TypeAlias = int | Dim


def unary(op: str) -> Callable[[Value], Value]:
    return lambda self: apply(op, self)


def binary(op: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: apply(op, self, other)


def equality(op: str) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        return NotImplemented if isinstance(other, str | None) else apply(op, self, other)

    return method


def reflected(op: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: apply(op, other, self)


def spread(items: tuple[Any, ...]) -> Any:
    """The items of `f(a, b)` or of `f((a, b))`."""
    return items[0] if len(items) == 1 and isinstance(items[0], tuple | list) else items


METHODS: dict[str, Callable[..., Any]] = {}
"""The ops by name, as methods.py supplies them."""


class Value(Traced):
    """A tensor inside a traced function.

    It has Python's operators and NumPy's indexing. Any op whose first argument is a tensor is also
    a method: `x.sum(axis=0)` is `frit.sum(x, axis=0)`.
    """

    __slots__ = ("_handle", "_weak")

    # Indexing is written in ops, which return values, so methods.py supplies it.
    __getitem__: ClassVar[Callable[[Value, Any], Value]]

    def __init__(self, handle: _core.Value, weak: bool = False) -> None:
        self._handle = handle
        self._weak = weak

    @property
    def dtype(self) -> DType:
        return self._handle.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        """An int for each size that is known while compiling, and a `Dim` for the others."""
        return tuple(size if isinstance(size, int) else Dim(size) for size in self._handle.shape)

    @property
    def ndim(self) -> int:
        return len(self._handle.shape)

    @property
    def T(self) -> Value:
        """This value with its axes in reverse order."""
        return self.permute(*reversed(range(self.ndim)))

    def reshape(self, *shape: Any) -> Value:
        """The same elements in another shape. One size may be -1."""
        result: Value = apply("reshape", self, spread(shape))
        return result

    def view(self, *shape: Any) -> Value:
        """The same as `reshape`."""
        result: Value = apply("view", self, spread(shape))
        return result

    def permute(self, *axes: Any) -> Value:
        """This value with its axes in the given order."""
        result: Value = apply("permute", self, spread(axes))
        return result

    def expand(self, *shape: Any) -> Value:
        """This value broadcast to a shape, in which -1 keeps a size."""
        result: Value = apply("expand", self, spread(shape))
        return result

    def astype(self, dtype: Any) -> Value:
        """This value in a dtype of frit, NumPy, PyTorch or Paddle, or in that of another value."""
        named = dtype if isinstance(dtype, DType) else dtype_named(dtype)
        if named is None and hasattr(dtype, "shape") and not isinstance(dtype, np.dtype | type):
            return self.astype(dtype.dtype)
        if named is None:
            raise Error(f"expected a dtype, got {dtype!r}. A traced value stays on its device")
        result: Value = apply("cast", self, named)
        return result

    to = astype

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in METHODS:
            raise AttributeError(
                f"a traced value has no attribute {name!r}: its methods are frit's ops, such as "
                "cast, sum and transpose"
            )
        return lambda *args, **kwargs: METHODS[name](self, *args, **kwargs)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *METHODS})

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise Error("a traced value cannot change in place: use frit.index_put or frit.where")

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError(f"{self!r} has no axes")
        if isinstance(size := self.shape[0], int):
            return size
        raise Error(
            f"len() gives Python a number, but the length of {self!r} is not known until the call: "
            "write x.shape[0], which stays a symbol"
        )

    def __iter__(self) -> Iterator[Value]:
        if self.ndim > 0 and not isinstance(self.shape[0], int):
            raise Error(
                f"the length of {self!r} is not known until the call, so Python cannot go through "
                "it: use frit.scan or frit.vmap, or fix the length with jit's shapes"
            )
        return (self[at] for at in range(len(self)))

    def __repr__(self) -> str:
        return str(self._handle)

    def __str__(self) -> str:
        return repr(self) if self.ndim else f"{TRACED_TEXT}{self!r}>"

    def __hash__(self) -> int:
        # A number is looked up by its value, and an array by its identity.
        return id(self) if self.ndim else unknown(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To the user's `isinstance`, a traced Python number is still an `int` or a `float`."""
        if not self._weak or sys._getframe(1).f_code.co_filename.startswith(PACKAGE):
            return Value
        return {DType.boolean: bool, DType.i64: int}.get(self.dtype, float)

    def __pos__(self) -> Value:
        return self

    __neg__, __abs__, __invert__ = unary("neg"), unary("abs"), unary("bitwise_not")
    __add__, __radd__ = binary("add"), reflected("add")
    __sub__, __rsub__ = binary("sub"), reflected("sub")
    __mul__, __rmul__ = binary("mul"), reflected("mul")
    __truediv__, __rtruediv__ = binary("true_divide"), reflected("true_divide")
    __floordiv__, __rfloordiv__ = binary("floor_divide"), reflected("floor_divide")
    __mod__, __rmod__ = binary("remainder"), reflected("remainder")
    __pow__, __rpow__ = binary("pow"), reflected("pow")
    __matmul__, __rmatmul__ = binary("matmul"), reflected("matmul")
    __and__, __rand__ = binary("bitwise_and"), reflected("bitwise_and")
    __or__, __ror__ = binary("bitwise_or"), reflected("bitwise_or")
    __xor__, __rxor__ = binary("bitwise_xor"), reflected("bitwise_xor")
    __lshift__, __rlshift__ = binary("bitwise_left_shift"), reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = binary("bitwise_right_shift"), reflected("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = binary("lt"), binary("le"), binary("gt"), binary("ge")
    __eq__: Any = equality("eq")
    __ne__: Any = equality("ne")
