"""Guards for the arrays that a trace reads from outside.

Such an array is *live* as long as only frit's ops read it, or a view of it: each call then finds it
anew, and passes it as an input. Once other code reads its elements, the trace holds for those
elements alone. It is then *frozen*: a guard compares it with a copy, and frit's ops get a copy of
what it holds at the time, as they do of any array that the function makes.
"""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from frit._core import type_key
from frit._outside.guards import Place
from frit._outside.kinds import Kind, is_plain, kind_of
from frit._outside.objects import UNKNOWN, Objects, slot_of
from frit._support import libraries
from frit._values.trace import Source, caller

PROPERTIES = {"shape", "dtype", "device", "ndim", "size", "itemsize", "requires_grad", "is_cuda"}
VIEWS = {"T", "mT", "data", "real"}
MOST_ROWS = 1024


@dataclass(eq=False)
class Family:
    """An outside array, and the views of it."""

    root: Place
    live: dict[int, Source] = field(default_factory=dict)
    frozen: bool = False


def applied(array: Any, call: Callable[[Any], Any]) -> Any:
    return call(array)


class Arrays:
    def __init__(self, objects: Objects) -> None:
        self.objects, self.guards = objects, objects.guards
        self.families: dict[int, Family] = {}
        # The function's own view is another object than the one here, but of the same elements.
        self.views: dict[Any, Place] = {}
        # By id: each array that was copied, and its latest copy.
        self.copies: dict[int, tuple[Any, Source]] = {}
        self.minds_gradients: set[str] = set()

    def place_of(self, array: Any) -> Place | None:
        place = self.objects.places.get(id(array))
        return self.views.get(libraries.layout_of(array)) if place is None and self.views else place

    def family_of(self, place: Place) -> Family:
        return self.families.setdefault(place.at, Family(place))

    def attribute(self, array: Any, name: str) -> Any:
        place = self.place_of(array)
        if place is None:
            return UNKNOWN
        if name in VIEWS:
            return self.view(array, operator.attrgetter(name), f".{name}")
        if callable(getattr(type(array), name, None)):
            return getattr(array, name)
        if name in PROPERTIES or name == "grad" or not hasattr(type(array), name):
            return self.objects.read(place, slot_of, name, f"{place.name}.{name}")
        self.freeze(array)
        return UNKNOWN

    def ask(self, array: Any, question: Callable[[Any], Any]) -> Any:
        """For a question that the elements have no bearing on."""
        place = self.place_of(array)
        return UNKNOWN if place is None else self.guards.require_answer(question, place, place.name)

    def view(self, array: Any, call: Callable[[Any], Any], spelling: str) -> Any:
        """Gives `call(array)` if that is a view, or one element. The call must change nothing."""
        if (place := self.place_of(array)) is None:
            return UNKNOWN
        try:
            view, again = call(array), call(array)
        except Exception:
            view = again = UNKNOWN
        name, family = place.name + spelling, self.family_of(place)
        if is_plain(view) and not family.frozen:
            return self.objects.read(place, applied, call, name)
        several = isinstance(view, tuple | list)
        layouts, others = (
            [*map(libraries.layout_of, x if several else [x])] for x in (view, again)
        )
        if None in layouts or layouts != others:
            self.freeze(array)
            return UNKNOWN
        self.mind_gradients(place)
        step = self.guards.add(applied, place, call, name)
        whole = Place(step.at, view, name)
        if several:
            self.guards.require_answer(len, whole, name)
        elif view is array:
            self.guards.aliases.append((place.at, step))
        for at, layout in enumerate(layouts):
            if layout not in self.views:
                step_at = (
                    self.guards.add(operator.getitem, whole, at, name).at if several else whole.at
                )
                self.views[layout] = Place(step_at, view[at] if several else view, name)
                self.families[step_at] = family
            elif self.family_of(self.views[layout]) is not family:
                # Two arrays share their memory now, and may not in a later call.
                self.freeze(array)
                self.freeze(self.views[layout].value)
        return view

    def rows(self, array: Any) -> Any:
        """The array is about to be iterated over."""
        if len(getattr(array, "shape", ())) > 1 and len(array) <= MOST_ROWS:
            return self.view(array, list, "[:]")
        self.freeze(array)
        return UNKNOWN

    def mind_gradients(self, place: Place) -> None:
        """What a library computes from a tensor depends on whether it records gradients."""
        for library, flag in ("torch", "requires_grad"), ("paddle", "stop_gradient"):
            if libraries.is_of(place.value, library):
                self.objects.read(place, slot_of, flag, f"{place.name}.{flag}")
                self.mind_mode(library)

    def mind_mode(self, library: str) -> None:
        if library not in self.minds_gradients:
            self.minds_gradients.add(library)
            module = self.objects.fixed(sys.modules[library], library)
            question = operator.methodcaller("is_grad_enabled")
            self.guards.require_answer(question, module, f"{library}.is_grad_enabled()")

    def freeze(self, array: Any) -> None:
        """Code other than frit's is about to read the elements, or to write them."""
        place = self.place_of(array)
        if place is None or (family := self.family_of(place)).frozen:
            return
        family.frozen = True
        for source in family.live.values():
            source.array, source.at = libraries.copy_of(source.array), None
        self.guard_elements(family.root, f" at {caller()}")

    def guard_elements(self, place: Place, where: str) -> None:
        self.mind_gradients(place)
        if libraries.needs_gradient(place.value):
            self.guards.give_up(
                f"code other than frit's computes with {place.name}{where}, which needs a "
                "gradient; pass it as an argument"
            )
        elif self.guards.why_once is None:
            self.guards.require(place, libraries.same_elements, libraries.copy_of(place.value))

    def source(self, array: Any) -> Source:
        """Where the array's elements, as they are now, come from in each call."""
        place = self.place_of(array) if kind_of(array) is Kind.ARRAY else None
        if place is not None and hasattr(array, "__dlpack__"):
            family = self.family_of(place)
            if not family.frozen:
                if place.at not in family.live:
                    family.live[place.at] = Source(array, place.at)
                    self.guards.require_equal(type_key, place, f"the type of {place.name}")
                return family.live[place.at]
        self.freeze(array)
        known = self.copies.get(id(array))
        if known is None or not libraries.same_elements(array, known[1].array):
            known = self.copies[id(array)] = array, Source(libraries.copy_of(array))
            if libraries.needs_gradient(array):
                self.guards.give_up(
                    f"PyTorch computed the tensor that it reads at {caller()}, which needs a "
                    "gradient; pass it as an argument"
                )
            if libraries.is_of(array, "torch"):
                self.mind_mode("torch")
        return known[1]

    def finish(self) -> None:
        """An array that outlives the trace came from outside, by a way that was not seen."""
        references = [
            weakref.ref(array)
            for array, _ in self.copies.values()
            if kind_of(array) is Kind.ARRAY
            and type(array).__weakrefoffset__
            and self.place_of(array) is None
        ]
        self.copies.clear()
        for reference in references:
            if (array := reference()) is not None:
                self.guard_elements(self.guards.fixed(array, "an array that it keeps"), "")
