"""Runs a traced forward graph under PyTorch's own autograd, as eager code would run."""

import collections
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import fx
from torch._ops import OpOverload
from torch._prims_common import clone_preserve_strides

from frit._torch.activity import SOURCE, active, varying
from frit._torch.ambient import Ambient
from frit._torch.exposure import mark_exposed
from frit._torch.graphs import Boxed, add_call, inputs_of, tensors_in, unreported
from frit._torch.lowering.table import LOWERINGS, aten
from frit._torch.tracing import Traced
from frit._torch.unsupported import supported


@unreported
def snapshot(x: torch.Tensor) -> Any:
    return clone_preserve_strides(x)


def prepare(traced: Traced) -> None:
    """Marks the sources, and keeps their gradients from what had none in eager."""
    graph = traced.module.graph
    inputs, output = inputs_of(graph), graph.output_node()
    for node, is_source in zip(inputs, traced.sources, strict=True):
        if is_source and any(traced.results):
            node.meta[SOURCE] = True
    varies, given = varying(graph), cast(Any, output.args[0])
    for node in (x for x in varies if isinstance(x.target, OpOverload)):
        is_real = not any(y.is_complex() for y in tensors_in(node.meta.get("val")))
        is_known = getattr(node.target, "is_view", False) or (node.target in LOWERINGS and is_real)
        supported(is_known or node.target in traced.seen, f"{node.target} may have no derivative")
    results = list(given)
    for at, (node, is_wanted) in enumerate(zip(given, traced.results, strict=True)):
        supported(
            node in varies or not is_wanted, "a result requires a gradient that it cannot get"
        )
        if node in varies and not is_wanted:
            with graph.inserting_after(node):
                results[at] = add_call(graph, node.meta["val"], aten.detach.default, node)
    output.args = (tuple(results),)
    flows = active(graph)
    supported(
        all(x in flows for x in inputs if SOURCE in x.meta), "an input's gradient is all zero"
    )
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        supported(node.args[1] not in varies, "it writes to an input what may have a gradient")
    mark_exposed([y for y, is_kept in zip(given, traced.kept, strict=True) if not is_kept])

    # The backward pass must see an input as it was.
    for node in (inputs[at] for at in traced.changed if any(traced.results)):
        readers = [x for x in node.users if x is not output and not is_copy_to(x, node)]
        with graph.inserting_after(inputs[-1]):
            copy = add_call(graph, node.meta["val"], snapshot, node)
        for reader in readers:
            reader.replace_input_with(node, copy)


def is_copy_to(user: fx.Node, node: fx.Node) -> bool:
    return user.target is aten.copy_.default and user.args[0] is node


def runner(traced: Traced, run: Boxed, eager: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo's guards see to it that each call has the modes of this one. They let inputs begin to
    share memory, and if one of those changes, only `eager` is right."""
    changed, ambient = traced.changed, Ambient.now()
    # The graph holds its casts and detaches already.
    casts = tuple((False, dtype) for _, dtype in ambient.casts)
    during = Ambient(ambient.records or any(traced.results), casts)
    after = ambient._replace(records=traced.grad_after)

    def call(*arguments: Any) -> Any:
        return run(list(arguments))

    def call_in_modes(*arguments: Any) -> Any:
        with during.applied():
            results = call(*arguments)
        torch._C._set_grad_enabled(after.records)
        return results

    pure = call if ambient == during == after else call_in_modes

    def call_with_changes(*arguments: Any) -> Any:
        tensors = (x for x in arguments if isinstance(x, torch.Tensor))
        counts = collections.Counter([x.untyped_storage()._cdata for x in tensors])
        targets = [arguments[at] for at in changed]
        if any(counts[x.untyped_storage()._cdata] > 1 for x in targets):
            return eager(*arguments)
        torch.autograd.graph.increment_version(targets)
        return pure(*arguments)

    return call_with_changes if changed else pure
