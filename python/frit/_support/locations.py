"""Where the user wrote an op, with the text of that file for dumps."""

import dis
import functools
import linecache
from types import CodeType, FrameType

from frit import _core

# After these, a value that the next store names is another statement's.
STATEMENT_ENDS = ("RETURN", "POP_", "YIELD", "FOR_ITER", "STORE_SUBSCR", "JUMP_BACKWARD")

sources: dict[str, tuple[list[str], _core.Source]] = {}


def printable(text: str) -> str:
    """A path's bytes need not be UTF-8."""
    return text.encode(errors="replace").decode()


def source_of(file: str) -> _core.Source:
    """Python's own cache has a new list of lines once it notices that the file has changed."""
    lines = linecache.getlines(file)
    if (known := sources.get(file)) is None or (lines and known[0] is not lines):
        known = sources[file] = lines, _core.Source(printable("".join(lines)))
    return known[1]


def location_at(place: str, name: str = "", op: str = "") -> _core.Location:
    """`place` is "file:line", or empty."""
    source = source_of(place.rpartition(":")[0])
    return _core.Location(printable(place), printable(name), op, source)


@functools.lru_cache(maxsize=1024)
def assigned_in(code: CodeType, file: str) -> list[str]:
    """For each instruction, the variable that its statement assigns, or else the function. Code
    objects are equal whatever their files."""
    linecache.checkcache(file)
    names, name = [code.co_name] * (len(code.co_code) // 2), code.co_name
    end = len(names)
    for each in reversed(list(dis.get_instructions(code))):
        if each.opname.startswith(STATEMENT_ENDS):
            name = code.co_name
        elif each.opname.startswith("STORE_") and isinstance(each.argval, str | tuple):
            name = each.argval if isinstance(each.argval, str) else each.argval[0]
        start = each.offset // 2
        names[start:end], end = [name] * (end - start), start
    return names


def location_of(frame: FrameType | None) -> _core.Location:
    if frame is None:
        return location_at("")
    file = frame.f_code.co_filename
    name = assigned_in(frame.f_code, file)[frame.f_lasti // 2]
    return location_at(f"{file}:{frame.f_lineno}", name)
