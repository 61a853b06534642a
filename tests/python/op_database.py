"""Runs PyTorch's op database through the backend, against eager: values and gradients.

    python -m tests.python.op_database [--samples N] [--dtype bfloat16] [--static] [OP ...]

A sample counts if eager computes it only with ops that frit lowers. It is traced by AOTAutograd
without Dynamo, which is several times faster and gives the backend the same graphs.
"""

import argparse
import collections
import random
import sys
import warnings
from typing import Any

import torch
from functorch.compile import nop
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from tqdm import tqdm

from frit._explain import Report
from frit._torch import losses, rewrites
from frit._torch.backend import Compiler
from frit._torch.lowering.table import LOWERINGS

aten = torch.ops.aten
# What becomes lowered ops on the way to the backend.
REWRITTEN = (aten.native_batch_norm, aten._local_scalar_dense, aten.lift_fresh)
DTYPES = (torch.float32, torch.int64)
# Two half-precision results that each round a few times.
HALF_TOLERANCE = {torch.bfloat16: 4e-2, torch.float16: 5e-3}


class Watcher(TorchDispatchMode):
    covered = True
    views = others = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        functional = getattr(aten, func.overloadpacket.__name__.removesuffix("_"), None)
        self.covered &= (
            func in LOWERINGS
            or func.is_view
            or func.overloadpacket in REWRITTEN
            or (func._schema.is_mutable and any(f.overloadpacket is functional for f in LOWERINGS))
        )
        if func in LOWERINGS and func.is_view:
            self.views += 1
        else:
            self.others += 1
        return func(*args, **(kwargs or {}))


def observe(function, tensors):
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    outputs = [y for y in pytree.tree_leaves(function(*inputs)) if isinstance(y, torch.Tensor)]
    roots = [y for y in outputs if y.requires_grad]
    gradients: tuple[torch.Tensor, ...] = ()
    if roots:
        generator = torch.Generator().manual_seed(0)
        cotangents = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in roots]
        leaves = [x for x in inputs if x.requires_grad]
        gradients = torch.autograd.grad(roots, leaves, cotangents, materialize_grads=True)
    return {"outputs": outputs, "gradients": gradients, "inputs": inputs}


def difference(function, tensors, expected, tolerance):
    try:
        found = observe(function, tensors)
        torch.testing.assert_close(found, expected, equal_nan=True, rtol=tolerance, atol=tolerance)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return None


def in_double(function, tensors, like):
    """What eager gives in f64, rounded to the dtypes in `like`. None if it cannot."""
    try:
        exact = observe(function, [x.double() if x.is_floating_point() else x for x in tensors])
        return pytree.tree_map(lambda x, y: x.to(y.dtype), exact, like)
    except Exception:
        return None


def check(op, sample, dtype, dynamic):
    """Gives "right", "skipped", "untraceable" or what is wrong."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def call(*given):
        rest = iter(given)
        first, args, kwargs = pytree.tree_unflatten(
            [next(rest) if isinstance(x, torch.Tensor) else x for x in leaves], structure
        )
        # The backend makes this one replacement in Dynamo's graph. Only tracing subclasses tensors.
        if op.name == "nn.functional.cross_entropy" and type(first) is not torch.Tensor:
            return losses.cross_entropy(first, *args, **kwargs)
        return op.op(first, *args, **kwargs)

    def function(*given):
        # frit's kernels see a view only if they compute something from it.
        only_views = watcher.views and not watcher.others
        return (
            pytree.tree_map_only(torch.Tensor, torch.clone, call(*given))
            if only_views
            else call(*given)
        )

    try:
        copies = [x.detach().clone() for x in tensors]
        with Watcher() as watcher, torch.no_grad():
            call(*copies)
        if not watcher.covered:
            return "skipped"
        expected = observe(function, tensors)
    except Exception:
        return "skipped"

    report = Report()
    compile_graph: Any = Compiler(None, report).compile_boxed
    compiled = aot_function(
        function,
        compile_graph,
        partition_fn=rewrites.partition,
        decompositions=rewrites.DECOMPOSITIONS,
        dynamic=dynamic,
    )
    tolerance = HALF_TOLERANCE.get(dtype, 1e-4)
    problem = difference(compiled, tensors, expected, tolerance)
    if problem is not None and (exact := in_double(function, tensors, expected)) is not None:
        # It may be eager that has lost the digits.
        problem = difference(compiled, tensors, exact, tolerance) and problem
    if problem is None:
        refused = [why for _, why in report.fallbacks if "did not compile" in why]
        return refused[0] if refused else "right" if report.fused else "skipped"
    # PyTorch's own tracing may be what fails.
    traced = aot_function(function, nop, dynamic=dynamic)
    return "untraceable" if difference(traced, tensors, expected, tolerance) else problem


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def run(ops, samples, dtypes=DTYPES, dynamic=True, log=None):
    """Gives the counts of outcomes, and a line for each wrong result.

    Each op runs in the first of `dtypes` that it supports.
    """
    counts: collections.Counter[str] = collections.Counter()
    wrong = []
    for op in ops:
        dtype = next((d for d in dtypes if d in op.supported_dtypes("cpu")), None)
        # The `empty` ops return memory that nothing has written.
        if dtype is None or "empty" in op.name:
            continue
        torch.manual_seed(0)
        gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        every = list(op.sample_inputs("cpu", dtype, requires_grad=gradients))
        right = counts["right"]
        for at in random.Random(0).sample(range(len(every)), min(samples, len(every))):
            with warnings.catch_warnings(action="ignore"):
                outcome = check(op, every[at], dtype, dynamic)
            if outcome not in ("right", "skipped", "untraceable"):
                wrong.append(f"{name_of(op)} sample {at}, {every[at].summary()}: {outcome}")
                outcome = "wrong"
                if log is not None:
                    print(wrong[-1], file=log, flush=True)
            counts[outcome] += 1
        counts["ops"] += counts["right"] > right
    return counts, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP")
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="the most for each op")
    parser.add_argument("--dtype", help="by default float32, or int64 for ops on integers alone")
    parser.add_argument("--static", action="store_true", help="trace with fixed sizes")
    parser.add_argument("--part", default="0/1", help="I/N takes every Nth op, from the Ith")
    options = parser.parse_args()
    first, step = map(int, options.part.split("/"))
    ops = [op for op in op_db if not options.ops or {op.name, name_of(op)} & set(options.ops)]
    dtypes = [getattr(torch, options.dtype)] if options.dtype else DTYPES
    counts, wrong = run(
        tqdm(ops[first::step], leave=False), options.samples, dtypes, not options.static, sys.stdout
    )
    print(dict(counts))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
