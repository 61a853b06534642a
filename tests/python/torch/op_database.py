"""Runs PyTorch's op database through the backend, against eager: values, gradients and errors.

    python -m tests.python.torch.op_database [--traced] [--samples N] [--dtype bfloat16] [OP ...]

Each op's reference inputs and error inputs run in every dtype that frit has, those that the op
refuses included, and each ATen call that they make is compiled and compared by itself.

With --traced, an op's samples are traced whole, with dynamic sizes. That is done without Dynamo,
which is several times faster and gives the backend the same graphs. A sample then
counts if eager computes it only with ops that frit lowers.
"""

import argparse
import itertools
import logging
import random
import sys
import warnings

import torch
from functorch.compile import nop
from torch import fx
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from tqdm import tqdm

from frit._support.dtypes import DTYPE_NAMED
from frit._support.report import Report
from frit._torch.backend import Compiler
from frit._torch.lowering.table import LOWERINGS
from tests.python.torch.single_calls import SingleCalls, attempt, described

aten = torch.ops.aten
# What becomes lowered ops on the way to the backend.
REWRITTEN = (aten.native_batch_norm, aten._local_scalar_dense, aten.lift_fresh)
DTYPES = tuple(getattr(torch, name) for name in reversed(DTYPE_NAMED))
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
        return described(error)
    return None


def in_double(function, tensors, like):
    """What eager gives in f64, rounded to the dtypes in `like`. None if it cannot."""
    try:
        exact = observe(function, [x.double() if x.is_floating_point() else x for x in tensors])
        return pytree.tree_map(lambda x, y: x.to(y.dtype), exact, like)
    except Exception:
        return None


def through_backend(function, tensors, report):
    """Hands the backend a graph of one call, as Dynamo would, when it is first called."""
    structures = []

    def flat(*given):
        leaves, structure = pytree.tree_flatten(function(*given))
        structures.append(structure)
        return leaves

    graph = fx.Graph()
    inputs = [graph.placeholder(f"x{at}") for at in range(len(tensors))]
    graph.output(graph.call_function(flat, tuple(inputs)))
    made = []

    def compiled(*given):
        if not made:
            made.append(Compiler(None, report)(fx.GraphModule({}, graph), given))
        return pytree.tree_unflatten(list(made[0](*given)), structures[0])

    return compiled


def check(op, sample, dtype):
    """Gives "right", "skipped", "untraceable" or what is wrong."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def call(*given):
        rest = iter(given)
        first, args, kwargs = pytree.tree_unflatten(
            [next(rest) if isinstance(x, torch.Tensor) else x for x in leaves], structure
        )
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
    compiled = through_backend(function, tensors, report)
    tolerance = HALF_TOLERANCE.get(dtype, 1e-4)
    problem = difference(compiled, tensors, expected, tolerance)
    if problem is not None and (exact := in_double(function, tensors, expected)) is not None:
        # It may be eager that has lost the digits.
        problem = difference(compiled, tensors, exact, tolerance) and problem
    if problem is None:
        refused = [why for _, why in report.fallbacks if "did not compile" in why]
        # frit's trace should fail only where AOTAutograd's does too.
        refused += report.failures if len(report.failures) == 1 else []
        return refused[0] if refused else "right" if report.fused else "skipped"
    # PyTorch's own tracing may be what fails.
    traced = aot_function(function, nop, dynamic=True)
    return "untraceable" if difference(traced, tensors, expected, tolerance) else problem


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def samples_of(op, dtype, gradients=False, reference=False):
    # The op's own methods inspect the stack first, which takes longer than all the rest.
    make = (reference and op.reference_inputs_func) or op.sample_inputs_func
    return make(op, "cpu", dtype, gradients)


def watched(op, sample):
    with Watcher() as watcher, torch.no_grad():
        copy = sample.transform(lambda x: x.clone() if isinstance(x, torch.Tensor) else x)
        attempt(op.op, copy.input, *copy.args, **copy.kwargs)
    return watcher


def is_covered(op):
    """Whether eager computes one of the op's first samples only with ops that frit lowers."""
    supported = [dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")]
    # The `empty` ops return memory that nothing has written.
    if not supported or "empty" in op.name:
        return False
    first = itertools.islice(samples_of(op, supported[0]), 4)
    return any(watched(op, sample).covered for sample in first)


def inputs_of(op, dtype, traced):
    torch.manual_seed(0)
    if dtype not in op.supported_dtypes("cpu"):
        # Not every op can make samples in a dtype that it refuses.
        first = attempt(lambda: list(itertools.islice(samples_of(op, dtype), 3)))
        return [] if traced or isinstance(first, Exception) else first
    differentiable = op.supports_autograd and dtype.is_floating_point
    gradients = differentiable and dtype in op.supported_backward_dtypes("cpu")
    every = attempt(list, samples_of(op, dtype, gradients, not traced))
    # Some ask for the gradients of integers too.
    return list(samples_of(op, dtype, False, not traced)) if isinstance(every, Exception) else every


def call_singly(calls, op, sample):
    with calls:
        result = attempt(op.op, sample.input, *sample.args, **sample.kwargs)
    roots = [y for y in pytree.tree_leaves(result) if getattr(y, "requires_grad", False)]
    given = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    leaves = [x for x in given if getattr(x, "requires_grad", False)]
    cotangents = [torch.randn(y.shape).to(y.dtype) for y in roots]
    if roots and leaves:
        with calls:
            attempt(torch.autograd.grad, roots, leaves, cotangents, allow_unused=True)


def picked(samples, most, seed):
    return random.Random(seed).sample(samples, min(most, len(samples)))


def run_singly(op, samples, dtypes, calls):
    for dtype in dtypes:
        for sample in picked(inputs_of(op, dtype, False), samples, str(dtype)):
            call_singly(calls, op, sample)
            calls.counts["inputs"] += 1
    errors = list(op.error_inputs_func(op, "cpu")) if op.error_inputs_func else []
    for error in picked(errors, samples, 0):
        call_singly(calls, op, error.sample_input)
        calls.counts["error inputs"] += 1


def run_traced(op, samples, dtypes, calls):
    every = [(dtype, sample) for dtype in dtypes for sample in inputs_of(op, dtype, True)]
    for dtype, sample in picked(every, samples, op.name):
        outcome = check(op, sample, dtype)
        if outcome not in ("right", "skipped", "untraceable"):
            calls.wrong.append(f"{dtype} {sample.summary()}: {outcome}")
            outcome = "wrong"
        calls.counts[outcome] += 1


def run(ops, samples, dtypes=DTYPES, traced=False, log=None):
    """Gives the counts of outcomes, and a line for each wrong result."""
    calls, wrong = SingleCalls(), []
    for op in ops:
        right = calls.counts["right"]
        with warnings.catch_warnings(action="ignore"):
            if is_covered(op):
                (run_traced if traced else run_singly)(op, samples, dtypes, calls)
        calls.counts["ops"] += calls.counts["right"] > right
        lines = [f"{name_of(op)}: {line}" for line in calls.wrong]
        calls.wrong.clear()
        wrong += lines
        if log is not None and lines:
            print(*lines, sep="\n", file=log, flush=True)
    return calls.counts, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP")
    parser.add_argument("--traced", action="store_true", help="trace whole samples")
    parser.add_argument(
        "--samples",
        type=int,
        default=sys.maxsize,
        help="the most for each op and dtype, or with --traced for each op",
    )
    parser.add_argument("--dtype", action="append", help="by default all; may be repeated")
    parser.add_argument("--part", default="0/1", help="I/N takes every Nth op, from the Ith")
    options = parser.parse_args()
    first, step = map(int, options.part.split("/"))
    ops = [op for op in op_db if not options.ops or {op.name, name_of(op)} & set(options.ops)]
    dtypes = [getattr(torch, name) for name in options.dtype] if options.dtype else DTYPES
    # It logs each call that it refuses.
    logging.getLogger("torch._subclasses.fake_tensor").disabled = True
    counts, wrong = run(
        tqdm(ops[first::step], leave=False), options.samples, dtypes, options.traced, sys.stdout
    )
    print(dict(counts))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
