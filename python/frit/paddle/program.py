"""A Paddle program in which nothing changes in place, and each node is one value.

Most nodes are Paddle's ops, whose arguments are in the order of Paddle's C++ API. These are ours:

    input                      a tensor of the call, or an argument of a block
    part(whole, i, ...)        whole[i]..., of an op with several results
    stop(x)                    x with no gradient
    outline(x)                 an empty tensor of the shape [0, *x.shape]
    sizes(outline)             that shape as i64, without the 0
    assume(flag)               fails unless the flag holds
    call(function, *tensors)   a `PyLayer`
    if(flag)                   the results of its first block, or else of its second
    while(flag, *state)        its block maps the state to the next flag and state
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from frit._core import Error


class Untraceable(Error):
    """No program would do what the function does in dynamic mode."""


class Type(NamedTuple):
    """Of a tensor, or of the elements of an array."""

    dtype: Any
    shape: tuple[int, ...]
    """With -1 for a size that may change."""
    is_array: bool = False

    def join(self, shape: tuple[int, ...]) -> Type:
        """The type that this shape has too. It decides the rank."""
        if len(shape) != len(self.shape):
            return self._replace(shape=(-1,) * len(shape))
        pairs = zip(self.shape, shape, strict=True)
        return self._replace(shape=tuple(a if a == b else -1 for a, b in pairs))


def nodes_in(argument: Any) -> Iterator[Node]:
    if isinstance(argument, Node):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from nodes_in(item)


def substituted(argument: Any, values: Any) -> Any:
    if isinstance(argument, Node):
        return values[argument]
    if isinstance(argument, list):
        return [substituted(item, values) for item in argument]
    return argument


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: str
    arguments: list[Any] = field(default_factory=list)
    type: Type | None = None
    """None if the op has several results, or none."""
    line: str = ""
    blocks: list[Block] = field(default_factory=list)
    copied: tuple[int, ...] = ()
    """The places of the arguments that Paddle's kernel overwrites, and so must get copies of."""
    inert: tuple[int, ...] = ()
    """The places of the arguments that get no gradient from it, such as labels."""
    through: list[Node] | None = None
    """For a result of a loop or a branch, the inputs of that which its gradient may reach."""
    needs_gradient: bool = False
    """Whether Paddle may record it. It does so for an integer too, if that is cast from a float."""
    example: tuple[int, ...] | None = None
    """Its shape in the first call, if that ran it."""
    inputs: list[Node] = field(init=False)
    """The nodes that it reads, with those that its blocks read from outside."""

    def __post_init__(self) -> None:
        outer = (x for block in self.blocks for x in block.outer())
        self.inputs = list(dict.fromkeys([*nodes_in(self.arguments), *outer]))

    def __repr__(self) -> str:
        return f"{self.op} at {self.line}"

    @property
    def is_array(self) -> bool:
        return self.type is not None and self.type.is_array

    @property
    def is_inexact(self) -> bool:
        return self.type is None or is_inexact(self.type.dtype)

    def differentiable_inputs(self) -> list[Node]:
        """Those that a gradient may reach through it."""
        if self.through is not None:
            return self.through
        if not self.inert:
            return self.inputs
        return list(nodes_in([x for at, x in enumerate(self.arguments) if at not in self.inert]))


def is_inexact(dtype: Any) -> bool:
    return "float" in str(dtype) or "complex" in str(dtype)


@dataclass(eq=False)
class Block:
    arguments: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)

    def outer(self) -> list[Node]:
        own = {*self.arguments, *self.nodes}
        read = [*(x for node in self.nodes for x in node.inputs), *self.results]
        return [x for x in read if x not in own]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


def reach_of(nodes: Iterable[Node], sources: Sequence[Node], results: Sequence[Node]) -> list[int]:
    """For each result, a bit for each source that its gradient reaches."""
    bits = {x: 1 << at for at, x in enumerate(sources) if x.is_inexact}
    for node in nodes:
        bits[node] = 0
        for x in node.differentiable_inputs() if node.is_inexact else ():
            bits[node] |= bits.get(x, 0)
    return [bits.get(x, 0) for x in results]


def gradient_sources(control: Node) -> list[list[Node]]:
    """For each result of a loop or a branch, the inputs that its gradient may reach."""
    is_loop, state = control.op == "while", control.blocks[0].arguments
    sources = [*state, *control.inputs]
    each = [reach_of(x.nodes, sources, x.results[is_loop:]) for x in control.blocks]
    reach = [functools.reduce(operator.or_, bits) for bits in zip(*each, strict=True)]
    # A loop's result is its argument after any number of iterations.
    for at in range(len(state)):
        reach[at] |= (1 << at) * state[at].is_inexact
    for at in range(len(state)):
        reach = [bits | reach[at] if bits >> at & 1 else bits for bits in reach]
    given = [*control.arguments[1:], *control.inputs]
    return [[x for at, x in enumerate(given) if bits >> at & 1] for bits in reach]
