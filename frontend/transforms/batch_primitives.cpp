// A primitive's domain gains the batch as its first axis. So an operand that is aligned with the
// domain gets that axis in front of its padding, and every axis that the op names moves on by one.

#include "frontend/primitives/operands.h"
#include "frontend/transforms/batching.h"

namespace frit {
namespace {

std::vector<int> moved_on(std::vector<int> axes) {
  for (int& axis : axes) ++axis;
  return axes;
}

struct Rules {
  const Node& node;
  std::span<const Batched> in;
  Dim count;
  Module& to;

  Value each(size_t port) const { return in[port].for_each(count); }

  // So that it broadcasts against a batched domain, which had this rank.
  Value aligned(size_t port, size_t rank) const {
    if (!in[port].is_mapped) return in[port].value;
    Shape shape = in[port].value.shape();
    shape.insert(shape.begin() + 1, rank + 1 - shape.size(), 1);
    return viewed(in[port].value, shape);
  }

  // Of an op whose first operands are a table and its indices.
  Values indices(size_t rank, bool has_table_each) const {
    Values all;
    if (has_table_each) all.push_back(coordinate(to, with_batch(count, Shape(rank, 1)), 0));
    for (int axis = 0; axis < node.operands[0].rank(); ++axis)
      all.push_back(aligned(axis + 1, rank));
    return all;
  }

  Value add(const Primitive& op) const { return add_primitive(to, op); }
  Value add(const HostOp& op) const { return add_host_op(to, op); }

  // An op of one operand, which names one axis, one shape, both or neither.
  template <class Op>
  Value operator()(Op op) const {
    if constexpr (requires { op.x; }) op.x = in[0].value;
    if constexpr (requires { op.array; }) op.array = {in[0].value};
    if constexpr (requires { op.of; }) op.of = {in[0].value};
    if constexpr (requires { op.axis; }) ++op.axis;
    if constexpr (requires { op.axes; }) op.axes = moved_on(op.axes);
    if constexpr (std::same_as<Op, Permute>) op.axes.insert(op.axes.begin(), 0);
    if constexpr (std::same_as<Op, Expand>) op.x = aligned(0, op.shape.size());
    if constexpr (std::same_as<Op, EmptyArray>)
      op.element_shape = with_batch(count, op.element_shape);
    if constexpr (std::same_as<Op, SplitTensor>)
      op.sizes = op.sizes ? std::optional(in[1].value) : std::nullopt;
    if constexpr (requires { op.shape; } && !std::same_as<Op, MeasureArray>)
      op.shape = with_batch(count, op.shape);
    return add(op);
  }

  Value operator()(Map op) const {
    for (size_t port = 0; port < in.size(); ++port)
      op.operands[port] = aligned(port, node.type.shape.size());
    return add(op);
  }

  Value operator()(const Concat& op) const {
    Values pieces;
    for (size_t port = 0; port < in.size(); ++port) pieces.push_back(each(port));
    return concat(pieces, op.axis + 1);
  }

  Value operator()(const Take& /*op*/) const {
    const size_t rank = node.type.shape.size();
    return take_at(in[0].value, indices(rank, in[0].is_mapped), aligned(in.size() - 1, rank));
  }

  Value operator()(const Put& op) const {
    size_t rank = 0;
    for (const Value& x : std::span(node.operands).subspan(1))
      rank = std::max<size_t>(rank, x.rank());
    return put_at(each(0), indices(rank, true), aligned(in.size() - 2, rank),
                  aligned(in.size() - 1, rank), op.combiner, op.unique);
  }

  // Against one matrix, the examples are more rows or more columns of a single product.
  Value operator()(const Matmul& op) const {
    const auto as_rows = [&](const Value& many, const Value& one) {
      return reshape(matrix_product(flatten(many, 0, 1), one, op.widens),
                     {count, many.size(1), one.size(1)});
    };
    if (op.a.rank() > 2 || in[0].is_mapped == in[1].is_mapped)
      return matrix_product(each(0), each(1), op.widens);
    if (in[0].is_mapped) return as_rows(in[0].value, in[1].value);
    return transpose(as_rows(transpose(in[1].value, 1, 2), transpose(in[0].value, 0, 1)), 1, 2);
  }

  Value operator()(const SetElement& op) const {
    return add(SetElement{
        {in[0].value}, op.index, op.element ? std::optional(AnyValue{each(1)}) : std::nullopt});
  }

  Value operator()(const AddArrays& /*op*/) const {
    return add(AddArrays{{in[0].value}, {in[1].value}});
  }
};

}  // namespace

Value batch_primitive(const Node& node, std::span<const Batched> operands, Dim count, Module& to) {
  const Rules rules{node, operands, count, to};
  return node.def->on_host ? visit_host_op(node, rules) : visit_primitive(node, rules);
}

}  // namespace frit
