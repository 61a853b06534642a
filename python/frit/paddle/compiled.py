"""A traced function as steps that a call runs."""

import collections
import time
from typing import Any

import paddle

from frit._support.report import Report
from frit.paddle.region import Region, Setting
from frit.paddle.schedule import Plan, Schedule
from frit.paddle.tracing import Traced
from frit.paddle.tracing.lending import put
from frit.paddle.tracing.trees import filled


class Compiled:
    """Its tensors are the call's, and then the state's."""

    def __init__(self, traced: Traced) -> None:
        self.traced, self.block = traced, traced.block
        self.numbers: set[int] = set()
        """The results that are Python's numbers in dynamic mode, such as sizes."""
        self.report = Report(graphs=1)

    def schedule(self, tensors: list[Any], setting: Setting, denied: frozenset[str]) -> None:
        start, block = time.perf_counter(), self.block
        # Paddle's own ops take a parameter to be unchanged when their backward pass runs.
        exposed = {
            node
            for at, node in enumerate(block.arguments)
            if at in self.traced.written or not isinstance(tensors[at], paddle.nn.Parameter)
        }
        is_for_cpu = not any(x.place.is_gpu_place() for x in tensors)
        plan = Plan(setting, denied, exposed.union(block.results), is_for_cpu, self.report)
        schedule = Schedule(block, plan)
        self.step, self.last = schedule.step, schedule.work[-1].step if schedule.work else None
        self.report.seconds = time.perf_counter() - start

    def update_in_place(self) -> None:
        """From now on, a region that ends the call writes to the tensors that the function does."""
        if not (isinstance(region := self.last, Region) and (written := self.traced.written)):
            return
        results = {node: at for at, node in enumerate(region.block.results)}
        # A tensor whose old value is a result too must keep that until the end.
        arguments = {x: at for at, x in enumerate(region.block.arguments)}
        for node in self.block.results:
            arguments.pop(node, None)
        for at, new in zip(written, self.block.results[-len(written) :], strict=True):
            if new in results and (old := self.block.arguments[at]) in arguments:
                region.updates.setdefault(results[new], arguments[old])

    def compute(self, tensors: list[Any]) -> list[Any]:
        """The block's results. A call that fails can start again, unless by a `PartialUpdate`."""
        values = dict(zip(self.block.arguments, tensors, strict=True))
        self.step(values)
        return [values[x] for x in self.block.results]

    def returned(self, results: list[Any], tensors: list[Any]) -> tuple[Any, list[Any]]:
        """The function's result, and what it stores."""
        if written := self.traced.written:
            final = dict(zip(self.block.results[-len(written) :], written, strict=True))
            pairs = zip(self.block.results, results, strict=True)
            results = [tensors[final[node]] if node in final else x for node, x in pairs]
        if self.numbers:
            results = [x.item() if at in self.numbers else x for at, x in enumerate(results)]
        both: tuple[Any, list[Any]] = filled(*self.traced.returned, results)
        return both

    def commit(self, results: list[Any], tensors: list[Any], found: list[Any]) -> Any:
        """Makes the function's changes, and gives its result. `found` is from the guards."""
        written = self.traced.written
        for at, new in zip(written, results[len(results) - len(written) :], strict=True):
            if new is tensors[at]:
                new._bump_inplace_version()
                continue
            with paddle.set_grad_enabled(not new.stop_gradient):
                paddle._C_ops.assign_out_(new, tensors[at])
        result, stored = self.returned(results, tensors)
        for store, value in zip(self.traced.stores, stored, strict=True):
            put(found[store.holder], store.key, value)
        return result

    def overlaps(self, tensors: list[Any]) -> bool:
        """Whether it writes to memory that two tensors share."""
        written = self.traced.written
        if not written:
            return False
        holders = [x.data_ptr() - x._offset() if x._is_initialized() else 0 for x in tensors]
        counts = collections.Counter(filter(None, holders))
        return any(counts[holders[at]] > 1 for at in written)
