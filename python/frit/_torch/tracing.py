"""Turns Dynamo's graph into functional ATen ops, for a forward pass that autograd can follow.

AOTAutograd would trace it twice, and then its backward pass. This traces once. Wherever eager would
stop a gradient, the result has a `detach`. A graph that takes more than that to describe is
`Unsupported`, and goes to AOTAutograd.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import compiled_autograd
from torch._guards import TracingContext, detect_fake_mode
from torch._subclasses import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts, ShapeEnv
from torch.utils._pytree import tree_map_only

from frit._torch import foreign
from frit._torch.ambient import Ambient
from frit._torch.foreign import Foreign, memory_of
from frit._torch.graphs import tensors_in
from frit._torch.lowering.table import aten
from frit._torch.origins import CALL
from frit._torch.rewrites import DECOMPOSITIONS
from frit._torch.sizes import SYMBOLIC
from frit._torch.unsupported import Unsupported, supported

private: Any = torch
PLAIN_TENSORS = (Tensor, torch.nn.Parameter, FakeTensor)
STATEFUL_CALLS = {
    *("register_hook", "retain_grad", "detach_", "requires_grad_", "backward", "grad", "set_"),
    *("_enter_inference_mode", "accumulate_grad_", "_unsafe_set_version_counter"),
}
STATEFUL_MODULES = ("torch._C._functorch", "torch._functorch", "torch.autograd.forward_ad")


@dataclass
class Traced:
    module: fx.GraphModule
    """It ends with a `copy_` to each input that the function changes."""
    changed: list[int]
    """The positions of those."""
    results: list[bool]
    """Whether each result requires a gradient."""
    sources: list[bool]
    """Whether each input gets one."""
    kept: list[bool]
    """Whether eager would save each result for the backward pass."""
    calls: list[tuple[Foreign, fx.Node]]
    grad_after: bool
    """The grad mode that the function leaves."""
    seen: set[Any]
    """The ops that autograd saw. The others replace ops that work in place."""


def check_plain(module: fx.GraphModule, inputs: Sequence[Any]) -> None:
    compiles_backward = (
        torch._dynamo.config.compiled_autograd or compiled_autograd.compiled_autograd_enabled
    )
    supported(not compiles_backward, "compiled autograd is on")
    supported(not torch._C._are_functorch_transforms_active(), "it runs under torch.func")
    for x in inputs:
        supported(
            isinstance(x, (*SYMBOLIC, int, float))
            or (type(x) in PLAIN_TENSORS and x.layout == torch.strided and not x.is_nested),
            f"it takes a {type(x).__name__}",
        )
    for node in module.graph.nodes:
        name = getattr(node.target, "__name__", node.target)
        home = getattr(node.target, "__module__", None) or ""
        is_stateful = name in STATEFUL_CALLS or home.startswith(STATEFUL_MODULES)
        supported(not (node.op.startswith("call") and is_stateful), f"it calls {name}")
        supported(node.op != "call_module", "it calls a module that Dynamo did not trace")
        if node.op == "get_attr":
            value = fx.graph_module._get_attr(module, node.target)
            supported(isinstance(value, fx.GraphModule), "it holds a constant tensor")


def faked(x: Any, mode: Any) -> Any:
    if not isinstance(x, Tensor) or getattr(x, "fake_mode", None) is mode:
        return x
    context = TracingContext.try_get()
    known = context.tensor_to_context.get(x) if context else None
    source = known and known.tensor_source
    return mode.from_tensor(x, static_shapes=False, symbolic_context=known, source=source)


class Functional(FunctionalTensorMode):
    """Autograd runs above it, so it sees which tensors require gradients."""

    def __init__(self, records: bool) -> None:
        super().__init__(_allow_token_discovery=True)
        self.records = records
        # By their memory: tensors that gradients flow through, and those that have been detached.
        self.varying: dict[int, Tensor] = {}
        self.detached: dict[int, Tensor] = {}
        self.seen: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self.records and func not in FunctionalTensor.metadata_fns:
            self.seen.add(func)
            for x in (x for given in args for x in tensors_in(given) if x.requires_grad):
                self.varying[memory_of(x)] = x
            if func is aten.detach.default:
                self.detached[memory_of(args[0])] = args[0]
            elif func._schema.is_mutable:
                self.check_writes(func, args, kwargs or {})
            if not torch.is_grad_enabled() and func not in (aten.detach.default, foreign.CALL):
                args, kwargs = tree_map_only(Tensor, self.stopped, (args, kwargs))
        return super().__torch_dispatch__(func, types, args, kwargs)

    def stopped(self, x: Tensor) -> Any:
        if not x.requires_grad:
            return x
        return super().__torch_dispatch__(aten.detach.default, (type(x),), (x,))

    def check_writes(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        names = (parameter.name for parameter in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        reads_gradient = any(x.requires_grad for each in given.values() for x in tensors_in(each))
        for parameter in (x for x in func._schema.arguments if x.is_write):
            for x in tensors_in(given.get(parameter.name)):
                if torch.is_grad_enabled() and reads_gradient:
                    is_plain = memory_of(x) not in self.detached
                else:
                    is_plain = memory_of(x) not in self.varying
                supported(is_plain, "it changes a tensor behind autograd's back")


class Interpreter(PropagateUnbackedSymInts):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.calls: list[Foreign] = []
        self.aliased: list[Tensor] = []
        self.casting: list[torch.autocast] = []

    def run_node(self, n: fx.Node) -> Any:
        result = self.result_of(n)
        for node in reversed(
            private.fx.experimental.proxy_tensor.get_proxy_mode().tracer.graph.nodes
        ):
            if CALL in node.meta:
                break
            node.meta[CALL] = n.name
        return result

    def result_of(self, n: fx.Node) -> Any:
        if foreign.is_foreign(n):
            call = Foreign(n, *self.fetch_args_kwargs_from_env(n))
            self.calls.append(call)
            result = call.trace()
            self.aliased += call.aliased
            return result
        result = super().run_node(n)
        if isinstance(result, torch.autocast):
            self.casting.append(result)
        elif getattr(n.target, "__name__", None) == "_exit_autocast":
            self.casting.pop()
        return result

    @contextlib.contextmanager
    def contained(self) -> Iterator[None]:
        """A trace that stops halfway leaves no mode switched on."""
        with Ambient.now().applied():
            try:
                yield
            finally:
                while self.casting:
                    self.casting.pop().__exit__(None, None, None)


def sources_among(inputs: Sequence[Any], results: Sequence[Any]) -> list[bool]:
    """Whether autograd's own graph leads from the results to each input."""
    stack = [y.grad_fn for y in results if isinstance(y, Tensor)]
    seen = set(stack)
    while stack:
        if (node := stack.pop()) is None:
            continue
        # An autograd function that Dynamo did not see would lose its backward formula.
        is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
        supported(not is_custom or foreign.is_stand_in(node), f"it runs {node.name()}")
        stack += {x for x, _ in node.next_functions} - seen
        seen.update(x for x, _ in node.next_functions)
    reached = {id(x) for x in (*results, *(getattr(node, "variable", None) for node in seen))}
    return [
        getattr(x, "requires_grad", False)
        and (id(x) in reached or (x.grad_fn is not None and x.grad_fn in seen))
        for x in inputs
    ]


def unwrapped(x: Any) -> Any:
    if not isinstance(x, FunctionalTensor):
        return x
    private._sync(x)
    return torch._from_functional_tensor(x.elem)


class Tracer:
    def __init__(self, module: fx.GraphModule) -> None:
        self.interpreter = Interpreter(module)
        switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self.records = torch.is_grad_enabled() or bool(switches)
        self.mode = Functional(self.records)
        self.changed: list[int] = []
        self.results: list[bool] = []
        self.sources: list[bool] = []
        self.kept: list[bool] = []
        self.saved: dict[int, Tensor] = {}
        self.grad_before = self.grad_after = torch.is_grad_enabled()

    def __call__(self, *fakes: Any) -> list[Any]:
        with self.mode:
            inputs = tree_map_only(Tensor, FunctionalTensor.to_functional, fakes)
            results = list(self.interpreter.run(*inputs))
            self.grad_after = torch.is_grad_enabled()
            torch._C._set_grad_enabled(True)
            supported(not self.interpreter.casting, "it leaves autocast switched")
            for x in self.interpreter.aliased:
                supported(not is_changed(x), "it changes a tensor that a call returns a view of")
            self.sources = sources_among(inputs, results)
            self.kept = [isinstance(y, Tensor) and memory_of(y) in self.saved for y in results]
            self.changed = [at for at, x in enumerate(inputs) if is_changed(x)]
            self.check_changes(inputs, fakes, results)
            own = {id(inputs[at]): fakes[at] for at in self.changed}
            found = [own[id(y)] if id(y) in own else self.result(y) for y in results]
            news = [unwrapped(inputs[at]) for at in self.changed]
        self.results = [self.records and getattr(y, "requires_grad", False) for y in results]
        with torch.no_grad():
            for at, new in zip(self.changed, news, strict=True):
                fakes[at].copy_(new)
        return found

    def save(self, x: Tensor) -> None:
        self.saved[memory_of(x)] = x

    def result(self, y: Any) -> Any:
        supported(
            isinstance(y, (FunctionalTensor, *SYMBOLIC, int, float, type(None))),
            f"it returns a {type(y).__name__}",
        )
        return unwrapped(y)

    def check_changes(self, inputs: Sequence[Any], fakes: Sequence[Any], results: Any) -> None:
        if not self.changed:
            return
        storages = [memory_of(x) for x in fakes if isinstance(x, Tensor)]
        views = {
            memory_of(y)
            for y in results
            if isinstance(y, Tensor) and not any(y is x for x in inputs)
        }
        for at in self.changed:
            x = inputs[at]
            supported(
                not (self.records and x.requires_grad), "it changes an input that has a gradient"
            )
            supported(
                not torch._functionalize_has_metadata_mutation(x.elem)
                and not torch._functionalize_was_storage_changed(x.elem),
                "it changes the shape of an input",
            )
            supported(
                storages.count(memory_of(fakes[at])) == 1 and memory_of(x) not in views,
                "it changes an input that has aliases",
            )


def is_changed(x: Any) -> bool:
    return isinstance(x, FunctionalTensor) and (
        private._functionalize_has_data_mutation(x.elem)
        or torch._functionalize_has_metadata_mutation(x.elem)
        or torch._functionalize_was_storage_changed(x.elem)
    )


def trace(module: fx.GraphModule, inputs: Sequence[Any]) -> Traced:
    """The graph has passed `check_plain`."""
    mode = detect_fake_mode(inputs) or FakeTensorMode(shape_env=ShapeEnv())
    tracer = Tracer(module)
    with (
        tracer.interpreter.contained(),
        torch.inference_mode(False)
        if torch.is_inference_mode_enabled()
        else contextlib.nullcontext(),
        torch.set_grad_enabled(tracer.grad_before),
        mode,
        enable_python_dispatcher(),
        torch.autograd.graph.saved_tensors_hooks(tracer.save, lambda packed: packed),
    ):
        fakes = [faked(x, mode) for x in inputs]
        mode.epoch += 1
        traced = make_fx(lambda *given: tracer(*given), DECOMPOSITIONS)(*fakes)
    for node in traced.graph.nodes:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            raise Unsupported(f"it runs {node.target.name()}")
    traced.graph.eliminate_dead_code()
    nodes = traced.graph.find_nodes(op="call_function", target=foreign.CALL)
    calls = list(zip(tracer.interpreter.calls, nodes, strict=True))
    return Traced(
        traced,
        tracer.changed,
        tracer.results,
        tracer.sources,
        tracer.kept,
        calls,
        tracer.grad_after,
        tracer.mode.seen,
    )
