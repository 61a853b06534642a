"""Makes what a forward graph saves stay valid for as long as it would in eager."""

from typing import Any

import torch
from torch import fx
from torch._prims_common import clone_preserve_strides
from torch.multiprocessing.reductions import StorageWeakRef

from frit._torch.graphs import add_call, inputs_of
from frit._torch.sizes import is_dense


def storage_of(node: Any) -> StorageWeakRef | None:
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return None
    return StorageWeakRef(value.untyped_storage())


def protect_saved(module: fx.GraphModule, metadata: Any) -> None:
    """For a forward graph that AOTAutograd has just handed over."""
    # No backward graph writes over what was saved, so `retain_graph` need not be refused.
    if metadata.bw_donated_idxs:
        metadata.bw_donated_idxs.clear()

    # The partitioner may save an input that the call then changes, where eager saves a copy of it
    # or something computed from it.
    graph = module.graph
    inputs = inputs_of(graph)[len(metadata.tokens) :]
    pairs = zip(inputs, metadata.input_info, strict=False)
    changed = {storage_of(node) for node, info in pairs if info.mutates_data} - {None}
    output = graph.output_node()
    given: Any = output.args[0]
    results = list(given)
    for at in range(metadata.num_forward, len(results)):
        if storage_of(node := results[at]) in changed:
            value = node.meta["val"]
            copy = torch.ops.aten.clone.default if is_dense(value) else clone_preserve_strides
            with graph.inserting_after(inputs[-1] if node.op == "placeholder" else node):
                results[at] = add_call(graph, value, copy, node)
    output.args = (tuple(results),)
