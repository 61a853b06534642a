"""Does a program's work, or a whole graph's, in ATen, for a call that frit cannot serve.

After a failure, a program's nodes can run again, unless it had begun to write to its inputs. ATen
then either gives the result or refuses too, and so what a call accepts is what eager does.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

from frit._core import Error, InternalError, PartialUpdate
from frit._support.report import Failures
from frit._torch.aten_calls import copied
from frit._torch.graphs import Boxed, attributes_of, boxed, copy_of, forward_of
from frit._torch.lowering.table import Role, aten
from frit._torch.region import Magnitude, Region, inverse, role_of
from frit._torch.sizes import Expr, fixed_expr_of, order_of, value_of

# A view was traced for certain strides, which a tensor with a hidden batch axis need not have.
REPLACED = {
    **dict.fromkeys((aten.view.default, aten._unsafe_view.default), aten.reshape.default),
    aten.copy.default: copied,
}


class BadIndex(Error, IndexError):
    """Where eager raises an `IndexError`."""


def in_order(x: Tensor, order: Sequence[int] | None) -> Tensor:
    """`x`, dense in memory with these axes from outermost to innermost."""
    if not order or list(order) == sorted(order):
        return x.contiguous()
    return x.permute(*order).contiguous().permute(inverse(tuple(order)))


def in_aten(module: fx.GraphModule) -> Boxed:
    graph = copy_of(module.graph)
    for node in graph.nodes:
        node.target = REPLACED.get(node.target, node.target)
    return forward_of(graph, attributes_of(module))


def runner(fused: Boxed, module: fx.GraphModule) -> Boxed:
    """`fused`, but ATen's own graph under forward-mode AD, whose tangents a kernel would drop."""
    unfused = functools.cache(lambda: in_aten(module))
    return boxed(lambda inputs: (fused if forward_ad._current_level < 0 else unfused())(inputs))


def is_final(error: Exception, again: Callable[[], object] | None) -> bool:
    """A GPU reports an earlier program's bad index late, and once. A call's own error repeats."""
    if not isinstance(error, Error):
        return False
    if again is None or torch.cuda.is_current_stream_capturing():
        return True
    try:
        again()
    except Error as second:
        return str(second) != str(error)
    return True


class Replay:
    """The nodes of a region, as a function of its program's arguments."""

    def __init__(self, region: Region, device: torch.device, failures: Failures) -> None:
        self.parameters, self.nodes = region.arguments, region.lowered
        self.outputs = list(zip(region.outputs, region.output_axes, strict=True))
        self.updates, self.device, self.failures = region.updates, device, failures
        self.is_noted = False

    def behind(self, step: Callable[..., Any], finish: Any = None) -> Callable[..., Any]:
        """`finish` takes what the step gave and its arguments, and gives the outputs."""

        def program(*arguments: Any) -> Any:
            try:
                done = step(*arguments)
            except PartialUpdate:
                raise
            except Exception as error:
                again = None if self.updates else lambda: step(*arguments)
                if self.device.type == "cuda" and is_final(error, again):
                    raise
                return self.recover(error, arguments)
            return done if finish is None else finish(done, arguments)

        return program

    def recover(self, error: Exception, arguments: Sequence[Any]) -> list[Tensor]:
        # The only Python that runs inside a program is the user's own signal handlers.
        from_python = error.__traceback__ is not None and error.__traceback__.tb_next is not None
        if from_python and not isinstance(error, Error | InternalError):
            raise error
        try:
            results = self.run(arguments)
        except IndexError as refusal:
            raise BadIndex(str(refusal)) from None
        except RuntimeError as refusal:
            raise (Error(str(refusal)) if type(refusal) is RuntimeError else refusal) from None
        if not self.is_noted:
            self.is_noted = True
            self.failures.note("running a program", error)
        return results

    def run(self, arguments: Sequence[Any]) -> list[Tensor]:
        values: dict[fx.Node, Any] = {}
        sizes: dict[Expr, int] = {}
        for parameter, given in zip(self.parameters, arguments, strict=True):
            if isinstance(parameter, Magnitude):
                sizes[parameter.expr] = sizes.get(parameter.expr, 0) + parameter.sign * given
            elif isinstance(parameter, fx.Node):
                values[parameter] = given
                if isinstance(given, Tensor):
                    shape = map(fixed_expr_of, parameter.meta["val"].shape)
                    pairs = zip(shape, given.shape, strict=True)
                    sizes |= {expr: size for expr, size in pairs if not expr.is_Integer}
            else:
                sizes[parameter] = given

        def number(size: int | torch.SymInt) -> Any:
            return value_of(fixed_expr_of(size), sizes)

        def argument(node: fx.Node) -> Any:
            return values[node] if node in values else number(node.meta["val"])

        def template(node: fx.Node) -> Tensor:
            """The program is not given a tensor whose elements it would not read."""
            like, result = node.all_input_nodes[0].meta["val"], node.meta["val"]
            shape = [number(size) for size in result.shape]
            order = order_of(result) or range(result.ndim)
            return torch.empty_permuted(shape, list(order), dtype=like.dtype, device=like.device)

        for node in self.nodes:
            first = [template(node)] if role_of(node) is Role.TEMPLATE else []
            args, kwargs = fx.map_arg((node.args[len(first) :], node.kwargs), argument)
            target: Any = REPLACED.get(node.target, node.target)
            values[node] = target(*first, *args, **kwargs)
        results = [in_order(values[node], inverse(tuple(axes))) for node, axes in self.outputs]
        for output, at in self.updates.items():
            results[output] = arguments[at].copy_(results[output])
        return results
