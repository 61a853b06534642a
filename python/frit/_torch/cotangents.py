"""Lets the backward pass take any cotangent that eager would, or none.

A language model returns its logits beside its loss, and they are its largest tensor. Autograd is
told to pass None for a result that no loss has used, and each pattern of Nones gets a backward
graph of its own. A cotangent that has no plain memory, as under `vmap`, sends the pass to ATen.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch._functorch.config
from torch import fx
from torch._dynamo import compiled_autograd
from torch._functorch.pyfunctorch import (
    temporarily_clear_interpreter_stack,
    temporarily_restore_interpreter_stack,
)

from frit._torch.graphs import Boxed, add_call, boxed, copy_of, inputs_of
from frit._torch.lazy import materialized
from frit._torch.lowering.table import aten
from frit._torch.replay import in_aten, in_order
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
    sizes = SizeNodes(graph, module.graph)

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


def is_plain(x: Any) -> bool:
    """Whether a cotangent, if there is one, has its elements in memory and the usual ops."""
    return x is None or (
        type(x) is torch.Tensor and torch._C._has_storage(x) and not torch._is_functional_tensor(x)
    )


@dataclass
class Sealed:
    """A cotangent that AOTAutograd would refuse, or copy to plain memory. This it passes on."""

    tensor: torch.Tensor
    transforms: list[Any]
    """Those of `torch.func` that it belongs to."""


def sealed(x: Any, transforms: list[Any]) -> Any:
    if is_plain(x):
        return x
    return Sealed(x, transforms) if x.layout == torch.strided else x.to_dense()


def take_any_cotangent(function: Any) -> None:
    """For the class of AOTAutograd's node."""
    backward = function.backward

    def call(ctx: Any, cotangents: Any, transforms: list[Any]) -> Any:
        if cotangents and isinstance(listed := cotangents[0], list):
            listed[:] = [sealed(x, transforms) for x in listed]
            return backward(ctx, listed)
        return backward(ctx, *(sealed(x, transforms) for x in cotangents))

    def run(ctx: Any, *cotangents: Any) -> Any:
        # AOTAutograd refuses every transform. It has reason to if the pass is to be differentiated.
        if torch._C._are_functorch_transforms_active() and not torch.is_grad_enabled():
            with temporarily_clear_interpreter_stack() as transforms:
                return call(ctx, cotangents, transforms)
        return call(ctx, cotangents, [])

    function.backward = staticmethod(run)


class Backward:
    """The backward pass of one of Dynamo's graphs."""

    def __init__(
        self,
        cut: Callable[..., Any],
        compile_boxed: Callable[[fx.GraphModule, Sequence[Any]], Boxed],
    ) -> None:
        self.cut, self.compile_boxed = cut, compile_boxed
        # AOTAutograd's backward graph, and whether it can do without its cotangents.
        self.module: fx.GraphModule | None = None
        self.omits = False

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        forward, backward = self.cut(joint, inputs, **options)
        self.module, self.omits = backward, can_omit(backward.graph)
        return forward, backward

    def compile(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Boxed:
        places = cotangent_places(module.graph)
        optional = places if self.omits else []
        values: list[Any] = [node.meta.get("val") for node in inputs_of(module.graph)]

        @functools.cache
        def variant(fused: bool, *omitted: int) -> Boxed:
            chosen = with_zeros(module, omitted) if omitted else module
            return self.compile_boxed(chosen, ()) if fused else in_aten(chosen)

        def run(arguments: list[Any]) -> Any:
            omitted = [at for at in optional if arguments[at] is None]
            if all(is_plain(arguments[at]) for at in places):
                for at in places:
                    arguments[at] = materialized(arguments[at])
                return variant(True, *omitted)(arguments)
            graph = variant(False, *omitted)
            seals = {at: x for at in places if isinstance(x := arguments[at], Sealed)}
            transforms = next((seal.transforms for seal in seals.values()), None)
            with temporarily_restore_interpreter_stack(transforms or []):
                for at, seal in seals.items():
                    arguments[at] = in_order(seal.tensor, order_of(values[at]))
                return graph(arguments)

        if not optional or torch._functorch.config.force_non_lazy_backward_lowering:
            variant(True)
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
        """`forward`, with autograd told what this backward pass takes."""
        if self.module is None:
            return forward
        is_told = False

        def run(*arguments: Any) -> Any:
            nonlocal is_told
            results = forward(*arguments)
            # Compiled autograd runs AOTAutograd's own graph, which needs plain cotangents.
            if (
                (is_told and not self.omits)
                or torch._dynamo.config.compiled_autograd
                or compiled_autograd.compiled_autograd_enabled
            ):
                return results
            for result in results:
                if not isinstance(result, torch.Tensor):
                    continue
                # Results that share memory are views of one that the node makes.
                node: Any = (result if result._base is None else result._base).grad_fn
                if self.owns(node) or self.owns(node := result.grad_fn):
                    if not is_told:
                        is_told = True
                        take_any_cotangent(node._forward_cls)
                    if self.omits:
                        node.set_materialize_grads(False)
                    break
            return results

        return run
