"""Reads one of Paddle's ops that has no blocks."""

from typing import Any

import paddle

from frit.paddle.program import Node, Type, Untraceable, is_inexact
from frit.paddle.signatures import parameters_of
from frit.paddle.tracing.cells import Cell, Cells, type_of
from frit.paddle.tracing.shims import Notes
from frit.paddle.tracing.trees import Value

# In dynamic mode, their results share the memory of their first operands.
VIEWS = {
    *("reshape", "squeeze", "unsqueeze", "flatten", "transpose", "expand", "share_data_"),
    *("slice", "strided_slice", "split", "split_with_num", "unbind", "diagonal", "as_strided"),
    *("tensor_unfold", "real", "imag", "as_real", "as_complex"),
}
NORMS_WITH_STATISTICS = ("batch_norm", "batch_norm_", "sync_batch_norm_")


def name_of(op: Any) -> str:
    return str(op.name()).removeprefix("pd_op.")


def constant_of(argument: Any) -> Any:
    """A setting that the program gives as a constant tensor, as the number or list that it is."""
    if isinstance(argument, list):
        return [constant_of(item) for item in argument]
    if not isinstance(argument, Node):
        return argument
    if argument.op == "full_int_array":
        return list(argument.arguments[0])
    if argument.op == "full" and argument.arguments[0] in ([], [1]):
        _, number, dtype, _ = argument.arguments
        return number if is_inexact(dtype) else int(number)
    return argument


def written_operands(op: Any) -> dict[int, int]:
    """By result, the operand that it overwrites."""
    name = name_of(op)
    if name in NORMS_WITH_STATISTICS:
        given = op.attrs()
        is_fixed = given["is_test"] and not given["trainable_statistics"]
        return {} if is_fixed or given["use_global_stats"] else {1: 1, 2: 2}
    is_writer = (name.endswith("_") and name != "share_data_") or name == "array_pop"
    return dict(paddle.base.core.pir.get_op_inplace_info(op)) if is_writer else {}


def read_op(cells: Cells, op: Any, notes: Notes) -> None:
    name, operands, results = name_of(op), op.operands_source(), op.results()
    if name == "builtin.combine":
        cells[results[0]] = [cells[x] for x in operands]
    elif name == "builtin.split":
        for value, cell in zip(results, cells[operands[0]], strict=True):
            cells[value] = cell
    elif name == "builtin.slice":
        cells[results[0]] = cells[operands[0]][op.attrs()["index"]]
    elif name == "assert":
        cells.add("assume", [cells.node_of(operands[0])])
    elif name not in ("data", "builtin.parameter"):
        if name == "array_write_":
            hold(cells, operands[1])
        written = written_operands(op)
        for at, node in enumerate(nodes_of(cells, op, notes)):
            if at in written:
                cell = cells[results[at]] = cells[operands[written[at]]]
                cells.write(cell, node)
            elif node is not None:
                made = [Cell(x) for x in (node if isinstance(node, list) else [node])]
                cells[results[at]] = made if isinstance(node, list) else made[0]
                for cell in made if name in VIEWS else ():
                    cell.share(cells[operands[0]])


def hold(cells: Cells, element: Value) -> None:
    cells[element].is_held = True
    # Static mode casts an element to the dtype that it has already.
    op = element.get_defining_op()
    if op is not None and name_of(op) == "cast" and op.operand_source(0).dtype == element.dtype:
        hold(cells, op.operand_source(0))


def nodes_of(cells: Cells, op: Any, notes: Notes) -> list[Any]:
    """For each result, a node, a list of nodes, or None if dynamic mode does not give it."""
    name, operands = name_of(op), list(map(cells.node_of, op.operands_source()))
    type = type_of(op.result(0)) if op.num_results() else None
    if name == "share_data_":
        return [cells.stopped(operands[0])]
    if name == "assign_out_" or (name == "memcpy" and not paddle.is_compiled_with_cuda()):
        return [cells.add("assign", operands[:1], type)]
    if name in ("shape", "shape64", "numel"):
        sizes = sizes_of(cells, operands[0])
        if name == "numel":
            return [cells.add("prod", [sizes, [], False, True], type)]
        return [cells.add("cast", [sizes, op.result(0).dtype], type) if name == "shape" else sizes]
    if "array" in name and name != "full_int_array":
        return array_nodes(cells, op, operands, notes)
    return plain_nodes(cells, op, operands, notes)


def sizes_of(cells: Cells, x: Node) -> Node:
    """In two steps, so that only an empty tensor need pass from one region to the next."""
    assert x.type is not None
    outline = cells.add("outline", [x], Type(paddle.bool, (0, *x.type.shape)), inert=(0,))
    return cells.add("sizes", [outline], Type(paddle.int64, (len(x.type.shape),)))


def arguments_of(cells: Cells, op: Any, operands: list[Any], notes: Notes) -> dict[str, Any]:
    """By name, in the order that dynamic mode takes them."""
    name = name_of(op)
    if (parameters := parameters_of(name)) is None:
        raise Untraceable(f"dynamic mode has no op {name}, which it traces to ({cells.line})")
    tensors = dict(zip(op.get_input_names(), operands, strict=True))
    settings = {"sparse": False} | op.attrs() | {k: constant_of(x) for k, x in tensors.items()}
    settings |= notes.numbers.get(op.id(), {})
    if "undefined" in str(settings.get("place")):
        settings["place"] = notes.place
    if name == "full":
        # A loop starts with this for a variable that its body sets, whatever the shape.
        settings["shape"] = [max(size, 0) for size in op.result(0).shape]
    try:
        return {x.name: (tensors if x.is_tensor else settings)[x.name] for x in parameters}
    except KeyError as missing:
        raise Untraceable(f"the traced {name} lacks its {missing} ({cells.line})") from None


def plain_nodes(cells: Cells, op: Any, operands: list[Any], notes: Notes) -> list[Any]:
    name, names, results = name_of(op), op.get_input_names(), op.results()
    arguments, written = arguments_of(cells, op, operands, notes), written_operands(op)
    place_of = {key: at for at, key in enumerate(arguments)}
    gradients = dict(zip(names, op.get_input_grad_semantics(), strict=True))
    shown = [at for at, hidden in enumerate(op.get_output_intermediate_status()) if not hidden]
    single = type_of(results[shown[0]]) if len(shown) == 1 else None
    whole = cells.add(
        name,
        list(arguments.values()),
        single,
        copied=tuple(place_of[names[at]] for at in written.values()),
        inert=tuple(at for key, at in place_of.items() if not gradients.get(key, True)),
    )
    nodes: list[Any] = [None] * len(results)
    for place, at in enumerate(shown):
        path = [whole, place] if len(shown) > 1 else [whole]
        if single is not None:
            nodes[at] = whole
        elif not results[at].initialized():
            continue
        elif (type := type_of(results[at])) is None:
            types = enumerate(types_in(results[at]))
            nodes[at] = [cells.add("part", [*path, index], each) for index, each in types]
        elif name not in NORMS_WITH_STATISTICS or at == 0:
            nodes[at] = cells.add("part", path, type)
        elif at <= 2 and at not in written:
            nodes[at] = operands[at]
        else:
            nodes[at] = cells.stopped(cells.add("part", path, type))
    return nodes


def types_in(value: Value) -> list[Type | None]:
    """Of a list of tensors, which Paddle always takes apart."""
    splits = [op for op in value.all_used_ops() if op.name() == "builtin.split"]
    return [type_of(x) for x in splits[0].results()] if splits else []


def array_nodes(cells: Cells, op: Any, operands: list[Any], notes: Notes) -> list[Any]:
    name, given, types = name_of(op), op.attrs(), list(map(type_of, op.results()))
    if name == "create_array":
        array = cells.add(name, [], types[0])
        cells.elements[array] = []
        return [array]
    array = operands[0]
    if name == "array_write_":
        cells.elements[array].append(operands[1].type)
        return [cells.version_of(array, cells.add("array_write", operands, types[0]))]
    if name in ("array_read", "slice_array_dense"):
        return [cells.add("array_read", [array, constant_of(operands[1])], types[0])]
    if name == "array_length":
        return [cells.add(name, operands, types[0], inert=(0,))]
    if name == "array_to_tensor":
        axis, vector = notes.numbers.get(op.id(), given)["axis"], Type(paddle.int64, (-1,))
        joined = cells.add("array_join", [array, axis, given["use_stack"]], types[0])
        return [joined, cells.add("array_sizes", [array, axis], vector, inert=(0,))]
    if name == "slice_array":
        return [cells.version_of(array, cells.add("array_slice", constant_of(operands), types[0]))]
    if name == "array_pop":
        whole = cells.add(name, [array, given["index"]])
        rest, popped = (cells.add("part", [whole, at], type) for at, type in enumerate(types))
        return [cells.version_of(array, rest), popped]
    raise Untraceable(f"frit cannot run {name}, which it traces to ({cells.line})")
