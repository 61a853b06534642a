"""Spares the backward pass the zeros that autograd makes for results that no loss has used.

A language model returns its logits beside its loss, and they are its largest tensor. Autograd is
told to pass None for such a result, and each pattern of Nones gets a backward graph of its own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._functorch.config
from torch import fx
from torch._dynamo import compiled_autograd

from frit._torch import rewrites
from frit._torch.graphs import Boxed, add_call, boxed, copy_of, inputs_of
from frit._torch.lazy import materialized
from frit._torch.lowering.table import aten
from frit._torch.sizes import SizeNodes, expr_of, order_of, solvable, symbols_in


def cotangent_places(graph: fx.Graph) -> list[int]:
    names = [str(node.target) for node in inputs_of(graph)]
    return [at for at, name in enumerate(names) if name.removeprefix("tangents_").isdigit()]


def can_omit(graph: fx.Graph) -> bool:
    """Whether there are several cotangents, and the other inputs tell the size of each."""
    values = [node.meta.get("val") for node in inputs_of(graph)]
    places = cotangent_places(graph)
    known: set[Any] = set()
    for value in (value for at, value in enumerate(values) if at not in places):
        for _, symbol, _, _ in solvable(value, known):
            known.add(symbol)
    return len(places) > 1 and all(
        isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and symbols_in(x) <= known
        and order_of(x) is not None
        for x in (values[at] for at in places)
    )


def with_zeros(module: fx.GraphModule, omitted: Sequence[int]) -> fx.GraphModule:
    """A copy that ignores the inputs at `omitted`, and makes zeros where it needs them."""
    graph = copy_of(module.graph)
    inputs, places = inputs_of(graph), cotangent_places(graph)
    sizes = SizeNodes(graph)

    def size_node(size: int | torch.SymInt) -> Any:
        found = sizes.evaluate(expr_of(size))
        if isinstance(found, fx.Node):
            found.meta["val"] = size
        return found

    with graph.inserting_before(inputs[-1].next):
        for node in (node for at, node in enumerate(inputs) if at not in places):
            sizes.learn(node, node.meta.get("val"))
        for node in (inputs[at] for at in omitted):
            value = node.meta.pop("val")
            layout = [size_node(size) for size in value.shape], order_of(value)
            options = {"dtype": value.dtype, "device": value.device}
            blank = add_call(graph, value, aten.empty_permuted.default, *layout, **options)
            node.replace_all_uses_with(add_call(graph, value, aten.zeros_like.default, blank))
    return fx.GraphModule(module, graph)


class Backward:
    """The backward pass of one of Dynamo's graphs."""

    def __init__(self, compile_boxed: Callable[[fx.GraphModule, Sequence[Any]], Boxed]) -> None:
        self.compile_boxed = compile_boxed
        # AOTAutograd's backward graph, if it can do without its cotangents.
        self.module: fx.GraphModule | None = None

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        forward, backward = rewrites.partition(joint, inputs, **options)
        self.module = backward if can_omit(backward.graph) else None
        return forward, backward

    def compile(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Boxed:
        places = cotangent_places(module.graph)
        optional = [] if self.module is None else places

        @functools.cache
        def variant(*omitted: int) -> Boxed:
            return self.compile_boxed(with_zeros(module, omitted) if omitted else module, ())

        def run(arguments: list[Any]) -> Any:
            for at in places:
                arguments[at] = materialized(arguments[at])
            return variant(*(at for at in optional if arguments[at] is None))(arguments)

        if not optional or torch._functorch.config.force_non_lazy_backward_lowering:
            variant()
        return boxed(run)

    def owns(self, node: Any) -> bool:
        """Whether a node of autograd runs this backward pass, on plain tensors."""
        function = getattr(node, "_forward_cls", None)
        lazy = getattr(function, "_lazy_backward_info", None)
        return (
            getattr(lazy, "bw_module", None) is self.module
            and getattr(function, "maybe_subclass_metadata", True) is None
        )

    def attach(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """`forward`, with autograd told not to make the zeros."""
        if self.module is None:
            return forward

        def run(*arguments: Any) -> Any:
            results = forward(*arguments)
            # Compiled autograd runs AOTAutograd's own graph, which needs them.
            if (
                torch._dynamo.config.compiled_autograd
                or compiled_autograd.compiled_autograd_enabled
            ):
                return results
            for result in results:
                if isinstance(result, torch.Tensor) and self.owns(node := result.grad_fn):
                    node.set_materialize_grads(False)  # type: ignore[union-attr]
                    break
            return results

        return run
