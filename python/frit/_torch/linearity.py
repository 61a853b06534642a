"""Which ATen nodes are proportional to a cotangent. A custom backward formula need not be."""

from collections.abc import Container
from typing import Any

from torch import fx

from frit._torch.lowering.table import Role, aten
from frit._torch.region import role_of

# By op: groups of argument positions. The result is a sum, with a term for each of one group.
TERMS = {
    **dict.fromkeys((aten.mul, aten.mm), ((0,), (1,))),
    **dict.fromkeys((aten.add, aten.sub, aten.slice_scatter, aten.select_scatter), ((0, 1),)),
    **dict.fromkeys((aten.div, aten.neg, aten.sum, aten.mean, aten.clone, aten._to_copy), ((0,),)),
    **dict.fromkeys((aten.gather, aten.index, aten.index_select), ((0,),)),
    **dict.fromkeys((aten.scatter, aten.scatter_add), ((0, 3),)),
    **dict.fromkeys((aten.masked_fill, aten.index_put, aten._unsafe_index_put), ((0, 2),)),
    aten.constant_pad_nd: ((0, 2),),
    aten.where: ((1, 2),),
}
ZEROS = (aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)
# What these hold is undefined, and so may as well be 0.
BLANKS = (aten.empty_like, aten.new_empty, aten.new_empty_strided)
FILLS = {aten.scalar_tensor: 0, aten.full: 1, aten.full_like: 1, aten.fill: 1, aten.new_full: 2}


def is_zero(argument: Any) -> bool:
    if not isinstance(argument, fx.Node):
        return isinstance(argument, int | float) and argument == 0
    op = getattr(argument.target, "overloadpacket", None)
    return op in ZEROS + BLANKS or (op in FILLS and is_zero(argument.args[FILLS[op]]))


def is_linear(node: fx.Node, scaled: Container[fx.Node]) -> bool:
    """Whether multiplying the operands in `scaled` by one number multiplies the result by it."""
    op: Any = getattr(node.target, "overloadpacket", None)
    if is_zero(node):
        return True
    if op is None or node.kwargs.get("rounding_mode") or node.kwargs.get("reduce"):
        return False
    if not node.meta["val"].is_floating_point():
        return False
    if op is aten.copy:
        source: Any = node.args[1]
        return source in scaled or is_zero(source)
    takes_gradient = op.__name__.endswith(("_backward", "_backward_data"))
    groups = ((0,),) if takes_gradient or role_of(node) is Role.VIEW else TERMS.get(op, ())
    tensors = [x for x in node.all_input_nodes if hasattr(x.meta.get("val"), "dtype")]

    def holds(group: tuple[int, ...]) -> bool:
        terms = [node.args[at] for at in group if at < len(node.args)]
        others = [x for at, x in enumerate(node.args) if at not in group]
        return all(x in scaled or is_zero(x) for x in terms) and not any(
            x in scaled and (x not in terms or x in others) for x in tensors
        )

    return any(map(holds, groups))
