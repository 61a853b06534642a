"""Runs a function in Paddle's static mode, and reads the program that this builds.

`state` finds what the function reads from outside, and `lending` puts placeholders for the tensors
there. `shims` make those behave more like tensors, and note what Paddle's program would not say.
`conversion` rewrites Python's control flow, if the function needs that. `reader` gives the result.
"""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import paddle
from paddle.base import framework
from paddle.jit.dy2static.utils import graph_tracing_guard

from frit.paddle.program import Block, Node, Type, Untraceable
from frit.paddle.tracing.cells import Cells
from frit.paddle.tracing.conversion import Conversion, Raised
from frit.paddle.tracing.lending import Changes, Store, lending
from frit.paddle.tracing.reader import Reader
from frit.paddle.tracing.shims import UNSEEN, Flagged, Notes, shimmed
from frit.paddle.tracing.state import State
from frit.paddle.tracing.trees import Value, split_tree

# Static mode and the shims belong to the process.
lock = threading.RLock()

Invoke = Callable[[Any, list[Any]], Any]
"""Calls a function with these in place of the tensors among the call's arguments."""


class Returned(NamedTuple):
    """What the function returns, and then what it stores, with `Hole`s for the tensors."""

    leaves: list[Any]
    structure: tuple[Any, ...]


@dataclass(eq=False)
class Traced:
    block: Block
    """Its arguments are the call's tensors, and then the state's. Its results fill the holes of
    `returned`, and then replace the arguments at the places in `written`."""
    returned: Returned
    stores: list[Store]
    written: list[int]


def trace(
    function: Any, invoke: Invoke, state: State, tensors: list[Any], shapes: Sequence[list[int]]
) -> Traced:
    """The tensors are those of the block's arguments. Most functions need no conversion, which is
    slow, so that waits until Python has asked a placeholder for its elements."""
    conversion = None
    with lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while True:
            try:
                return attempt(function, invoke, state, tensors, shapes, conversion)
            except Raised:
                continue
            except TypeError:
                if conversion is not None:
                    raise
                conversion = Conversion()


def attempt(
    function: Any,
    invoke: Invoke,
    state: State,
    tensors: list[Any],
    shapes: Sequence[list[int]],
    conversion: Conversion | None,
) -> Traced:
    program, notes = paddle.static.Program(), Notes(framework._current_expected_place_())
    with (
        static_mode(),
        paddle.static.program_guard(program, paddle.static.Program()),
        paddle.set_grad_enabled(True) if paddle.is_grad_enabled() else paddle.no_grad(),
        graph_tracing_guard(program) as recorded,
    ):
        values = [
            placeholder(at, *pair) for at, pair in enumerate(zip(tensors, shapes, strict=True))
        ]
        given = len(values) - len(state.tensors)
        with shimmed(notes):
            with lending(state, values[given:]) as stores:
                if conversion is None:
                    result = invoke(function, values[:given])
                else:
                    with conversion.of_layers():
                        result = invoke(conversion.converted(function), values[:given])
            outputs, leaves, structure = split_tree((result, [x for _, x in stores]), state.holds)

    flags = {x.value.hash(): x.stops for x in notes.events.values() if isinstance(x, Flagged)}
    if any(
        flags.get(v.hash(), x.stop_gradient) != x.stop_gradient
        for v, x in zip(values, tensors, strict=True)
    ):
        raise Changes("it changes the stop_gradient of an argument or a parameter")
    cells, arguments = Cells(), []
    for value, tensor, shape in zip(values, tensors, shapes, strict=True):
        node = Node("input", [], Type(tensor.dtype, tuple(shape)), example=tuple(tensor.shape))
        node.needs_gradient = paddle.is_grad_enabled() and not tensor.stop_gradient
        cells.bind(value, node)
        arguments.append(node)
    # Paddle makes a parameter of each real tensor that an op is given.
    known = {id(tensor): value for tensor, value in zip(tensors, values, strict=True)}
    for tensor, value in zip(*recorded.get_params_with_values(), strict=True):
        if id(tensor) not in known:
            raise Untraceable(UNSEEN)
        cells[value] = cells[known[id(tensor)]]
    block = Reader(cells, notes).read(program.global_block(), arguments)
    cells.settle_arrays()
    written = [at for at, x in enumerate(values) if cells[x].is_written or cells[x].node is None]
    block.results = [cells.node_of(x) for x in (*outputs, *(values[at] for at in written))]
    if any(x.is_array for x in block.results):
        raise Untraceable("it returns a list that a loop or a branch on tensors has filled")
    return Traced(block, Returned(leaves, structure), [x for x, _ in stores], written)


@contextlib.contextmanager
def static_mode() -> Iterator[None]:
    """For this thread alone. Paddle would also give it to any thread that starts meanwhile."""
    tracer = framework._dygraph_tracer()
    with framework._dygraph_guard(None):
        framework._dygraph_tracer_ = tracer
        yield


def placeholder(at: int, tensor: Any, shape: list[int]) -> Value:
    value = paddle.static.data(f"x{at}", list(shape), tensor.dtype)
    value.stop_gradient = tensor.stop_gradient
    return value
