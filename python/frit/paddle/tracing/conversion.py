"""Rewrites Python's `if`, `while` and `for` as Paddle's, with Paddle's own source transformers.

Paddle would compile the result in a file of its own, with a copy of the function's globals and
closure, which goes stale. Here it keeps the function's own, and its file and line numbers.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import inspect
import itertools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import paddle
from paddle.jit import dy2static
from paddle.jit.dy2static import convert_operators as operators
from paddle.jit.dy2static.utils import ORIGIN_INFO, TransformOptions, patch_method_guard
from paddle.utils import gast

from frit.paddle.program import Untraceable
from frit.paddle.tracing.names import is_users
from frit.paddle.tracing.numbers import either, of_sizes, shape_of
from frit.paddle.tracing.trees import is_value


def length(x: Any) -> Any:
    found = operators.convert_len(x)
    return found.reshape([]) if is_value(found) and found.ndim else found


def step(iterator: Any, *default: Any) -> Any:
    if paddle.pir.get_current_insertion_point().block().parent_op.name() != "builtin.module":
        raise Untraceable("it calls next() in a loop or a branch on tensors")
    return next(iterator, *default)


def loop(condition: Any, body: Any, *args: Any, **kwargs: Any) -> None:
    """It runs in Python until its condition is a tensor, as it is after a `break` on one."""
    while not is_value(running := condition()):
        if not running:
            return
        body()
    operators.convert_while_loop(condition, body, *args, **kwargs)


BUILTINS: dict[Any, Any] = {
    min: of_sizes(min, functools.partial(functools.reduce, paddle.minimum)),
    max: of_sizes(max, functools.partial(functools.reduce, paddle.maximum)),
    math.sqrt: of_sizes(math.sqrt, lambda sizes: sizes[0].astype("float32").sqrt()),
    len: length,
    next: step,
    zip: operators.convert_zip,
    range: operators.convert_range,
    enumerate: operators.convert_enumerate,
}
HELPERS, NAME = "_jst", "_converted"
UNCONVERTIBLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def statements(node: Any) -> Iterator[Any]:
    for part in "body", "handlers", "orelse", "finalbody":
        children = getattr(node, part, None)
        for child in children if isinstance(children, list) else ():
            yield child
            yield from statements(child)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


@functools.lru_cache(maxsize=1024)
def converted_code(code: types.CodeType, file: str) -> types.CodeType | None:
    """None if there is no source. Codes in different files may be equal, so the file is a key."""
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        return None
    # Dedenting would change a string of several lines.
    is_indented = lines[0][0].isspace()
    tree = gast.parse("if 1:\n" * is_indented + "".join(lines))
    tree.body = tree.body[0].body if is_indented else tree.body
    tree.body[0].decorator_list = []
    for statement in statements(tree):
        setattr(statement, ORIGIN_INFO, statement.lineno + first - 1 - is_indented)
    tree = dy2static.DygraphToStaticAst().get_static_ast(tree)

    parsed = ast.parse(dy2static.ast_to_source_code(tree))
    line = first
    for old, new in zip(statements(tree), statements(parsed), strict=False):
        line = getattr(old, ORIGIN_INFO, line)
        for node in ast.walk(new):
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return compiled_like(code, parsed.body[0], file)


def compiled_like(code: types.CodeType, function: Any, file: str) -> types.CodeType:
    """In a function that makes the same cells, and a class that mangles private names alike."""
    scopes = itertools.pairwise(code.co_qualname.split("."))
    classes = [name for name, inner in scopes if "<locals>" not in (name, inner)]
    lines = [f"def _outer({', '.join([HELPERS, *code.co_freevars])}):", " if 1: pass"]
    if classes:
        lines[1:] = [f" global {classes[-1]}" * (classes[-1] not in code.co_freevars)]
        lines.append(f" class {classes[-1]}: pass")
    outer: Any = ast.parse("\n".join(lines))
    function.name, outer.body[0].body[-1].body = NAME, [function]
    compiled = compile(outer, file, "exec")
    return next(x for x in codes_in(compiled) if x.co_name == NAME).replace(co_name=code.co_name)


def is_raised_by_user(error: Exception) -> bool:
    """By a `raise` statement, as opposed to a failure of tracing."""
    last: Any = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and is_users(last.tb_frame.f_globals.get("__name__"))


class Raised(BaseException):
    """A branch has turned out to raise an error, so tracing must start again."""


class Conversion:
    def __init__(self) -> None:
        self.raising: set[types.CodeType] = set()
        """The program assumes that these branches are not taken, and checks it."""
        ours = {
            "Call": self.converted,
            "IfElse": self.branch,
            # Paddle does not mark the calls of these.
            "Ld": lambda x: BUILTINS[x] if x is min or x is max or x is next else x,
            "Or": functools.partial(either, True, operators.convert_logical_or),
            "And": functools.partial(either, False, operators.convert_logical_and),
            "While": loop,
            "Shape": lambda x: shape_of(x) if is_value(x) else x.shape,
        }
        self.helpers = types.CellType(types.SimpleNamespace(**vars(dy2static) | ours))

    def converted(self, function: Any) -> Any:
        cls = type(function)
        if cls in (type, types.BuiltinFunctionType):
            return BUILTINS.get(function, function)
        if cls is types.FunctionType:
            return self.converted_function(function)
        if cls is types.MethodType:
            return types.MethodType(self.converted(function.__func__), function.__self__)
        if cls is functools.partial:
            return cls(self.converted(function.func), *function.args, **function.keywords)
        if cls.__name__ == "StaticFunction" and hasattr(function, "dygraph_function"):
            plain = function.dygraph_function
            owner = getattr(function, "class_instance", None)
            return self.converted(plain if owner is None else plain.__get__(owner))
        call = getattr(cls, "__call__", None)  # noqa: B004
        if type(call) is types.FunctionType and is_users(call.__module__):
            return types.MethodType(self.converted(call), function)
        return function

    def converted_function(self, function: Any) -> Any:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not is_users(function.__globals__.get("__name__")):
            # A library's decorator, such as `no_grad`, has the user's function in a cell.
            if (inner := getattr(function, "__wrapped__", None)) is None:
                return function
            for name, cell in cells.items():
                with contextlib.suppress(ValueError):
                    if cell.cell_contents is inner:
                        cells[name] = types.CellType(self.converted(inner))
        elif (
            HELPERS in cells
            or code.co_name == "<lambda>"
            or code.co_flags & UNCONVERTIBLE
            or not TransformOptions.check_fn_need_transform(
                function, TransformOptions.ToStaticMode.AST
            )
            or (code := converted_code(code, code.co_filename)) is None
        ):
            return function
        cells[HELPERS] = self.helpers
        closure = tuple(cells[name] for name in code.co_freevars)
        result = types.FunctionType(
            code, function.__globals__, None, function.__defaults__, closure
        )
        result.__kwdefaults__ = function.__kwdefaults__
        return result

    @contextlib.contextmanager
    def of_layers(self) -> Iterator[None]:
        """Paddle's own layers are not converted, but may call the user's."""
        call = paddle.nn.Layer.__call__

        def converting(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if paddle.in_dynamic_mode():
                return call(layer, *args, **kwargs)
            with patch_method_guard(layer, "forward", self.converted(layer.forward)):
                return call(layer, *args, **kwargs)

        with mock.patch.object(paddle.nn.Layer, "__call__", converting):
            yield

    def branch(self, flag: Any, then: Any, otherwise: Any, *args: Any, **kwargs: Any) -> Any:
        if is_value(flag):
            for avoided, taken, holds in (then, otherwise, False), (otherwise, then, True):
                if avoided.__code__ in self.raising:
                    truth = paddle.cast(flag, "bool")
                    operators.convert_assert(truth if holds else paddle.logical_not(truth))
                    return taken()
            then, otherwise = self.watched(then), self.watched(otherwise)
        return operators.convert_ifelse(flag, then, otherwise, *args, **kwargs)

    def watched(self, branch: Any) -> Callable[[], Any]:
        def run() -> Any:
            try:
                return branch()
            except Exception as error:
                if not is_raised_by_user(error):
                    raise
                self.raising.add(branch.__code__)
                raise Raised from None

        return run
