"""Keeps the traces of Dynamo's graphs in frit's cache, so that a later process need not make them.

A trace depends on the graph, on its inputs' types, on what is known of their sizes, and on
PyTorch's switches. Those are the key. It may also learn more of the sizes, as guards. The entry has
those, and serves only a call that passes them.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch._prims_common import compute_required_storage_length
from torch._subclasses import FakeTensor
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils._pytree import tree_map

from frit import _core
from frit._torch import tracing
from frit._torch.foreign import is_foreign, memory_of
from frit._torch.graphs import attributes_of
from frit._torch.lazy import is_lazy
from frit._torch.origins import CALL, TORCH
from frit._torch.sizes import SYMBOLIC
from frit._torch.tracing import Traced

private: Any = torch
# Any other function, as one given to `allow_in_graph`, may have changed since the last process.
STABLE_MODULES = ("torch", "_operator", "math", "builtins")
KINDS = {torch.SymInt: "int", torch.SymFloat: "float", torch.SymBool: "bool"}


class Unstorable(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Symbolic:
    kind: str
    expr: Any


@dataclasses.dataclass(frozen=True)
class TensorType:
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any
    dtype: torch.dtype
    device: torch.device


@dataclasses.dataclass(frozen=True)
class Earlier:
    """A node, by its place in the graph."""

    at: int


class Entry(NamedTuple):
    guards: list[Any]
    nodes: list[tuple[Any, ...]]
    constants: dict[str, Any]
    fields: dict[str, Any]


def described(x: Any) -> Any:
    """What a fake value stands for, with no tie to this process."""
    if isinstance(x, SYMBOLIC):
        return Symbolic(KINDS[type(x)], x.node.expr)
    if not isinstance(x, Tensor):
        return x
    if x.layout != torch.strided or x.is_nested or x.is_conj() or is_lazy(x):
        raise Unstorable
    shape, strides = (tuple(map(described, sizes)) for sizes in (x.shape, x.stride()))
    return TensorType(shape, strides, described(x.storage_offset()), x.dtype, x.device)


@functools.cache
def build() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{digest} {torch.__version__} {torch.version.git_version} {capability}"


def switches(inputs: Sequence[Any]) -> Iterator[Any]:
    yield private._C._dynamo.guards.GlobalStateGuard().__getstate__()
    yield torch.is_inference_mode_enabled(), torch.get_default_device()
    for name in "mkldnn", "cudnn", "flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp":
        yield getattr(torch._C, f"_get_{name}_enabled")()
    yield private._C._get_sdp_priority_order()
    yield private._C._get_math_sdp_allow_fp16_bf16_reduction()
    yield private.backends.opt_einsum.enabled, private.backends.opt_einsum.strategy
    for device in {x.device for x in inputs if isinstance(x, Tensor) and x.is_cuda}:
        yield torch.cuda.is_available() and torch.cuda.get_device_capability(device)


def is_pytorchs(function: Any) -> bool:
    """`functools.wraps` lends a function another's module, but not its file or its type."""
    if isinstance(function, FunctionType) and not function.__code__.co_filename.startswith(TORCH):
        return False
    homes = (getattr(x, "__module__", None) or "" for x in (function, type(function)))
    inner = getattr(function, "__wrapped__", None)
    is_inside = all(home.partition(".")[0] in STABLE_MODULES for home in homes)
    return is_inside and (inner is None or is_pytorchs(inner))


def is_stable(node: fx.Node) -> bool:
    if node.op != "call_function":
        return node.op in ("placeholder", "call_method", "output")
    return not is_foreign(node) and is_pytorchs(node.target)


def key_of(module: fx.GraphModule, fakes: Sequence[Any], sizes: Any) -> list[str]:
    if not all(map(is_stable, module.graph.nodes)):
        raise Unstorable
    memories: dict[int, int] = {}
    inputs = [
        (described(x), x.requires_grad, x.is_leaf, memories.setdefault(memory_of(x), len(memories)))
        if isinstance(x, Tensor)
        else described(x)
        for x in fakes
    ]
    known = [guard.expr for guard in sizes.guards], sizes.var_to_range, sizes.replacements
    parts = inputs, known, list(switches(fakes))
    return [build(), module.graph.python_code("self").src, *map(repr, parts)]


class Pickler(pickle.Pickler):
    def persistent_id(self, x: Any) -> str | None:
        if isinstance(x, FakeTensor):
            raise Unstorable
        return str(x) if isinstance(x, OpOverload) else None


class Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return functools.reduce(getattr, name.split("."), torch.ops)


def stored(traced: Traced, guards: list[Any]) -> bytes:
    places: dict[fx.Node, Any] = {
        node: Earlier(at) for at, node in enumerate(traced.module.graph.nodes)
    }
    nodes = [
        (
            node.op,
            node.target,
            node.name,
            *fx.map_arg((node.args, node.kwargs), places.__getitem__),
            tree_map(described, node.meta.get("val")),
            node.meta.get(CALL, ""),
        )
        for node in places
    ]
    fields = {name: x for name, x in vars(traced).items() if name != "module"}
    Pickler(file := io.BytesIO()).dump(Entry(guards, nodes, attributes_of(traced.module), fields))
    return file.getvalue()


def restored(entry: Entry, mode: Any) -> Traced:
    @functools.cache
    def make(x: Symbolic | TensorType) -> Any:
        if isinstance(x, Symbolic):
            create = getattr(mode.shape_env, f"create_sym{x.kind}node")
            return create(x.expr) if x.kind == "bool" else create(x.expr, hint=None)
        shape, strides, offset = tree_map(value, (x.shape, x.strides, x.offset))
        length = compute_required_storage_length(shape, strides, offset)
        memory = torch.empty(length, dtype=x.dtype, device=x.device)
        return memory.as_strided(shape, strides, offset)

    def value(x: Any) -> Any:
        return make(x) if isinstance(x, Symbolic | TensorType) else x

    def argument(x: Any) -> Any:
        return made[x.at] if isinstance(x, Earlier) else x

    graph = fx.Graph()
    made: list[fx.Node] = []
    with mode, mode.shape_env.suppress_guards():
        for op, target, name, args, kwargs, types, call in entry.nodes:
            args, kwargs = fx.node.map_aggregate((args, kwargs), argument)
            made.append(graph.create_node(op, target, args, kwargs, name))
            made[-1].meta |= {"val": tree_map(value, types), CALL: call}
    return Traced(_LazyGraphModule(entry.constants, graph), **entry.fields)


def trace(module: fx.GraphModule, inputs: Sequence[Any]) -> Traced:
    tracing.check_plain(module, inputs)
    mode: Any = detect_fake_mode(inputs)
    try:
        if (sizes := mode and mode.shape_env) is None:
            raise Unstorable
        key = key_of(module, [tracing.faked(x, mode) for x in inputs], sizes)
    except Unstorable:
        return tracing.trace(module, inputs)
    guards, symbols = len(sizes.guards), set(sizes.var_to_range)
    if data := _core.read_cache(key):
        entry: Entry = Unpickler(io.BytesIO(data)).load()
        if all(map(sizes.evaluate_expr, entry.guards)):
            return restored(entry, mode)
    traced = tracing.trace(module, inputs)
    # What data decides has a symbol that only tracing can make.
    from_data = any(map(sizes.is_unbacked_symint, symbols)) or set(sizes.var_to_range) != symbols
    with contextlib.suppress(Unstorable, pickle.PicklingError):
        if not from_data:
            _core.write_cache(key, stored(traced, [guard.expr for guard in sizes.guards[guards:]]))
    return traced
