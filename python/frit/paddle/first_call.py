"""The first call of a kind: finds the most general trace that does what dynamic mode does.

Paddle's tracer can give a wrong program with no error, as where its own code computes with the -1
of an unknown size. So each trace is rehearsed, op by op in Paddle, and compared with the function's
own run. That run is the only one whose effects stay.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from frit._core import Error
from frit._outside.objects import same_value
from frit.paddle import eager
from frit.paddle.calls import Call, Shapes
from frit.paddle.compiled import Compiled
from frit.paddle.program import Untraceable, is_inexact
from frit.paddle.region import Setting
from frit.paddle.tracing import Traced, trace
from frit.paddle.tracing.lending import stored_in
from frit.paddle.tracing.state import State
from frit.paddle.tracing.trees import Hole, leaves_of

NOT_RUN: Any = object()

# Relative to the largest element. The same kernels compute both sides, but static mode spells some
# functions with other ops.
TOLERANCE = 1e-3
TOLERANCES = {paddle.float64: 1e-9, paddle.float16: 5e-2, paddle.bfloat16: 5e-2}


class Differs(Error):
    pass


class Overlaps(Untraceable):
    """A fault of this call's tensors, which says nothing of other calls."""


def random_state() -> list[tuple[str, Any]]:
    return [(device, paddle.get_rng_state(device)) for device in {"cpu", paddle.get_device()}]


@contextlib.contextmanager
def drawing_from(state: list[tuple[str, Any]]) -> Iterator[None]:
    """Afterwards Paddle's generators are as they were before."""
    now = random_state()
    try:
        for device, each in state:
            paddle.set_rng_state(each, device)
        yield
    finally:
        for device, each in now:
            paddle.set_rng_state(each, device)


def are_close(ours: Any, theirs: Any) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    tolerance = TOLERANCES.get(ours.dtype, TOLERANCE)
    if ours.dtype in (paddle.float16, paddle.bfloat16):
        ours, theirs = ours.detach().astype("float32"), theirs.detach().astype("float32")
    a, b = ours.numpy(), theirs.numpy()
    if (are_equal := bool(np.array_equal(a, b))) or a.dtype.kind not in "fc":
        return are_equal
    largest = np.abs(b).max(initial=0, where=np.isfinite(b))
    return bool(np.allclose(a, b, rtol=0, atol=tolerance * largest, equal_nan=True))


def is_number(ours: Any, theirs: Any) -> bool:
    if ours.size != 1 or type(number := ours.item()) is not type(theirs):
        return False
    if isinstance(theirs, float):
        return bool(np.isclose(number, theirs, TOLERANCE, 0, equal_nan=True))
    return bool(number == theirs)


@dataclass
class Success:
    compiled: Compiled
    shapes: Shapes
    """Of the call's tensors and then the state's, as they were traced."""
    result: Any


class FirstCall:
    def __init__(
        self, call: Call, state: State, found: list[Any], setting: Setting, denied: frozenset[str]
    ) -> None:
        """`found` has the values that the state's guards find."""
        self.call, self.state, self.found, self.setting = call, state, found, setting
        self.denied = denied
        self.tensors = call.tensors + [x.value for x in state.tensors]
        self.versions = [x.inplace_version for x in self.tensors]
        self.drawn = random_state()
        self.reference = NOT_RUN
        self.has_effects = False

    def dynamic(self) -> Any:
        """The function's result. It runs only once."""
        if self.reference is NOT_RUN:
            self.reference = self.call.dynamic()
        return self.reference

    def search(self, choices: Iterator[Shapes]) -> Success | Exception:
        """Only an error of the function's own is raised."""
        failure: Exception = Untraceable()
        for shapes in choices:
            try:
                traced = trace(
                    self.call.function, self.call.invoke, self.state, self.tensors, shapes
                )
                self.has_effects = bool(traced.written or traced.stores)
                expected = self.rehearse(traced)
                compiled = Compiled(traced)
                if compiled.overlaps(self.tensors):
                    return Overlaps("it writes to a tensor that shares its memory with another")
                # Dynamic mode is about to change what it reads.
                results = self.compute(compiled) if self.has_effects else None
            except Untraceable as error:
                return error
            except Exception as error:
                failure = failure if isinstance(failure, Differs) else error
                continue
            self.dynamic()
            try:
                compiled.numbers = self.check(traced, expected)
                del expected
                results = results or self.compute(compiled)
                self.check_gradients(traced, results)
                return Success(compiled, shapes, compiled.returned(results, self.tensors)[0])
            except Exception as error:
                failure = error
            if self.has_effects or self.versions != [x.inplace_version for x in self.tensors]:
                break
        return failure

    def rehearse(self, traced: Traced) -> list[Any]:
        values = dict(zip(traced.block.arguments, self.tensors, strict=True))
        with drawing_from(self.drawn), paddle.no_grad():
            eager.rehearsal(traced.block)(values)
        return [values[x] for x in traced.block.results]

    def compute(self, compiled: Compiled) -> list[Any]:
        compiled.schedule(self.tensors, self.setting, self.denied)
        with drawing_from(self.drawn):
            return compiled.compute(self.tensors)

    def pairs(self, traced: Traced) -> Iterator[tuple[Any, Any]]:
        """Each leaf that the trace returns, stores or writes, with dynamic mode's."""
        stored = [stored_in(self.found[x.holder], x.key) for x in traced.stores]
        leaves, structure = leaves_of((self.reference, stored))
        if structure != traced.returned.structure:
            raise Differs("its trace returns or stores other things than dynamic mode does")
        yield from zip(traced.returned.leaves, leaves, strict=True)
        first = len(traced.block.results) - len(traced.written)
        for result, at in enumerate(traced.written, first):
            yield Hole(result), self.tensors[at]

    def check(self, traced: Traced, expected: list[Any]) -> set[int]:
        """Gives the places of the results that are Python's numbers in dynamic mode."""
        for at, (tensor, version) in enumerate(zip(self.tensors, self.versions, strict=True)):
            if at not in traced.written and tensor.inplace_version != version:
                raise Differs("it changes a tensor in place in a way that its trace does not")
        numbers = set()
        for ours, theirs in self.pairs(traced):
            if type(ours) is not Hole:
                agrees = ours is theirs or same_value(ours, theirs)
            elif isinstance(theirs, paddle.Tensor):
                agrees = are_close(expected[ours.at], theirs)
            else:
                agrees = is_number(expected[ours.at], theirs)
                numbers.add(ours.at)
            if not agrees:
                raise Differs("its trace computes other values than dynamic mode does")
        return numbers

    def check_gradients(self, traced: Traced, results: list[Any]) -> None:
        for ours, theirs in self.pairs(traced):
            needs_gradient = type(theirs) is paddle.Tensor and not theirs.stop_gradient
            needs_gradient = needs_gradient and is_inexact(theirs.dtype)
            if needs_gradient and type(ours) is Hole and results[ours.at].stop_gradient:
                raise Differs("a result needs a gradient in dynamic mode, but not in its trace")
