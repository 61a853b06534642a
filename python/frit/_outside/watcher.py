"""Runs a function under Python's trace hook, to see what it reads from outside."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from frit._core import Error
from frit._outside import kinds
from frit._outside.arrays import Arrays
from frit._outside.frames import Frame
from frit._outside.objects import Objects
from frit._outside.uses import Operand, Settled, Uses
from frit._values.trace import Source

# Code that runs this many instructions and calls none of frit's is only computing constants.
PATIENCE = 20_000


@dataclass
class Pace:
    """Watching an instruction costs a hundred times more than running it. So lines that only
    compute run unwatched, and all that they name is taken to be read."""

    ops: int = 0
    count: int = 0
    lines: set[int | None] = field(default_factory=set)
    unwatched: set[int | None] = field(default_factory=set)
    met: dict[int, Any] | None = None
    """The objects that were its local variables when all of its lines were taken to have run."""


def torch_random_state() -> Any:
    torch = sys.modules.get("torch")
    return None if torch is None else torch.get_rng_state().numpy().tobytes()


class Watcher:
    def __init__(self, function: Any, arguments: Sequence[Any], names: Sequence[str]) -> None:
        """`arguments` are the call's static ones."""
        self.objects = Objects(function, arguments, names)
        self.arrays = Arrays(self.objects)
        self.uses = Uses(self.objects, self.arrays)
        self.guards = self.objects.guards
        self.paces: dict[types.CodeType, Pace] = {}
        self.lists: set[int] = set()
        self.ops = 0
        self.paused = 0
        self.debugger: Any = None

    def run(self, call: Callable[[], Any]) -> Any:
        self.debugger, hook, drawn = sys.gettrace(), self.enter, torch_random_state()
        # Python 3.12 reports instructions only if some frame has asked before the hook is set.
        sys._getframe().f_trace_opcodes = self.debugger is None
        sys.settrace(hook)
        try:
            result = call()
        except BaseException:
            # An error that the hook raises also removes it.
            sys.settrace(sys.gettrace() or hook)
            raise
        finally:
            if sys.gettrace() == hook:
                sys.settrace(self.debugger)
            else:
                self.guards.give_up("a debugger took over while it was traced")
            self.paused += 1
        if drawn is not None and drawn != torch_random_state():
            self.guards.give_up("it draws from PyTorch's generator; pass the values as an argument")
        self.objects.finish()
        return result

    def found_outside(self, value: Any) -> bool:
        return id(value) in self.objects.places

    def finish(self, arguments: list[Any], returned: Sequence[Any]) -> None:
        """`returned` has the objects that every call will give back as they are."""
        for value in returned:
            self.objects.pin(value)
        self.arrays.finish()
        # Otherwise the state could come back to what the trace saw, and the change would be missed.
        if self.guards.why_once is None and (name := self.objects.changed_by_trace(arguments)):
            self.guards.give_up(f"it changes {name}, which it also reads")

    def require_empty(self, changes: list[Any], name: str) -> None:
        """For state of frit's own, whose code is not watched."""
        if id(changes) not in self.lists:
            self.lists.add(id(changes))
            self.guards.require(self.guards.fixed(changes, name), operator.eq, [])

    def source(self, array: Any) -> Source:
        self.paused += 1
        try:
            return self.arrays.source(array)
        finally:
            self.paused -= 1

    def enter(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        theirs = None
        if self.debugger is not None:
            theirs = self.debugger(frame, event, argument)
            sys.settrace(self.enter)
        if self.paused:
            return theirs
        resumed = frame.f_trace
        if type(resumed) is Hook and resumed.watcher is self:
            return resumed
        if kinds.is_frits(frame.f_code):
            self.ops += 1
            return Hook(self, frame, theirs) if watched_caller(frame) else theirs
        caller = watched_caller(frame)
        is_settled = caller and caller.model and type(caller.model.result) is Settled
        if is_settled or frame.f_code.co_filename.startswith("<frozen importlib"):
            return Pause(self, frame, theirs)
        pace = self.paces.get(frame.f_code)
        if pace is None or pace.ops != self.ops:
            pace = self.paces[frame.f_code] = Pace(self.ops)
        if pace.unwatched and not (caller and caller.watching):
            self.read_unwatched(frame, pace)
            return theirs
        return Hook(self, frame, theirs, (Frame(self.uses, frame), pace))

    def read_unwatched(self, frame: types.FrameType, pace: Pace) -> None:
        """A helper that unwatched lines call many times mostly gets nothing new but numbers."""
        given = {id(x): x for x in frame.f_locals.values() if not isinstance(x, kinds.SCALARS)}
        if pace.met is None or not given.keys() <= pace.met.keys():
            pace.met = given
            Frame(self.uses, frame).read_lines(frame, None)


def watched_caller(frame: types.FrameType) -> Hook | None:
    hook = frame.f_back and frame.f_back.f_trace
    return hook if type(hook) is Hook and hook.model is not None else None


class Hook:
    """The trace function of one frame. It passes a debugger's events on."""

    def __init__(
        self,
        watcher: Watcher,
        frame: types.FrameType,
        theirs: Any,
        watch: tuple[Frame, Pace] | None = None,
    ) -> None:
        self.watcher, self.theirs = watcher, theirs
        self.model = None if watch is None else watch[0]
        self.pace = Pace() if watch is None else watch[1]
        frame.f_trace = self
        self.watching = frame.f_trace_opcodes = watch is not None
        frame.f_trace_lines = theirs is not None

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if self.theirs is not None and event != "opcode":
            self.theirs = self.theirs(frame, event, argument) or self.theirs
        if self.watcher.paused:
            return self
        try:
            if event == "opcode":
                self.step(frame)
            elif event == "return":
                self.leave(frame, argument)
            elif event == "line" and self.model and frame.f_lineno not in self.pace.unwatched:
                self.set_pace(frame, True)
        except Error:
            raise
        except Exception as error:
            where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            self.watcher.guards.give_up(f"frit cannot tell what {where} reads ({error!r})")
        return self

    def step(self, frame: types.FrameType) -> None:
        if self.model is None or not self.watching:
            return
        pace = self.pace
        if pace.ops != self.watcher.ops:
            pace = self.pace = self.watcher.paces[frame.f_code] = Pace(self.watcher.ops)
        pace.count += 1
        if pace.count > PATIENCE // 2:
            pace.lines.add(frame.f_lineno)
        if pace.count == PATIENCE:
            pace.unwatched |= pace.lines
            pace.count, pace.lines = 0, set()
        if not pace.unwatched or frame.f_lineno not in pace.unwatched:
            self.model.step(frame)
        else:
            self.set_pace(frame, False)

    def set_pace(self, frame: types.FrameType, watching: bool) -> None:
        assert self.model is not None
        self.watching = frame.f_trace_opcodes = watching
        frame.f_trace_lines = self.theirs is not None or not watching
        if not watching:
            self.model.read_lines(frame, self.pace.unwatched)

    def leave(self, frame: types.FrameType, value: Any) -> None:
        code = frame.f_code
        if code.co_name == "__init__" and code.co_argcount:
            value = frame.f_locals.get(code.co_varnames[0])
        if (caller := watched_caller(frame)) is not None and caller.model is not None:
            caller.model.receive(value)
        else:
            self.watcher.uses.by_frit([Operand(value)])
        if self.model is not None:
            self.model.suspend()


class Pause(Hook):
    """Watches nothing until its frame ends, such as what a module reads while it is imported."""

    def __init__(self, watcher: Watcher, frame: types.FrameType, theirs: Any) -> None:
        super().__init__(watcher, frame, theirs)
        watcher.paused += 1

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        self.watcher.paused -= event == "return"
        return self
