"""Traces for CUDA with no GPU, and then runs the graphs that CUDA would get on the CPU.

It needs a process of its own, which has loaded tests/standin/idle_gpu.cpp and called `pretend`.
"""

import copy
import itertools

import torch
import torch._functorch.config
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from frit._support.devices import compile_graph
from frit._support.report import Report
from frit._torch import backend, coverage


def pretend():
    # Python would go on to allocate memory.
    torch.cuda.is_available = lambda: False
    torch._subclasses.fake_tensor.init_gpu_context = lambda device: None
    # Trying ATen's kernels would take a GPU.
    coverage.check_accepted = lambda node: None
    backend.compile_graph = lambda graph, sources, _, *rest: compile_graph(
        graph, sources, -1, *rest
    )


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        return func(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))


class Traced(BaseException):
    """Carries the compiled graph and its arguments out of Dynamo."""


def through_cuda(function, *args, **kwargs):
    """A function that gives the outputs of the graph that this call has on CUDA, and the report."""
    mode, report = FakeTensorMode(allow_non_fake_inputs=True), Report()
    fakes, reals = {}, {}

    def fake(x):
        with mode:
            twin = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")
            if isinstance(x, torch.nn.Parameter):
                twin = torch.nn.Parameter(twin)
        fakes[id(x)], reals[id(twin)] = twin.requires_grad_(x.requires_grad), x
        return twin

    def compiler(module, inputs):
        graph = backend.Compiler(None, report)(module, inputs)

        def leave(*arguments):
            raise Traced(graph, arguments)

        return leave

    if isinstance(function, torch.nn.Module):
        for x in itertools.chain(function.parameters(), function.buffers()):
            fake(x)
        function = copy.deepcopy(function, dict(fakes))
    args, kwargs = pytree.tree_map_only(torch.Tensor, fake, (args, kwargs))
    torch._dynamo.reset()
    try:
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            torch.compile(function, backend=compiler, dynamic=True, fullgraph=True)(*args, **kwargs)
    except Traced as traced:
        graph, arguments = traced.args

    def run():
        with OnTheCpu():
            return graph(*(reals.get(id(x), x) for x in arguments))

    return run, report
