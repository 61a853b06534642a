"""Better ways to make the ATen calls that are left between frit's programs."""

from typing import Any

from torch import Tensor, fx
from torch._prims_common import clone_preserve_strides

from frit._torch.lowering.table import aten

METHODS = {
    aten.view.default: "view",
    # Autograd must see a change to memory that a program has saved.
    aten._unsafe_view.default: "view",
    aten.t.default: "t",
    aten.permute.default: "permute",
    aten.transpose.int: "transpose",
    aten.unsqueeze.default: "unsqueeze",
    aten.sym_size.int: "size",
}


def copied(x: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    """`aten.copy`, which has no derivative."""
    return clone_preserve_strides(x).copy_(source, non_blocking)


def call_methods(graph: fx.Graph) -> None:
    """Most calls left in a graph are views, and a tensor's method costs less than its op."""
    for node in graph.nodes:
        if node.target is aten.copy.default:
            node.target = copied
        if node.op == "call_function" and node.target in METHODS and not node.kwargs:
            with graph.inserting_before(node):
                node.replace_all_uses_with(graph.call_method(METHODS[node.target], node.args))
            graph.erase_node(node)
