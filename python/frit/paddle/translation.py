"""Lowers a program's nodes into one frit graph, loops, branches and arrays included."""

from collections.abc import Container, Iterable
from typing import Any

from frit import _core
from frit import _ops as ops
from frit._control import TensorArray, cond, while_loop
from frit._core import DType, Error
from frit._support.dtypes import FLOATING
from frit._support.locations import location_at
from frit._values import Dim, Value, new_input
from frit._values.lowering import need
from frit._values.trace import Trace
from frit.paddle import lowering  # noqa: F401
from frit.paddle.lowering.sizes import ON_SIZES, Known, as_tensor, items_of
from frit.paddle.lowering.table import frits, lowering_of
from frit.paddle.lowering.views import from_start
from frit.paddle.program import Block, Node, substituted
from frit.paddle.signatures import parameters_of

LIBRARY_CALLS = {"conv": "a convolution", "pool": "pooling", "rnn": "a recurrent layer"}
RANDOM_OPS = {"uniform", "gaussian", "randint", "randperm", "bernoulli", "multinomial", "poisson"}


def why_unlisted(op: str) -> str:
    kinds = (kind for word, kind in LIBRARY_CALLS.items() if word in op)
    named = {"call": "a PyLayer", **dict.fromkeys(RANDOM_OPS, "random numbers")}
    return named.get(op) or next(kinds, "frit has no lowering for it")


def copy_of(x: Any) -> Any:
    """A write would change an array for all who hold it."""
    return TensorArray._holding(x._handle) if isinstance(x, TensorArray) else as_tensor(x)


class Translation:
    """Use it inside `with translation.trace`."""

    def __init__(self, is_for_cpu: bool, denied: frozenset[str] = frozenset()) -> None:
        self.trace = Trace(locate=False)
        self.trace.is_for_cpu = is_for_cpu
        self.denied = denied
        self.values: dict[Node, Any] = {}
        self.names: list[str] = []
        """Of the inputs. They go by position, so that alike regions have one text."""

    def add_input(self, node: Node, ones: Container[tuple[Node, int]] = ()) -> None:
        """`ones` has the axes that are fixed to 1."""
        if node.type is None or node.is_array:
            raise Error("it takes an array or a list that Paddle has made")
        name = f"x{len(self.names)}"
        sizes = [(at, 1 if (node, at) in ones else n) for at, n in enumerate(node.type.shape)]
        shape = [n if n >= 0 else Dim(_core.symbol(f"{name}_{axis}")) for axis, n in sizes]
        self.values[node] = new_input(name, frits(node.type.dtype), shape)
        self.names.append(name)

    def lower(self, node: Node) -> None:
        need(node.op.removesuffix("_") not in self.denied, "it is in the deny list")
        self.trace.graph.locate(location_at(node.line, op=node.op.removesuffix("_")))
        self.values[node] = self.conformed(self.result_of(node), node)

    def result_of(self, node: Node) -> Any:
        given = substituted(node.arguments, self.values)
        name = node.op.removesuffix("_")
        if own := getattr(self, f"lower_{name}", None):
            return own(node, *given)
        if name in ON_SIZES and (known := ON_SIZES[name](node, *given)) is not None:
            return known
        if (found := lowering_of(node)) is None:
            raise Error(why_unlisted(name))
        parameters = parameters_of(node.op)
        for at, x in enumerate(given):
            if parameters is None or (parameters[at].is_tensor and name != "arange"):
                given[at] = as_tensor(x)
            if at in node.inert and isinstance(given[at], Value) and given[at].dtype in FLOATING:
                given[at] = ops.stop_gradient(given[at])
        return found.function(node, *given)

    @staticmethod
    def conformed(value: Any, node: Node) -> Any:
        if node.type is None or not isinstance(value, Value):
            return value
        need(value.ndim == len(node.type.shape), f"frit gives {value!r}, which is of another rank")
        return ops.cast(value, frits(node.type.dtype))

    def lower_part(self, node: Node, whole: Any, *path: int) -> Any:
        for at in path:
            need(at < len(whole), "frit does not compute this result")
            whole = whole[at]
        return whole

    # Loops and branches.

    def results_of(self, block: Block, arguments: Iterable[Any] = ()) -> list[Any]:
        self.values.update(zip(block.arguments, arguments, strict=True))
        for node in needed_in(block):
            try:
                self.lower(node)
            except Error as error:
                raise Error(f"it holds {node.op}: {error}") from None
        return [copy_of(self.values[x]) for x in block.results]

    def lower_if(self, node: Node, flag: Any) -> Any:
        then, otherwise = node.blocks
        return cond(truth(flag), lambda: self.results_of(then), lambda: self.results_of(otherwise))

    def lower_while(self, node: Node, flag: Any, *state: Any) -> Any:
        def body(state: list[Any]) -> list[Any]:
            flag, *rest = self.results_of(node.blocks[0], state[1:])
            return [truth(flag), *rest]

        return while_loop(lambda state: state[0], body, [truth(flag), *map(copy_of, state)])[1:]

    # Arrays.

    def lower_create_array(self, node: Node) -> TensorArray:
        assert node.type is not None
        return TensorArray(frits(node.type.dtype), node.type.shape)

    def lower_array_write(self, node: Node, array: TensorArray, x: Any, index: Any) -> TensorArray:
        result: TensorArray = copy_of(array)
        result.write(index_of(index), as_tensor(x))
        return result

    def lower_array_read(self, node: Node, array: TensorArray, index: Any) -> Value:
        at = index_of(index)
        if isinstance(at, Value):
            return array.read(from_start(at, array.length()))
        return array.read(array.length() + at if isinstance(at, int) and at < 0 else at)

    def lower_array_length(self, node: Node, array: TensorArray) -> Known:
        return Known(DType.i64, (array.length(),), True)

    def lower_array_join(self, node: Node, array: TensorArray, axis: int, stacks: bool) -> Value:
        return array.stack(axis) if stacks else array.concat(axis)

    def lower_array_sizes(self, node: Node, array: TensorArray, axis: int) -> Value:
        return array.sizes(axis)


def needed_in(block: Block) -> list[Node]:
    """Without the parts that nothing reads, which a lowering need not give."""
    read, needed = set(block.results), []
    for node in reversed(block.nodes):
        if node in read or node.op not in ("part", "stop", "array_sizes"):
            read.update(node.inputs)
            needed.append(node)
    return needed[::-1]


def truth(flag: Any) -> Value:
    return ops.cast(as_tensor(flag).reshape(()), DType.boolean)


def index_of(index: Any) -> Any:
    (item,) = items_of(index.reshape(()) if isinstance(index, Value) else index)
    return item
