"""Follows the instructions of one running frame, with a model of its stack.

Python shows a trace function which instruction is next, but not its operands. An instruction that
has no rule here is taken to read all of them, so a new version of Python can only add guards.
"""

from __future__ import annotations

import dis
import functools
import operator
import os
import sys
import types
from collections.abc import Callable, Container, Sequence
from typing import Any

from frit._outside import kinds
from frit._outside.calls import Calls
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._outside.objects import MISSING, UNKNOWN
from frit._outside.uses import Computed, Opaque, Operand, Uses, evaluated
from frit._support.dtypes import is_dtype

# Their globals are none of the program's state, and they know how to test what they are given.
LIBRARIES = {"numpy", "torch", "jax", "paddle"}
STANDARD_FOLDERS = ("<frozen ", os.path.dirname(os.__file__))
SIGNS = {"+": operator.add, "-": operator.sub, "//": operator.floordiv, "%": operator.mod}

NULL = Operand()


def is_in_library(frame: types.FrameType) -> bool:
    library = kinds.library_of(frame.f_globals.get("__name__"))
    if library in sys.stdlib_module_names:
        return frame.f_code.co_filename.startswith(STANDARD_FOLDERS)
    return library in LIBRARIES


def hashed(keys: Sequence[Any], values: Sequence[Any]) -> Operand | None:
    """A dict, unless hashing its keys might run the user's code."""
    safe = all(is_plain(key) or isinstance(key, type) or is_dtype(key) for key in keys)
    return Operand(dict(zip(keys, values, strict=True))) if safe else None


DISPLAYS: dict[str, Callable[[list[Any]], Operand | None]] = {
    "TUPLE": lambda items: Operand(tuple(items)),
    "LIST": Operand,
    "SET": lambda items: hashed(items, items),
    "MAP": lambda items: hashed(items[::2], items[1::2]),
    "CONST_KEY_MAP": lambda items: hashed(items[-1], items[:-1]),
}

# The rule for an instruction is the first whose prefix its name has.
RULES = {
    "load_local": ("LOAD_FAST", "STORE_FAST"),
    "constant": ("LOAD_CONST", "LOAD_SMALL_INT"),
    "load_free": ("LOAD_DEREF",),
    "load_global": ("LOAD_GLOBAL", "LOAD_NAME"),
    "load_attribute": ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"),
    "load_from_super": ("LOAD_SUPER_ATTR",),
    "import_module": ("IMPORT_NAME",),
    "push_null": ("PUSH_NULL",),
    "store_variable": ("STORE_GLOBAL", "STORE_DEREF"),
    "store_attribute": ("STORE_ATTR",),
    "store_item": ("STORE_SUBSCR", "STORE_SLICE"),
    "subscript": ("BINARY_SUBSCR", "BINARY_SLICE"),
    "operate": ("BINARY_OP", "COMPARE_OP"),
    "compare_identity": ("IS_OP",),
    "contains": ("CONTAINS_OP",),
    "name_keywords": ("KW_NAMES",),
    "nothing": ("PRECALL", "COPY_FREE_VARS"),
    "copy": ("COPY",),
    "swap": ("SWAP",),
    "format": ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"),
    "build": ("BUILD_", "LIST_TO_TUPLE", "CALL_INTRINSIC"),
    "call": ("CALL",),
    "add_to_display": ("LIST_", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_"),
    "take_apart": ("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_"),
    "next_item": ("FOR_ITER",),
    "enter_handler": ("PUSH_EXC_INFO",),
    "test": (
        *("TO_BOOL", "UNARY_NOT", "JUMP_IF_", "POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE"),
        *(f"POP_JUMP_{way}WARD_IF_{x}" for way in ("FOR", "BACK") for x in ("TRUE", "FALSE")),
    ),
    "make_function": ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"),
    "replace_top": ("YIELD_VALUE", "END_SEND", "BEFORE_"),
    "shuffle": (
        *("POP_", "JUMP", "NOP", "NOT_TAKEN", "RESUME", "RETURN_", "END_FOR", "MAKE_CELL", "SEND"),
        *("LOAD_CLOSURE", "LOAD_SPECIAL", "LOAD_COMMON", "STORE_NAME", "DELETE_FAST"),
    ),
}


@functools.cache
def rule_for(opname: str) -> Callable[[Frame], None]:
    rule = next((rule for rule, names in RULES.items() if opname.startswith(names)), "unknown")
    method: Callable[[Frame], None] = getattr(Frame, rule)
    return method


@functools.lru_cache(maxsize=1024)
def instructions_of(code: types.CodeType) -> dict[int, dis.Instruction]:
    """By offset. A prefix stands for the instruction that it extends."""
    found: dict[int, dis.Instruction] = {}
    offsets = []
    for instruction in dis.get_instructions(code):
        offsets.append(instruction.offset)
        if instruction.opname != "EXTENDED_ARG":
            found |= dict.fromkeys(offsets, instruction)
            offsets = []
    return found


class Frame:
    def __init__(self, uses: Uses, frame: types.FrameType) -> None:
        self.uses, self.objects, self.calls = uses, uses.objects, Calls(uses)
        self.frame: Any = None
        self.instructions = instructions_of(frame.f_code)
        self.is_users = not is_in_library(frame)
        self.stack: list[Operand] = []
        self.keywords: tuple[str, ...] = ()
        # The instruction under way, what is left to do when it ends, and its result so far.
        self.now: Any = None
        self.offset = -1
        self.finish: Callable[[dis.Instruction], None] | None = None
        self.result: Operand | None = None

    def step(self, frame: types.FrameType) -> None:
        self.frame, self.uses.in_users_code = frame, self.is_users
        offset, before = frame.f_lasti, self.offset
        following, self.offset = self.instructions[offset], offset
        if following is self.now and before < offset:
            return
        if (finish := self.finish) is not None:
            self.finish = None
            finish(following)
        self.now, self.result, self.objects.last = following, None, None
        rule_for(following.opname)(self)

    def read_lines(self, frame: types.FrameType, lines: Container[int | None] | None) -> None:
        """These lines, or all, will run unwatched, so whatever they name is taken to be read."""
        self.frame = frame
        values = list(self.uses.things(self.stack).values())
        attributes = set()
        for instruction in self.instructions.values():
            name, opname, where = instruction.argval, instruction.opname, instruction.positions
            if lines is not None and where is not None and where.lineno not in lines:
                continue
            if opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                values.append(self.global_variable(name))
            elif opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                attributes.add(name)
            elif opname == "LOAD_DEREF":
                values.append(self.free_variable(name))
            elif "LOAD_FAST" in opname:
                values += map(self.local, name if isinstance(name, tuple) else (name,))
        self.uses.read_named(values, attributes)
        self.stack, self.now, self.finish, self.result = [], None, None, Opaque()

    def suspend(self) -> None:
        """The frame holds this, so a reference back would keep its arrays alive."""
        self.frame = self.finish = None

    def receive(self, value: Any) -> None:
        """Python code that the instruction under way has run gives this value."""
        result = self.result
        if type(result) is Computed:
            result.value = value
        elif type(result) is Opaque:
            result.things = result.things | self.uses.opaque([Operand(value)]).things
            # As in `sum(values)`, or a call of a function that was not known.
            result.value = value if kind_of(value) is Kind.TRACED else UNKNOWN
        elif type(result) is Operand and not result.known:
            result.things = result.things | self.objects.within(value)

    def effect(self, following: dis.Instruction | None = None) -> int:
        jumped = following is not None and self.jumped_to(following)
        return dis.stack_effect(self.now.opcode, self.now.arg, jump=jumped)

    def jumped_to(self, following: dis.Instruction) -> bool:
        at = self.now.offset + 2
        while at not in self.instructions and at < following.offset:
            at += 2
        return self.instructions.get(at) is not following

    def pop(self, count: int) -> list[Operand]:
        start = len(self.stack) - count
        if start < 0:
            self.stack[:0] = [Operand() for _ in range(-start)]
            start = 0
        popped = self.stack[start:]
        del self.stack[start:]
        return popped

    def top(self, depth: int = 1) -> Operand:
        popped = self.pop(depth)
        self.stack += popped
        return popped[0]

    def push(self, result: Operand, count: int = 1) -> None:
        """Any place beyond the first is for a call's `self`."""
        result.source = result.source or self.objects.last
        self.stack += [NULL] * (count - 1) + [result]
        self.result = result

    def local(self, name: str) -> Any:
        return self.frame.f_locals.get(name, UNKNOWN)

    # Rules.

    def nothing(self) -> None:
        pass

    def unknown(self) -> None:
        effect = self.effect()
        if self.now.opname.startswith(("STORE_", "DELETE_")):
            self.uses.reads_all(self.pop(-effect))
        elif self.now.opname.startswith("UNARY_"):
            self.push(self.uses.operate(self.pop(1)))
        else:
            result = self.uses.reads_all(self.pop(max(1 - effect, 1)))
            self.stack += [result] * max(1 + effect, 1)

    def shuffle(self) -> None:
        def finish(following: dis.Instruction) -> None:
            effect = self.effect(following)
            self.pop(max(-effect, 0))
            self.stack += [Operand() for _ in range(effect)]

        self.finish = finish

    def replace_top(self) -> None:
        self.pop(max(1 - self.effect(), 1))
        self.stack += [Operand() for _ in range(max(1 + self.effect(), 1))]

    def make_function(self) -> None:
        self.stack.append(self.pop(1 - self.effect())[-1])

    def enter_handler(self) -> None:
        self.stack = []

    def constant(self) -> None:
        self.stack.append(Operand(self.now.argval))

    def push_null(self) -> None:
        self.stack.append(NULL)

    def copy(self) -> None:
        operand = self.top(self.now.arg)
        operand.source = None
        self.stack.append(operand)

    def swap(self) -> None:
        popped = self.pop(self.now.arg)
        self.stack += [popped[-1], *popped[1:-1], popped[0]]

    def load_local(self) -> None:
        """Loads or stores one local variable, or two."""
        names = self.now.argval if isinstance(self.now.argval, tuple) else (self.now.argval,)
        stores = self.now.opname.count("STORE")
        if not stores:
            self.stack += [Operand(self.local(name)) for name in names]
            return
        stored = self.pop(stores)[::-1]

        def finish(_: dis.Instruction) -> None:
            for operand, name in zip(stored, names, strict=False):
                if operand.things:
                    self.uses.check_origin(self.local(name), operand)
            self.stack += [Operand(self.local(name)) for name in names[stores:]]

        self.finish = finish

    def free_variable(self, name: str) -> Any:
        if name in self.frame.f_code.co_freevars:
            self.objects.free_variable(name, self.frame.f_locals.get(name, MISSING))
        return self.local(name)

    def load_free(self) -> None:
        self.push(Operand(self.free_variable(self.now.argval)))

    def global_variable(self, name: str) -> Any:
        table = self.frame.f_globals
        is_builtin = name not in table and name in self.frame.f_builtins
        guarded = (self.is_users and not is_builtin) or table.get(name) is os.environ
        value = self.objects.global_variable(table, name) if guarded else table.get(name, MISSING)
        return self.frame.f_builtins.get(name, UNKNOWN) if value is MISSING else value

    def load_global(self) -> None:
        name = self.now.argval
        value = self.local(name) if self.now.opname == "LOAD_NAME" else UNKNOWN
        self.push(Operand(self.global_variable(name) if value is UNKNOWN else value), self.effect())

    def load_attribute(self) -> None:
        keeps = self.now.opname == "IMPORT_FROM"
        owner = self.top() if keeps else self.pop(1)[0]
        self.push(self.uses.attribute(owner, self.now.argval), 1 if keeps else 1 + self.effect())

    def load_from_super(self) -> None:
        function, *arguments = self.pop(3)
        owner = self.calls.call(function, arguments, ())
        self.push(self.uses.attribute(owner, self.now.argval), 3 + self.effect())

    def import_module(self) -> None:
        level, names = (operand.value for operand in self.pop(2))
        name = self.now.argval if names else self.now.argval.partition(".")[0]
        if level:
            package = self.frame.f_globals["__package__"].rsplit(".", level - 1)[0]
            name = f"{package}.{name}".rstrip(".")
        self.finish = lambda _: self.stack.append(Operand(sys.modules.get(name, UNKNOWN)))

    def store_variable(self) -> None:
        (value,), name = self.pop(1), self.now.argval
        if self.now.opname == "STORE_GLOBAL":
            table = self.objects.fixed(self.frame.f_globals, "globals()").value
            self.objects.write_item(table, name, value.source)
            return
        if name in self.frame.f_code.co_freevars:
            self.objects.write_free_variable(
                name, self.frame.f_locals.get(name, MISSING), value.source
            )
        self.finish = lambda _: self.uses.check_origin(self.local(name), value)

    def store_attribute(self) -> None:
        value, owner = self.pop(2)
        if not owner.known or kind_of(owner.value) is Kind.ARRAY:
            self.uses.opaque([owner])
        else:
            self.objects.write_attribute(owner.value, self.now.argval, value.source)

    def pop_key(self) -> Operand:
        if not self.now.opname.endswith("SLICE"):
            return self.pop(1)[0]
        bounds = self.pop(2)
        return evaluated(slice, bounds) or Operand(things=self.uses.things(bounds))

    def store_item(self) -> None:
        key = self.pop_key()
        value, container = self.pop(2)
        self.uses.store_item(value, container, key)

    def subscript(self) -> None:
        key = self.pop_key()
        self.push(self.uses.subscript(self.pop(1)[0], key))

    def operate(self) -> None:
        sign = self.now.argrepr.removeprefix("bool(").removesuffix(")")
        if sign == "[]":
            return self.subscript()
        a, b = self.pop(2)
        arithmetic = operator.mul if type(a.value) is type(b.value) is int and sign == "*" else None
        arithmetic = arithmetic or SIGNS.get(sign.removesuffix("="))
        result = (arithmetic and evaluated(arithmetic, [a, b])) or self.uses.operate([a, b], sign)
        self.objects.last = a.source
        self.push(result)

    def compare_identity(self) -> None:
        self.push(self.uses.compare_identity(*self.pop(2)))

    def contains(self) -> None:
        self.push(self.uses.contains(*self.pop(2)))

    def test(self) -> None:
        self.uses.truth(self.top())
        self.shuffle() if "JUMP" in self.now.opname else self.replace_top()

    def name_keywords(self) -> None:
        self.keywords = self.frame.f_code.co_consts[self.now.arg]

    def call(self) -> None:
        opname = self.now.opname
        starred = opname == "CALL_FUNCTION_EX"
        count = 1 - self.effect() if starred else self.now.arg + 2 + (opname == "CALL_KW")
        callee, *arguments = [x for x in self.pop(count) if x is not NULL] or [Operand()]
        keywords, self.keywords = (
            arguments.pop().value if opname == "CALL_KW" else self.keywords,
            (),
        )
        if starred:
            arguments = [self.uses.moved([x]) for x in arguments]
        elif callee.value is super and not arguments:
            first = self.frame.f_code.co_varnames[0]
            arguments = [Operand(self.local("__class__")), Operand(self.local(first))]
        elif callee.value is globals:
            return self.push(Operand(self.objects.fixed(self.frame.f_globals, "globals()").value))
        self.push(self.calls.call(callee, arguments, None if starred else keywords))

    def format(self) -> None:
        operands = self.pop(1 - self.effect())
        # A conversion to text is what formatting does anyway.
        plain = "repr" not in self.now.argrepr and "ascii" not in self.now.argrepr
        self.push((plain and evaluated(format, operands)) or self.uses.reads_all(operands))

    def build(self) -> None:
        operands = self.pop(1 - self.effect())
        what = self.now.opname.removeprefix("BUILD_")
        result = None
        if what in DISPLAYS and all(x.known for x in operands):
            result = DISPLAYS[what]([x.value for x in operands])
        elif what == "SLICE":
            result = evaluated(slice, operands)
        elif what == "STRING":
            result = evaluated(lambda *x: "".join(x), operands)
        elif "POSITIVE" in self.now.argrepr:
            result = self.uses.operate(operands)
        self.push(result or Operand(things=self.uses.things(operands)))

    def add_to_display(self) -> None:
        added = self.pop(-self.effect())
        whole = self.now.opname.endswith(("EXTEND", "UPDATE", "MERGE"))
        things = self.uses.moved(added).things if whole else self.uses.things(added)
        display = self.top(self.now.arg)
        if display.known:
            display.value, display.things = UNKNOWN, self.uses.things([display])
        display.things.update(things)

    def take_apart(self) -> None:
        items = self.uses.moved(self.pop(1))
        self.stack += [items] * (1 + self.effect())
        self.result = items

    def next_item(self) -> None:
        iterator = self.top()
        if iterator.known:
            self.stack[-1] = iterator = self.uses.moved([iterator])
        item = self.result = Operand(things=iterator.things)

        def finish(following: dis.Instruction) -> None:
            if not self.jumped_to(following) or following.opname == "END_FOR":
                self.stack.append(item)
            elif following.opname != "POP_ITER":
                self.pop(1)

        self.finish = finish
