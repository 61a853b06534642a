"""The parameters of Paddle's ops, in the order that dynamic mode takes them.

A traced op has its tensors and its attributes apart, each by name. Only the header of the C++ API,
which every wheel carries, says how they interleave.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import paddle


class Parameter(NamedTuple):
    name: str
    is_tensor: bool
    """Otherwise it is a setting, though a program may compute it."""
    is_list: bool


@functools.cache
def declarations() -> dict[str, str]:
    header = Path(paddle.sysconfig.get_include(), "paddle/phi/api/include/api.h")
    return dict(re.findall(r"^PADDLE_API .*? (\w+)\((.*)\);$", header.read_text(), re.MULTILINE))


@functools.cache
def parameters_of(op: str) -> tuple[Parameter, ...] | None:
    """None if dynamic mode has no such op."""
    text = declarations().get(op, declarations().get(op.removesuffix("_")))
    if text is None:
        return None
    found = re.findall(r"(?:^|, )([\w:<>&* ]+) ([a-z_]\w*)(?= = |, |$)", text)
    return tuple(
        Parameter(name, "Tensor" in type, "IntArray" in type or "vector" in type)
        for type, name in found
        if name != "predefined_out"
    )
