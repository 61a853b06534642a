"""Which of the user's calls each ATen node came from."""

import linecache
import os
import re
from typing import NamedTuple

import torch
from torch import fx

from frit._torch.graphs import inputs_of, name_of

TORCH = os.path.dirname(torch.__file__) + os.sep
CALL = "frit_call"
"""In the `meta` of a traced node: the name of the node of Dynamo's graph that it came from."""
WRITTEN = "frit_written"
FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)


class Written(NamedTuple):
    place: str
    name: str
    op: str


NOWHERE = Written("", "", "")


def described(node: fx.Node) -> Written:
    """Its innermost line outside PyTorch, and its module's path or else its own name."""
    frames = FRAME.findall(node.meta.get("stack_trace") or "")
    outside = [frame for frame in frames if not frame[0].startswith(TORCH)] or frames
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    path = [x for x in re.findall(r"\w+", modules[-1][0] if modules else "") if x != "_modules"]
    name = ".".join(path[2:] if path[2:] else path[1:]) or node.name
    op = name_of(node).partition(".")[0].strip("_")
    return Written(":".join(outside[-1]) if outside else "", name, op)


def note_origins(traced: fx.Graph, dynamos: fx.Graph) -> None:
    calls = {node.name: described(node) for node in dynamos.nodes if node.op.startswith("call")}
    for file in {call.place.rpartition(":")[0] for call in calls.values()}:
        linecache.checkcache(file)
    for node in traced.nodes:
        if found := calls.get(node.meta.get(CALL, "")):
            node.meta[WRITTEN] = found
    for node, given in zip(inputs_of(traced), inputs_of(dynamos), strict=True):
        name = re.sub(r"^l_(self_(modules|parameters|buffers)_)?|_$", "", given.name)
        node.meta[WRITTEN] = Written("", re.sub("_(modules|parameters|buffers)_", ".", name), "")


def origin_of(node: fx.Node) -> Written:
    """A node that a rewrite made belongs to the one that it serves."""
    for each in node, *node.users:
        if WRITTEN in each.meta:
            found: Written = each.meta[WRITTEN]
            return found
    return described(node)
