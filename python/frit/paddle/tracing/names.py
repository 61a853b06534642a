"""The names that a function's code may read, as its bytecode shows them."""

import dis
import functools
import itertools
import sys
import types
from typing import Any, NamedTuple

from frit._outside.kinds import library_of

LIBRARIES = {"paddle", "frit", "numpy", "scipy", "torch", "jax", *sys.stdlib_module_names}
VARIABLE_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}
ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"}
# These give nothing back, so what they change has no bearing on a result.
COLLECTING = {"append", "appendleft", "extend", "add"}
# With these, a function can read any attribute.
REFLECTING = {"getattr", "vars", "__dict__", "attrgetter", "asdict"}


def is_users(module_name: Any) -> bool:
    return library_of(module_name) not in LIBRARIES


class Names(NamedTuple):
    """To assign a name, or update it as in `calls += 1` and `log.append(x)`, is not to read it."""

    variables: frozenset[str]
    """The globals and cells that it reads."""
    attributes: frozenset[str]
    """Those that it reads, or could by `getattr` with one of its strings."""
    named: frozenset[str]
    """All, whether read or not."""


def start_of(instruction: dis.Instruction) -> tuple[int | None, ...]:
    at = instruction.positions
    return (at.lineno, at.col_offset) if at and at.col_offset is not None else (instruction.offset,)


def updates_in(instructions: list[dis.Instruction]) -> set[tuple[int | None, ...]]:
    """Where each statement starts that only updates something. Its target starts there too."""
    pairs = itertools.pairwise(instructions)
    statements = {
        start_of(x) for x, after in pairs if (x.opname, after.opname) == ("CALL", "POP_TOP")
    }
    collects = {
        start_of(x) for x in instructions if x.opname in ATTRIBUTE_LOADS and x.argval in COLLECTING
    }
    in_place = {start_of(x) for x in instructions if x.opname == "BINARY_OP" and "=" in x.argrepr}
    return (statements & collects) | in_place


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    updates = updates_in(instructions)
    loads = [x for x in instructions if "LOAD" in x.opname and start_of(x) not in updates]
    strings = {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
    own = Names(
        frozenset(x.argval for x in loads if x.opname in VARIABLE_LOADS),
        frozenset(x.argval for x in loads if x.opname in ATTRIBUTE_LOADS) | strings,
        frozenset([*code.co_names, *code.co_freevars, *strings]),
    )
    inner = [names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return Names(*(frozenset().union(*sets) for sets in zip(own, *inner, strict=True)))
