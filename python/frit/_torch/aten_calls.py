"""Cheaper ways to make the ATen calls that are left between frit's programs."""

import torch
from torch import Tensor, fx

from frit import _core
from frit._torch.lowering.table import aten
from frit._torch.region import DTYPES

# In columns.
WIDE_PRODUCT = 8192
PANEL_PER_THREAD = 256


def pooled_mm(a: Tensor, b: Tensor) -> Tensor:
    """A very wide product, such as logits, goes by panels that stay in the threads' caches."""
    rows, columns = a.shape[0], b.shape[1]
    try:
        out: Tensor = _core.empty_matrix(a, rows, columns)
        if columns >= WIDE_PRODUCT and rows > 1 and a.dtype == torch.float32:
            width = PANEL_PER_THREAD * torch.get_num_threads()
            for panel, part in zip(b.split(width, 1), out.split(width, 1), strict=True):
                torch.mm(a, panel, out=part)
            return out
        return torch.mm(a, b, out=out)
    except RuntimeError:  # Not every tensor has memory to lend, or takes `out`.
        return torch.mm(a, b)


def pool_products(graph: fx.Graph) -> None:
    """malloc gives large blocks back to the system, and each step faults them in again."""
    for node in graph.find_nodes(op="call_function", target=aten.mm.default):
        tensors = [x.meta.get("val") for x in (node, *node.all_input_nodes)]
        if all(
            isinstance(x, Tensor) and x.is_cpu and x.layout == torch.strided and x.dtype in DTYPES
            for x in tensors
        ):
            node.target = pooled_mm


METHODS = {
    aten.view.default: "view",
    aten.t.default: "t",
    aten.permute.default: "permute",
    aten.transpose.int: "transpose",
    aten.unsqueeze.default: "unsqueeze",
    aten.sym_size.int: "size",
}


def call_methods(graph: fx.Graph) -> None:
    """Most calls left in a graph are views, and a tensor's method costs less than its op."""
    for node in graph.nodes:
        if node.op == "call_function" and node.target in METHODS and not node.kwargs:
            with graph.inserting_before(node):
                node.replace_all_uses_with(graph.call_method(METHODS[node.target], node.args))
            graph.erase_node(node)
