"""Repeats each ATen call that frit lowers as a graph of one node, and compares the two.

That takes a small part of the time that tracing a function does, so it can run in every dtype.
An elementwise call's tensors are flattened, so that one program serves all of its shapes.
"""

import collections
import operator

import torch
from torch import fx
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from frit._support.report import Report
from frit._torch.backend import Compiler
from frit._torch.graphs import add_call
from frit._torch.lowering.table import LOWERINGS

aten = torch.ops.aten
# These are given a sum that eager made in their own dtype, and frit makes it again.
TOTAL_WEIGHTS = {
    aten.nll_loss_backward.default: aten.nll_loss_forward,
    aten.nll_loss2d_backward.default: aten.nll_loss2d_forward,
}
# Relative and absolute. A half-precision result may round to the neighbouring value.
TOLERANCES = {
    torch.float64: (1e-7, 1e-11),
    torch.float32: (1e-5, 1e-5),
    torch.float16: (2e-3, 1e-4),
    torch.bfloat16: (1.6e-2, 1e-4),
}


def described(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def summary(x):
    if not isinstance(x, torch.Tensor):
        return repr(x)
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


def attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def agreement(found, expected):
    if not found.is_floating_point() or torch.equal(found, expected):
        return found == expected
    return torch.isclose(found.double(), expected.double(), *TOLERANCES[found.dtype], True)


def same_dtypes(inferred, expected):
    pairs = zip(pytree.tree_leaves(inferred), pytree.tree_leaves(expected), strict=True)
    return all(a is None or b is None or a.dtype == b.dtype for a, b in pairs)


def is_defined(x, dtype):
    """C leaves the cast of a float undefined beyond the integer that it goes through."""
    if not x.is_floating_point() or dtype.is_floating_point or dtype == torch.bool:
        return torch.tensor(True)
    return x.double().abs() < 2.0 ** (63 if dtype == torch.int64 else 31)


def in_double(x):
    if isinstance(x, torch.dtype):
        return torch.float64 if x.is_floating_point else x
    return x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x


def with_gaps(x):
    """A copy that ATen's vector loops pass over."""
    return torch.stack([x, x], -1)[..., 0] if isinstance(x, torch.Tensor) else x


def difference(found, expected, opinion, inputs):
    """An element may instead agree with eager on changed inputs, which `opinion` gives.

    In f64, since it may be eager that lost the digits; or with gaps, since ATen's scalar and vector
    loops differ at NaN and at overflow.
    """
    found, expected = pytree.tree_leaves(found), pytree.tree_leaves(expected)
    for at, (y, wanted) in enumerate(zip(found, expected, strict=True)):
        if y is None or wanted is None:
            continue
        if (y.dtype, y.shape) != (wanted.dtype, wanted.shape):
            return f"result {at} is {summary(y)}, not {summary(wanted)}"
        right = agreement(y, wanted)
        for change in (in_double, with_gaps) if y.is_floating_point() else ():
            if not right.all() and not isinstance(other := opinion(change), Exception):
                right |= agreement(y, pytree.tree_leaves(other)[at].to(y.dtype))
        if not right.all():
            place = tuple((~right).nonzero()[0].tolist())
            given = [x[place if x.ndim else ()].item() for x in inputs if x.shape in (y.shape, ())]
            return f"result {at} is {y[place].item()}, not {wanted[place].item()}, at {given}"
    return None


class SingleCalls(TorchDispatchMode):
    """Inside it, PyTorch runs as usual. It counts outcomes, and keeps a line for each wrong one."""

    def __init__(self):
        super().__init__()
        self.counts = collections.Counter()
        self.wrong = []
        sizes = ShapeEnv()
        self.fake = FakeTensorMode(shape_env=sizes)
        self.length = sizes.create_symintnode(sizes.create_symbol(8, ConstantSource("n")), hint=8)
        self.programs = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        expected = attempt(func, *args, **kwargs)
        # The `empty` ops return memory that nothing has written.
        if func in LOWERINGS and not func.is_view and "empty" not in str(func):
            self.record(func, args, kwargs, self.check(func, args, kwargs, expected))
        if isinstance(expected, Exception):
            raise expected
        return expected

    def record(self, func, args, kwargs, outcome):
        if outcome not in ("right", "refused", "left to ATen", "untraceable"):
            given = pytree.tree_map(summary, (args, kwargs))
            self.wrong.append(f"{func}{given}: {outcome}".replace("'", ""))
            outcome = "wrong"
        self.counts[outcome] += 1

    def check(self, func, args, kwargs, expected):
        leaves, structure = pytree.tree_flatten((args, kwargs))
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        if any(x.layout != torch.strided or x._is_zerotensor() for x in tensors):
            return "left to ATen"
        flat = torch.Tag.pointwise in func.tags and isinstance(expected, torch.Tensor)
        if flat := flat and expected.ndim > 0 and "memory_format" not in kwargs:
            tensors = [x.expand_as(expected).flatten() if x.ndim else x for x in tensors]

        def form(x):
            if not isinstance(x, torch.Tensor):
                return repr(x)
            return (x.dtype, x.ndim > 0) if flat else (x.dtype, x.shape, x.stride())

        key = func, structure, *map(form, leaves)
        if key not in self.programs:
            self.programs[key] = self.compile(func, leaves, structure, flat)
        program, report, inferred = self.programs[key]
        if isinstance(expected, Exception):
            refused = program is None or isinstance(attempt(program, list(tensors)), Exception)
            return "refused" if refused else f"only eager raised {described(expected)}"
        if program is None or not same_dtypes(inferred, expected):
            return "untraceable"
        if not report.fused:
            faults = ("ATen refuses", "did not compile")
            mistaken = (why for _, why in report.fallbacks if any(x in why for x in faults))
            return next(mistaken, "left to ATen")
        found = attempt(program, list(tensors))
        if isinstance(found, Exception):
            return described(found)
        if flat:
            found = found[0].view_as(expected)
        if func is aten._to_copy.default:
            found = found[0].where(is_defined(args[0], expected.dtype), expected)

        def opinion(change):
            other_args, other_kwargs = pytree.tree_map(change, (args, kwargs))
            if func in TOTAL_WEIGHTS:
                other_args = *other_args[:-1], TOTAL_WEIGHTS[func](*other_args[1:-1])[1]
            return attempt(func, *other_args, **other_kwargs)

        return difference(found, expected, opinion, filter(torch.is_tensor, leaves)) or "right"

    def blank(self, x, flat):
        layout = ([self.length], [1]) if flat and x.ndim else (x.shape, x.stride())
        with self.fake:
            return torch.empty_strided(*layout, dtype=x.dtype)

    def compile(self, func, leaves, structure, flat):
        """Gives no program if tracing refuses the call."""
        graph, report = fx.Graph(), Report()
        nodes, fakes = list(leaves), list(leaves)
        for at, x in enumerate(leaves):
            if isinstance(x, torch.Tensor):
                nodes[at], fakes[at] = graph.placeholder(f"x{at}"), self.blank(x, False)
                nodes[at].meta["val"] = self.blank(x, flat)
        args, kwargs = pytree.tree_unflatten(fakes, structure)
        with self.fake:
            value = attempt(func, *args, **kwargs)
        if isinstance(value, Exception):
            return None, report, None
        args, kwargs = pytree.tree_unflatten(nodes, structure)
        call = add_call(graph, self.blank(value, True) if flat else value, func, *args, **kwargs)
        if isinstance(value, torch.Tensor):
            graph.output([call])
        else:
            graph.output(
                [
                    None if item is None else add_call(graph, item, operator.getitem, call, at)
                    for at, item in enumerate(value)
                ]
            )
        return Compiler(None, report).compile_boxed(fx.GraphModule({}, graph), ()), report, value
