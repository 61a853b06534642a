"""The `torch.compile` backend: AOTAutograd's graphs, scheduled as frit programs and ATen calls."""

import collections
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch._functorch.config
from torch import fx
from torch._dynamo import OptimizedModule
from torch._dynamo.backends.common import aot_autograd

from frit import _core
from frit._devices import compile_graph
from frit._explain import Report
from frit._torch import aten_calls, heads, losses, rewrites
from frit._torch.cotangents import Backward
from frit._torch.coverage import Coverage, computes
from frit._torch.graphs import Boxed, boxed, copy_of
from frit._torch.region import Region
from frit._torch.saved import protect_saved
from frit._torch.schedule import schedule
from frit._torch.sizes import learn_fixed_sizes

OPTIONS = {"fuse": True, "dump": None}
CONTROL_FLOW = ("cond", "while_loop", "while_loop_stack_output")
KEPT_PROGRAMS = 2048

# By text, so that layers and graphs that compute the same thing share their code.
programs: collections.OrderedDict[tuple[str, int, bool], _core.Program] = collections.OrderedDict()
programs_lock = threading.Lock()
# How many programs this process has dumped to each folder.
dumped: collections.Counter[str] = collections.Counter()
dumped_lock = threading.Lock()


class Step(_core.Step):
    """FX names what it calls."""

    __name__ = "program"


class Compiler:
    def __init__(self, options: Mapping[str, Any] | None, report: Report) -> None:
        if unknown := set(options or ()) - set(OPTIONS):
            raise _core.Error(f"the options are {sorted(OPTIONS)}, but got {sorted(unknown)}")
        self.options = {**OPTIONS, **(options or {})}
        self.report = report

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        losses.replace_losses(module)
        backward = Backward(self.compile_boxed)
        forward = aot_autograd(
            fw_compiler=self.compile_forward,
            inference_compiler=self.compile_boxed,
            bw_compiler=backward.compile,
            partition_fn=backward.partition,
            decompositions=rewrites.DECOMPOSITIONS,
        )(module, inputs)
        return backward.attach(forward)

    def compile_forward(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Boxed:
        protect_saved(module)
        return self.compile_boxed(module, inputs)

    def compile_boxed(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Boxed:
        start = time.perf_counter()
        learn_fixed_sizes(module.graph)
        graph, attributes = self.compile(module)
        graph.set_codegen(fx.graph._BoxedCodeGen())
        forward = fx.GraphModule(attributes, graph).forward
        self.report.graphs += 1
        self.report.seconds += time.perf_counter() - start
        # A bound method takes no attributes.
        return boxed(lambda arguments: forward(arguments))

    def compile(self, module: fx.GraphModule) -> tuple[fx.Graph, dict[str, Any]]:
        """The new graph, and the constants and subgraphs that it names."""
        source = copy_of(module.graph)
        rewrites.split_dropout(source)
        rewrites.scatter_whole_rows(source)
        heads.mark_heads(source)
        heads.scale_in_place(source)
        attributes = {}
        for node in source.find_nodes(op="get_attr"):
            value = fx.graph_module._get_attr(module, node.target)
            if isinstance(value, fx.GraphModule) and all(map(is_control_flow, node.users)):
                body, named = self.compile(value)
                value = fx.GraphModule(named, body)
            attributes[node.target] = value

        coverage = Coverage(source)
        cuda_index = coverage.device.index if coverage.device.type == "cuda" else -1
        used: dict[Step, _core.Program] = {}

        def step_for(region: Region) -> Step:
            program = self.program(region.trace.graph, cuda_index)
            step = Step(program, torch.Tensor, region.input_axes, region.output_axes)
            used[step] = program
            return step

        graph = schedule(source, coverage, step_for)
        aten_calls.pool_products(graph)
        aten_calls.call_methods(graph)
        scheduled = [used[node.target] for node in graph.nodes if node.target in used]
        self.report._programs += scheduled
        if folder := self.options["dump"]:
            dump(scheduled, os.path.realpath(folder))
        for node in source.nodes:
            if not computes(node) or is_control_flow(node):
                continue
            name = getattr(node.target, "__name__", str(node.target)).removesuffix(".default")
            if node in coverage.lowered:
                self.report.fused[name] += 1
            else:
                self.report.fallbacks[name, coverage.reasons[node]] += 1
        return graph, attributes

    def program(self, graph: _core.Graph, cuda_index: int) -> _core.Program:
        key = str(graph), cuda_index, bool(self.options["fuse"])
        with programs_lock:
            if key not in programs:
                programs[key] = compile_graph(graph, None, *key[1:])
            programs.move_to_end(key)
            program = programs[key]
            if len(programs) > KEPT_PROGRAMS:
                programs.popitem(last=False)
        return program


def dump(scheduled: Sequence[_core.Program], folder: str) -> None:
    """The first programs replace what an earlier process dumped, and the others join them."""
    with dumped_lock:
        first = dumped[folder]
        named = {f"program{at}/": program for at, program in enumerate(scheduled, first)}
        _core.dump(folder, named, first > 0)
        dumped[folder] += len(named)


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
    # Isolated, so that it does not use up the recompiles that Dynamo allows the function.
    settings: dict[str, Any] = {"backend": compiler, "dynamic": True, "isolate_recompiles": True}
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        torch.compile(plain, **settings)(*args, **kwargs)
    return report
