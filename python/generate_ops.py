"""Writes frit/_ops.py: a typed function for each op that the C++ header makes public.

Names, parameters, defaults and docstrings come from the op registry, and result types from the
header. The build runs this as: generate_ops.py EXTENSION HEADER OUTPUT.
"""

import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

RESULTS = {"Value": "Value", "Dim": "Dim", "std::vector<Value>": "list[Value]"}

# The package has its own functions of these names, which take more than the ops do.
WRAPPED = ("debug_print", "stop_gradient")

# After the axis, PyTorch has `unbiased` where other reductions have `keepdims`, so neither may go
# by position.
VARIANCES = ("std", "var")

# Their two results have PyTorch's names.
ORDERINGS = ("cummax", "cummin", "sort", "topk")

# These take their last argument, a list, item by item too.
VARIADIC = ("einsum",)

PREAMBLE = '''"""The ops. Generated from the op registry by generate_ops.py."""

from typing import Any

from frit._core import DType
from frit._values import Dim, Value, apply, spread
from frit._values.spelling import Ordered, correction_for, public
'''


def registry(extension: str) -> list[Any]:
    spec = importlib.util.spec_from_file_location("_core", extension)
    assert spec is not None and spec.loader is not None
    core = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    return list(core.ops())


def parameter(name: str, defaults: dict[str, Any]) -> str:
    if name not in defaults:
        return f"{name}: Any"
    default = defaults[name]
    annotation = type(default).__name__ if isinstance(default, bool | str | float) else "Any"
    return f"{name}: {annotation} = {default!r}"


def main(extension: str, header: str, output: str) -> None:
    declared = re.findall(rf"^({'|'.join(RESULTS)}) (\w+)\(", Path(header).read_text(), re.M)
    results = {name: RESULTS[result] for result, name in declared}
    ops = [op for op in registry(extension) if op[0] in results]
    if missing := set(results) - {op[0] for op in ops}:
        sys.exit(f"{header} declares ops that the registry lacks: {', '.join(sorted(missing))}")
    every = [op[0] for op in ops]
    exported = [name for name in every if name not in WRAPPED]
    parts = [PREAMBLE, f"NAMES = {every!r}", f"__all__ = {exported!r}\n"]
    for name, names, defaults, summary in ops:
        parameters, arguments = [parameter(n, defaults) for n in names], list(names)
        if name in VARIADIC:
            parameters[-1], arguments[-1] = f"*{parameters[-1]}", f"spread({names[-1]})"
        if name in VARIANCES:
            parameters = [*parameters[:2], "*", *parameters[2:], "unbiased: bool | None = None"]
            arguments[names.index("correction")] = "correction_for(correction, unbiased)"
        result, call = results[name], f"apply({name!r}, {', '.join(arguments)})"
        if name in ORDERINGS:
            result, call = "Ordered", f"Ordered(*{call})"
        parts.append(
            f"\n@public\ndef {name}({', '.join(parameters)}) -> {result}:\n"
            f"    {summary!r}\n"
            f"    result: {result} = {call}\n"
            f"    return result\n"
        )
    Path(output).write_text("\n".join(parts))


if __name__ == "__main__":
    main(*sys.argv[1:])
