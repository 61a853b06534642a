"""The `torch.compile` backend: ATen graphs, scheduled as frit programs and ATen calls."""

import collections
import inspect
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
import torch._functorch.config
from torch import fx
from torch._dynamo import OptimizedModule
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext

from frit import _core
from frit._support.devices import compile_graph
from frit._support.once import ProcessLock
from frit._support.report import Failures, Report
from frit._torch import activity, aten_calls, direct, rewrites, warm
from frit._torch.advice import advice_on_heads
from frit._torch.cotangents import Backward
from frit._torch.coverage import Coverage, computes
from frit._torch.exposure import EXPOSED
from frit._torch.graphs import Boxed, attributes_of, copy_of, forward_of, name_of
from frit._torch.lowering.assignments import mark_assignments
from frit._torch.lowering.table import aten
from frit._torch.node import Differentiated
from frit._torch.origins import note_origins, origin_of
from frit._torch.region import Region
from frit._torch.replay import Replay, runner
from frit._torch.saved import protect_saved
from frit._torch.schedule import schedule
from frit._torch.sizes import learn_fixed_sizes
from frit._torch.unsupported import Unsupported

OPTIONS = {"fuse": True, "dump": None}
CONTROL_FLOW = ("cond", "while_loop", "while_loop_stack_output")
KEPT_PROGRAMS = 2048

# By text and lines, so that layers and graphs that compute the same thing share their code.
programs: collections.OrderedDict[tuple[Any, ...], _core.Program] = collections.OrderedDict()
programs_lock = ProcessLock()
# How many programs this process has dumped to each folder.
dumped: collections.Counter[str] = collections.Counter()
dumped_lock = ProcessLock()


class Compiler:
    def __init__(self, options: Mapping[str, Any] | None, report: Report) -> None:
        if unknown := set(options or ()) - set(OPTIONS):
            raise _core.Error(f"the options are {sorted(OPTIONS)}, but got {sorted(unknown)}")
        self.options = {**OPTIONS, **(options or {})}
        self.report = report
        self.failures = Failures(report)
        self.changes = 0
        """How many of its graphs change their inputs."""

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        """Each way to trace asks less than the one before. The last runs Dynamo's graph itself."""
        ways = {
            "tracing": self.trace_forward,
            "AOTAutograd": self.trace_both,
            "plain AOTAutograd": self.trace_plainly,
        }
        for what, trace in ways.items():
            counts = self.report.counts()
            try:
                return trace(module, inputs)
            except (RestartAnalysis, DumpError):
                raise
            except Unsupported as why:
                self.report.note(f"AOTAutograd traced a graph, since {why}")
            except Exception as error:
                reason = self.failures.note(what, error)
            self.report.restore(counts)
        self.report.graphs += 1
        self.report.fallbacks["a whole graph", reason] += 1
        self.changes += 1
        return module

    def trace_forward(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        traced, changes = warm.trace(module, inputs), self.changes
        note_origins(traced.module.graph, module.graph)
        shared: dict[Any, Any] = {}
        for call, node in traced.calls:
            call.compile(node, self, self.trace_both, shared)
        if self.changes > changes:
            raise Unsupported("a checkpoint, a region or a custom op changes its inputs")
        self.changes += bool(traced.changed)
        direct.prepare(traced)
        self.report.graphs += any(traced.results)
        return direct.runner(traced, self.compile_boxed(traced.module, inputs), module)

    def trace_both(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return self.differentiate(module, inputs, rewrites.partition, rewrites.DECOMPOSITIONS)

    def trace_plainly(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return self.differentiate(module, inputs, default_partition, {})

    def differentiate(
        self, module: fx.GraphModule, inputs: Sequence[Any], partition: Any, decompositions: Any
    ) -> Callable[..., Any]:
        backward = Backward(partition, self.compile_boxed)
        forward = aot_autograd(
            fw_compiler=self.compile_forward,
            bw_compiler=backward.compile,
            partition_fn=backward.partition,
            decompositions=decompositions,
            keep_inference_input_mutations=True,
        )(module, inputs)
        return backward.attach(forward)

    def compile_forward(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Boxed:
        metadata = getattr(TracingContext.try_get(), "fw_metadata", None)
        if metadata is not None:
            self.changes += any(x.mutates_data or x.mutates_metadata for x in metadata.input_info)
            protect_saved(module, metadata)
        return self.compile_boxed(module, inputs)

    def compile_boxed(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Boxed:
        start, earlier = time.perf_counter(), self.report.counts()
        run = runner(forward_of(*self.compile(module)), module)
        self.report.graphs += 1
        self.report.seconds += time.perf_counter() - start
        if folder := self.options["dump"]:
            dump(self.report.since(earlier), os.path.realpath(str(folder)))
        return run

    def compile(self, module: fx.GraphModule) -> tuple[fx.Graph, dict[str, Any]]:
        """The new graph, and the constants and subgraphs that it names."""
        attributes = attributes_of(module)
        for node in module.graph.find_nodes(op="get_attr"):
            value = fx.graph_module._get_attr(module, node.target)
            if isinstance(value, fx.GraphModule) and all(map(is_control_flow, node.users)):
                body, named = self.compile(value)
                attributes[node.target] = fx.GraphModule(named, body)
        try:
            source = self.rewritten(module.graph)
            coverage = Coverage(source, self.failures, activity.active(source))
            graph = self.fuse(source, coverage)
            for line in advice_on_heads(source):
                self.report.note(line)
            lowered, reasons = coverage.lowered, coverage.reasons
        except Exception as error:
            graph = source = copy_of(module.graph)
            lowered = set()
            reasons = dict.fromkeys(source.nodes, self.failures.note("scheduling a graph", error))
        left = {node.name for node in graph.nodes if node.target is aten.copy_.default}
        for node in source.nodes:
            if not computes(node) or is_control_flow(node):
                continue
            if node in lowered or (node.target is aten.copy_.default and node.name not in left):
                self.report.fused[name_of(node)] += 1
            else:
                self.report.fallbacks[key := (name_of(node), reasons[node])] += 1
                if place := origin_of(node).place:
                    self.report.lines.setdefault(key, {})[place] = None
        return graph, attributes

    def rewritten(self, graph: fx.Graph) -> fx.Graph:
        """A copy. A rewrite that fails may leave its work half done, so the others start again."""
        passes: list[Callable[[fx.Graph], None]] = [
            learn_fixed_sizes,
            rewrites.split_dropout,
            rewrites.scatter_whole_rows,
            mark_assignments,
            rewrites.join_cross_entropy,
            rewrites.part_biases_of_heads,
        ]
        while True:
            copy = copy_of(graph)
            try:
                for rewrite in passes:
                    rewrite(copy)
                return copy
            except Exception as error:
                self.failures.note(f"the rewrite {rewrite.__name__}", error)
                passes.remove(rewrite)

    def fuse(self, source: fx.Graph, coverage: Coverage) -> fx.Graph:
        cuda_index = coverage.device.index if coverage.device.type == "cuda" else -1
        used: dict[Any, _core.Program] = {}

        def step_for(region: Region) -> Callable[..., Any]:
            sources, reach = activity.flow_through(region, coverage.active)
            active = [bits != 0 for bits in reach]
            holders = activity.gradient_holders(region, sources, coverage.active)
            places = {at: place for place, at in enumerate(dict.fromkeys(holders))}
            program = self.program(region, cuda_index, list(places), sum(active) > 1)
            axes = region.input_axes, region.output_axes
            step = _core.Step(program, torch.Tensor, *axes, region.updates, list(places), active)
            replay = Replay(region, coverage.device, self.failures)
            if sources:
                exposed = [at for at, node in enumerate(region.outputs) if EXPOSED in node.meta]
                gradients = [places[at] for at in holders]
                call = replay.behind(
                    step.forward, Differentiated(step, sources, gradients, reach, exposed).record
                )
            else:
                call = replay.behind(step)
            used[call] = program
            return call

        graph = schedule(source, coverage, step_for)
        aten_calls.call_methods(graph)
        self.report._programs += [used[node.target] for node in graph.nodes if node.target in used]
        return graph

    def program(
        self, region: Region, cuda_index: int, sources: Sequence[int], several: bool
    ) -> _core.Program:
        """`several` says whether a backward pass may lack some cotangents."""
        names = tuple(f"x{at}" for at in sources) or None
        graph, places = region.trace.graph, tuple(origin_of(x).place for x in region.lowered)
        key = (str(graph), places), names, cuda_index, bool(self.options["fuse"]), several
        with programs_lock.here():
            if key not in programs:
                programs[key] = compile_graph(graph, *key[1:])
            programs.move_to_end(key)
            program = programs[key]
            if len(programs) > KEPT_PROGRAMS:
                programs.popitem(last=False)
        return program


class DumpError(_core.Error):
    """The one failure that ATen cannot make up for."""


def dump(report: Report, folder: str) -> None:
    """The first programs replace what an earlier process dumped, and the others join them."""
    with dumped_lock.here():
        try:
            dumped[folder] += report.add_to_dump(folder, dumped[folder], folder in dumped)
        except _core.Error as error:
            raise DumpError(str(error)) from None


def is_control_flow(node: fx.Node) -> bool:
    target = node.target
    return isinstance(target, torch._ops.HigherOrderOperator) and target.name() in CONTROL_FLOW


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point. Every `mode` compiles alike."""
    return Compiler(options, Report())(module, inputs)


def explain(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Report:
    report = Report()
    compiler = Compiler(None, report)
    plain = function._orig_mod if isinstance(function, OptimizedModule) else function
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        compiled_apart(plain, backend=compiler, dynamic=True)(*args, **kwargs)
    return report


def compiled_apart(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """As `torch.compile`, but it does not use up the recompiles that Dynamo allows the function."""
    compile: Callable[..., Callable[..., Any]] = torch.compile
    if "isolate_recompiles" in inspect.signature(compile).parameters:
        return compile(function, isolate_recompiles=True, **settings)

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # Dynamo counts by code object. It compiles the function's own only after a graph break.
    call.__code__ = call.__code__.replace()
    unlimited = torch._dynamo.config.patch(recompile_limit=sys.maxsize)
    return cast(Callable[..., Any], unlimited(compile(call, **settings)))
