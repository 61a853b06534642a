"""Calls in Dynamo's graph that have gradients or control flow of their own.

Such a call, as of an autograd function, a checkpoint or a custom op, is compiled apart. In the
trace of the graph around it, one opaque op stands for it.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

from frit._torch.ambient import Ambient
from frit._torch.graphs import unreported
from frit._torch.sizes import SYMBOLIC
from frit._torch.unsupported import supported

Compile = Callable[[fx.GraphModule, Sequence[Any]], Callable[..., Any]]


def memory_of(x: Tensor) -> int:
    """Equal for tensors that alias, for as long as one of them lives."""
    inner = getattr(x, "elem", x)
    return int(inner.untyped_storage()._cdata)


def is_foreign(node: fx.Node) -> bool:
    target = node.target
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target).partition(".")[0] not in ("aten", "prims")
    return isinstance(target, HigherOrderOperator)


def like(x: Any) -> Any:
    """A new fake tensor of the same type."""
    if not isinstance(x, Tensor):
        return x
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def key_of(x: Any) -> Hashable:
    if not isinstance(x, Tensor):
        return str(x)
    return str((x.shape, x.stride())), x.dtype, x.device, x.requires_grad


class Foreign:
    by_number: ClassVar[weakref.WeakValueDictionary[int, "Foreign"]] = weakref.WeakValueDictionary()
    numbers = itertools.count()

    def __init__(self, node: fx.Node, args: Any, kwargs: Any) -> None:
        self.node, self.ambient, self.number = node, Ambient.now(), next(self.numbers)
        self.by_number[self.number] = self
        self.leaves, self.structure = pytree.tree_flatten((args, kwargs))
        self.tensors = [at for at, x in enumerate(self.leaves) if isinstance(x, Tensor)]
        self.symbols = [at for at, x in enumerate(self.leaves) if isinstance(x, SYMBOLIC)]
        self.examples, self.returned = pytree.tree_flatten(node.meta.get("example_value"))
        self.results = [y for y in self.examples if y is not None]
        given = [x.meta.get("example_value") for x in node.all_input_nodes]
        supported(
            self.results
            and all(type(y) is torch._subclasses.FakeTensor for y in self.results)
            and all(y.layout == torch.strided for y in self.results)
            and not free_unbacked_symbols([*self.results, *tensors_among(given)]),
            f"it calls {node.target}, whose results are not plain tensors of known sizes",
        )
        self.storages = [memory_of(x) for x in (*tensors_among(given), *self.results)]
        self.aliased: list[Tensor] = []
        self.needs = [self.leaves[at].requires_grad for at in self.tensors]

    def trace(self) -> Any:
        tensors = [self.leaves[at] for at in self.tensors]
        symbols = [self.leaves[at] for at in self.symbols]
        found = StandIn.apply(self, symbols, *tensors)
        if any(self.storages.count(memory_of(y)) > 1 for y in self.results):
            self.aliased = [*tensors, *found]
        rest = iter(found)
        results = [None if y is None else next(rest) for y in self.examples]
        return pytree.tree_unflatten(results, self.returned)

    def compile(
        self, node: fx.Node, own: Compile, other: Compile, shared: dict[Hashable, Any]
    ) -> None:
        """Makes the stand-in's node call the real thing. Calls of one body share its code."""
        tensors, symbols, _ = cast(Any, fx.map_arg(node.args, lambda x: x.meta["val"]))
        with node.meta["val"][0].fake_mode:
            fakes = [like(x).requires_grad_(n) for x, n in zip(tensors, self.needs, strict=True)]
        given = [*fakes, *symbols]
        places = [*self.tensors, *self.symbols]

        def arguments_from(values: Sequence[Any]) -> Any:
            leaves = list(self.leaves)
            for at, value in zip(places, values, strict=True):
                leaves[at] = value
            return pytree.tree_unflatten(leaves, self.structure)

        with self.ambient.applied():
            if (first := self.first_operand()) is None:
                is_real = any(isinstance(x, torch.SymFloat) for x in symbols)
                supported(not is_real, f"it gives {self.node.target} a float that may change")
                call = other(self.alone(arguments_from, given), given)
            else:
                body, *rest = arguments_from(given)[0]
                operands = rest[first - 1 :]
                key = body, self.ambient, tuple(map(key_of, operands))
                if key not in shared:
                    shared[key] = own(body, operands)
                call = self.around(shared[key], arguments_from(range(len(given)))[0][first:])
        node.target = under(self.ambient, call)
        node.args = node.args[:2]

    def first_operand(self) -> int | None:
        """If the call only runs its body, where the body's arguments begin among its own."""
        body = self.leaves[0] if self.leaves else None
        first = {"invoke_subgraph": 2, "tag_activation_checkpoint": 1}.get(self.name())
        if first is None or not isinstance(body, fx.GraphModule):
            return None
        args, _ = pytree.tree_unflatten(self.leaves, self.structure)
        is_plain = all(isinstance(x, (Tensor, *SYMBOLIC)) for x in args[first:])
        return first if is_plain and "_checkpoint_context_fn" not in body.meta else None

    def name(self) -> str:
        target = self.node.target
        return str(target.name()) if isinstance(target, HigherOrderOperator) else ""

    def around(self, body: Callable[..., Any], order: Sequence[int]) -> Callable[..., Any]:
        if self.name() == "tag_activation_checkpoint":
            body = functools.partial(checkpoint, body, use_reentrant=False)
        return lambda *given: body(*(given[at] for at in order))

    def alone(self, arguments_from: Any, given: Sequence[Any]) -> fx.GraphModule:
        """A graph of this one call."""
        graph = fx.Graph()
        bodies: dict[str, fx.GraphModule] = {}

        def held(body: fx.GraphModule) -> fx.Node:
            bodies[name := f"body{len(bodies)}"] = body
            return graph.get_attr(name)

        inputs = [graph.placeholder(f"x{at}") for at in range(len(given))]
        args, kwargs = pytree.tree_map_only(fx.GraphModule, held, arguments_from(inputs))
        call = fx.Proxy(graph.call_function(self.node.target, args, kwargs))  # type: ignore[arg-type]
        call.node.meta = dict(self.node.meta)
        results = []
        for path, example in pytree.tree_flatten_with_path(self.node.meta["example_value"])[0]:
            if example is not None:
                results.append(functools.reduce(lambda x, key: key.get(x), path, call).node)
        graph.output(tuple(results))
        return fx.GraphModule(bodies, graph)


def tensors_among(values: Any) -> list[Tensor]:
    return [x for x in pytree.tree_leaves(values) if isinstance(x, Tensor)]


def under(ambient: Ambient, call: Callable[..., Any]) -> Callable[..., Any]:
    def foreign_call(tensors: Sequence[Tensor], symbols: Sequence[Any]) -> list[Tensor]:
        with ambient.applied():
            return [y for y in call(*tensors, *symbols) if y is not None]

    return unreported(foreign_call)


torch.library.define(
    "frit::foreign", "(Tensor[] tensors, Scalar[] symbols, int number) -> Tensor[]"
)
CALL: Any = torch.ops.frit.foreign.default
fx.node.has_side_effect(CALL)


def results_of(tensors: Any, symbols: Any, number: int) -> list[Tensor]:
    return [like(y) for y in Foreign.by_number[number].results]


torch.library.register_fake("frit::foreign", results_of)


class StandIn(torch.autograd.Function):
    """Tells the trace which results require gradients. It is never run backward."""

    @staticmethod
    def forward(ctx: Any, call: Foreign, symbols: Any, *tensors: Tensor) -> Any:
        found = CALL(list(tensors), symbols, call.number)
        pairs = zip(found, call.results, strict=True)
        ctx.mark_non_differentiable(*(y for y, example in pairs if not example.requires_grad))
        return tuple(found)


def is_stand_in(node: Any) -> bool:
    return getattr(node, "_forward_cls", None) is StandIn
