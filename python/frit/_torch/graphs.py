"""Reading and editing the FX graphs that AOTAutograd gives."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

Boxed = Callable[[list[Any]], Any]


def boxed(function: Boxed) -> Boxed:
    """Tells AOTAutograd to pass one list, which `function` clears to free the arguments early."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def unreported(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a call of frit's own making, which is no op that it left to ATen."""
    function.is_unreported = True  # type: ignore[attr-defined]
    return function


def forward_of(graph: fx.Graph, attributes: dict[str, Any]) -> Boxed:
    graph.set_codegen(fx.graph._BoxedCodeGen())
    return fx.GraphModule(attributes, graph).forward


def attributes_of(module: fx.GraphModule) -> dict[str, Any]:
    """The constants and subgraphs that its graph names."""
    names = (node.target for node in module.graph.find_nodes(op="get_attr"))
    return {name: fx.graph_module._get_attr(module, name) for name in names}


def copy_of(graph: fx.Graph) -> fx.Graph:
    copy = fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    return copy


def inputs_of(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).removesuffix(".default")


def tensors_in(value: Any) -> list[torch.Tensor]:
    items = value if isinstance(value, tuple | list) else [value]
    return [item for item in items if isinstance(item, torch.Tensor)]


def add_call(graph: fx.Graph, value: Any, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new node, whose result has the type of the fake `value`."""
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = value
    return node
