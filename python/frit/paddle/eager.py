"""Runs a program's nodes one at a time, in Paddle's dynamic mode."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import paddle

from frit._core import Error
from frit.paddle.program import Block, Node, nodes_in, substituted
from frit.paddle.signatures import parameters_of

Values = dict[Node, Any]
Step = Callable[[Values], None]
Runner = Callable[[Block], Callable[[Values], None]]
"""Makes what computes a block's results, once its arguments are among the values."""


class Unfit(Error):
    """The trace has assumed something that does not hold in this call."""


class Array(NamedTuple):
    """The first `length` of a list that arrays share, so that appending copies nothing."""

    shared: list[Any]
    length: int

    def elements(self) -> list[Any]:
        return self.shared[: self.length]


def array_write(array: Array, x: Any, index: Any) -> Array:
    at = first_of(index)
    if not 0 <= at <= array.length:
        raise IndexError(f"cannot write element {at} of an array of {array.length}")
    items = array.shared if at == len(array.shared) else array.elements()
    items[at : at + 1] = [x]
    return Array(items, max(array.length, at + 1))


def array_read(array: Array, index: Any) -> Any:
    return array.shared[range(array.length)[first_of(index)]]


def first_of(index: Any) -> int:
    return int(numbers_in(index)[0])


def numbers_in(setting: Any) -> list[Any]:
    if isinstance(setting, list):
        return [number for item in setting for number in numbers_in(item)]
    return setting.numpy().ravel().tolist() if isinstance(setting, paddle.Tensor) else [setting]


def array_of(items: list[Any]) -> Array:
    return Array(items, len(items))


def array_pop(array: Array, index: int) -> tuple[Array, Any]:
    items = array.elements()
    popped = items.pop(index)
    return array_of(items), popped


def assume(flag: Any) -> None:
    if not flag.item():
        raise Unfit("the outcome of a check")


def joined(array: Array, axis: int, stacks: bool) -> Any:
    return (paddle.stack if stacks else paddle.concat)(array.elements(), axis)


def array_sizes(array: Array, axis: int) -> Any:
    """A stack may add an axis that the elements lack."""
    sizes = [x.shape[axis] if -x.ndim <= axis < x.ndim else 1 for x in array.elements()]
    return paddle.to_tensor(sizes)


def extreme(function: Any) -> Callable[..., Any]:
    """Dynamic mode takes only the Python function's arguments for these, not the C++ one's."""
    return lambda x, axis, keep, flat, dtype: function(x, None if flat else axis, keep, dtype)


OURS: dict[str, Callable[..., Any]] = {
    "part": lambda whole, *path: reduce(operator.getitem, path, whole),
    "stop": lambda x: x.detach(),
    "outline": lambda x: paddle._C_ops.empty([0, *x.shape], paddle.bool, x.place),
    "sizes": lambda outline: paddle._C_ops.shape64(outline)[1:],
    "assume": assume,
    "call": lambda function, *tensors: function(list(tensors)),
    "create_array": lambda: Array([], 0),
    "array_write": array_write,
    "array_read": array_read,
    "array_length": lambda array: paddle.full([1], array.length, "int64"),
    "array_join": joined,
    "array_sizes": array_sizes,
    "array_slice": lambda array, a, b: array_of(array.elements()[first_of(a) : first_of(b)]),
    "array_pop": array_pop,
    # Static mode does not broadcast sizes that it does not know.
    "where": paddle.where,
    "argmax": extreme(paddle.argmax),
    "argmin": extreme(paddle.argmin),
}


# Dynamic mode checks an integer subscript before it calls these, which would take it for an empty
# slice. After the tensor, these are the places of the axes, the starts and the axes that it drops.
SUBSCRIPTS = {"slice": (0, 1, 4), "set_value": (3, 0, 4), "set_value_with_tensor": (4, 1, 5)}


def function_of(op: str) -> Callable[..., Any]:
    ops = paddle.base.core.eager.ops
    function: Callable[..., Any] = (
        OURS.get(op) or getattr(ops, op, None) or getattr(ops, op.removesuffix("_"))
    )
    if (places := SUBSCRIPTS.get(op.removesuffix("_"))) is None:
        return function

    def checked(x: Any, *rest: Any) -> Any:
        axes, starts, dropped = (rest[at] for at in places)
        for axis, at in zip(axes, numbers_in(starts), strict=True):
            if axis in dropped and not -x.shape[axis] <= at < x.shape[axis]:
                raise IndexError(f"index {at} is out of range for axis {axis} of {x.shape}")
        return function(x, *rest)

    return checked


def step_of(node: Node, runner: Runner) -> Step:
    if node.op == "if":
        return branch(node, runner)
    if node.op == "while":
        return loop(node, runner)
    function, template = function_of(node.op), node.arguments
    plain = [(at, x) for at, x in enumerate(template) if isinstance(x, Node)]
    lists = [(at, x) for at, x in enumerate(template) if isinstance(x, list) and any(nodes_in(x))]
    settings = [
        (at, x.is_list)
        for at, x in enumerate(parameters_of(node.op) or ())
        if not x.is_tensor and any(nodes_in(template[at]))
    ]

    def step(values: Values) -> None:
        arguments = template.copy()
        for at, x in plain:
            arguments[at] = values[x]
        for at, items in lists:
            arguments[at] = substituted(items, values)
        for at, is_list in settings:
            numbers = numbers_in(arguments[at])
            arguments[at] = numbers if is_list else numbers[0]
        for at in node.copied:
            arguments[at] = arguments[at].clone()
        values[node] = function(*arguments)

    def squeeze(values: Values) -> None:
        step(values)
        if node.example is not None and values[node].ndim != len(node.example):
            raise Unfit("the rank of a squeezed tensor")

    return squeeze if node.op == "squeeze" else step


def branch(node: Node, runner: Runner) -> Step:
    bodies = [runner(block) for block in node.blocks]

    def step(values: Values) -> None:
        at = 0 if values[node.arguments[0]].item() else 1
        bodies[at](values)
        values[node] = [values[x] for x in node.blocks[at].results]

    return step


def loop(node: Node, runner: Runner) -> Step:
    (block,) = node.blocks
    body = runner(block)

    def step(values: Values) -> None:
        running, *state = substituted(node.arguments, values)
        while running.item():
            values.update(zip(block.arguments, state, strict=True))
            body(values)
            running, *state = (values[x] for x in block.results)
        values[node] = state

    return step


class Work(NamedTuple):
    step: Step
    reads: Sequence[Node]
    writes: Sequence[Node]


def in_turn(work: Sequence[Work], kept: Iterable[Node]) -> Step:
    """Drops each value that a step wrote after its last use, unless it is kept."""
    last = {x: at for at, (_, reads, writes) in enumerate(work) for x in (*writes, *reads)}
    dying: list[list[Node]] = [[] for _ in work]
    for node in {x for each in work for x in each.writes}.difference(kept):
        dying[last[node]].append(node)
    steps = [(each.step, dead) for each, dead in zip(work, dying, strict=True)]

    def run(values: Values) -> None:
        for step, dead in steps:
            step(values)
            for node in dead:
                del values[node]

    return run


def interpreter(block: Block) -> Step:
    work = [Work(step_of(node, interpreter), node.inputs, [node]) for node in block.nodes]
    return in_turn(work, block.results)


def rehearsal(block: Block) -> Step:
    """As `interpreter`, but it corrects each node's type by the tensor that it turns out to be."""

    def observed(node: Node) -> Step:
        step = step_of(node, rehearsal)

        def observe(values: Values) -> None:
            step(values)
            if node.type is not None and isinstance(x := values[node], paddle.Tensor):
                node.example = tuple(x.shape)
                node.type = node.type.join(node.example)._replace(dtype=x.dtype)

        return observe

    return in_turn([Work(observed(x), x.inputs, [x]) for x in block.nodes], block.results)
