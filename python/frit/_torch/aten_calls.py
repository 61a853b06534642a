"""Cheaper ways to make the ATen calls that are left between frit's programs."""

from torch import fx

from frit._torch.lowering.table import aten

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
