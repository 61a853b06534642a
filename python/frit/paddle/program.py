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

from collections.abc import Iterator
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
