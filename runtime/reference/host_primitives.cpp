#include "runtime/reference/host_primitives.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/control/host_ops.h"
#include "runtime/reference/noise.h"
#include "runtime/reference/scalars.h"

namespace frit::reference {
namespace {

std::string describe(const Array& x) { return to_string(x.dtype(), x.shape()); }

int64_t length_of(const NodeValue& array) {
  return array.elements.empty() ? 0 : array.elements.rbegin()->first + 1;
}

const NodeValuePtr& element_at(const NodeValue& array, int64_t index) {
  const auto found = array.elements.find(index);
  if (found == array.elements.end())
    fail("element {} of an array of length {} was never written", index, length_of(array));
  return found->second;
}

// Steps through the part of `whole` that begins at `start` on an axis, and is `length` long there.
Cursor part_of(const Sizes& whole, int axis, int64_t start, int64_t length) {
  const Sizes strides = row_major_strides(whole);
  Sizes shape = whole;
  shape[axis] = length;
  return {shape, strides, start * strides[axis]};
}

struct HostRules {
  const Node& node;
  const std::vector<NodeValuePtr>& in;
  SizeValues& sizes;
  Precision precision;

  Estimate zeros(const Sizes& shape) const {
    return precision.exact(Array(node.type.dtype, shape));
  }

  void copy_element(const Estimate& from, int64_t source, Estimate& to, int64_t target) const {
    to.value.set(target, from.value[source]);
    if (precision.bounds_errors) to.error.set(target, from.error[source]);
  }

  // Gives the symbols that the op binds their values, and checks the other sizes.
  NodeValuePtr declared(NodeValuePtr result, const Shape& shape) const {
    if (node.type.nesting != 0) return result;
    const Array& value = result->tensor.value;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (std::ranges::count(node.binds, shape[axis]) > 0)
        sizes.set(shape[axis].str(), value.shape()[axis]);
    }
    if (sizes(shape) != value.shape())
      fail("expected the shape [{}], got {}", fmt::join(sizes(shape), ", "), describe(value));
    return result;
  }

  NodeValuePtr sum(const NodeValue& a, const NodeValue& b, int nesting) const {
    if (nesting > 0) {
      NodeValue result = a;
      for (const auto& [index, term] : b.elements) {
        NodeValuePtr& total = result.elements[index];
        total = total != nullptr ? sum(*total, *term, nesting - 1) : term;
      }
      return share(std::move(result));
    }
    const Array& x = a.tensor.value;
    const Array& y = b.tensor.value;
    if (x.shape() != y.shape()) fail("cannot add {} and {}", describe(x), describe(y));
    Estimate result{x, {}};
    for (int64_t at = 0; at < x.count(); ++at)
      result.value.set(at, apply(ScalarOp::add, {x[at], y[at]}, x.dtype(), x.dtype()));
    if (precision.noise_seed != 0) add_rounding_noise(precision.noise_seed, result.value);
    precision.round(result.value);
    if (precision.bounds_errors) result.error = bound_sum(a.tensor, b.tensor, result.value);
    return share({std::move(result)});
  }

  NodeValuePtr operator()(const Loop& /*op*/) const {
    broken("the interpreter itself runs a loop");
  }
  NodeValuePtr operator()(const Branch& /*op*/) const { broken("the interpreter runs a branch"); }

  NodeValuePtr operator()(const Result& op) const {
    return declared(in[0]->results.at(op.name), op.shape);
  }

  NodeValuePtr operator()(const Collected& op) const {
    const auto found = in[0]->collected.find({op.region, op.name});
    return share(found != in[0]->collected.end() ? NodeValue{.elements = found->second}
                                                 : NodeValue{});
  }

  NodeValuePtr operator()(const PackSizes& op) const {
    return share({zeros(sizes(op.type().shape))});
  }
  // Only the compiled program prints, so that checking it does not say all twice.
  NodeValuePtr operator()(const Print& op) const { return declared(share({zeros({0})}), op.binds); }
  NodeValuePtr operator()(const EmptyArray& /*op*/) const { return share({}); }

  NodeValuePtr operator()(const SetElement& op) const {
    const int64_t index = sizes(op.index);
    if (index == INT64_MAX) fail("the index {} is too large", index);
    NodeValue result = *in[0];
    result.elements.erase(index);
    if (op.element) result.elements[index] = in[1];
    return share(std::move(result));
  }

  NodeValuePtr operator()(const GetElement& op) const {
    if (op.or_zeros && !in[0]->elements.contains(sizes(op.index)))
      return share(node.type.nesting == 0 ? NodeValue{zeros(sizes(op.shape))} : NodeValue{});
    return declared(element_at(*in[0], sizes(op.index)), op.shape);
  }

  NodeValuePtr operator()(const HasElement& op) const {
    const auto& elements = in[0]->elements;
    Estimate result = zeros({});
    result.value.set(0,
                     int64_t{op.index ? elements.contains(sizes(*op.index)) : !elements.empty()});
    return share({std::move(result)});
  }

  NodeValuePtr operator()(const MeasureArray& op) const {
    return declared(share({zeros({0, length_of(*in[0])})}), op.shape);
  }

  NodeValuePtr operator()(const ElementSizes& op) const {
    Estimate result = zeros({std::ssize(in[0]->elements)});
    for (int64_t i = 0; i < length_of(*in[0]); ++i)
      result.value.set(i, element_at(*in[0], i)->tensor.value.shape()[op.axis]);
    return declared(share({std::move(result)}), {op.length});
  }

  NodeValuePtr operator()(const AddArrays& /*op*/) const {
    return sum(*in[0], *in[1], node.type.nesting);
  }

  Sizes joined_shape(const JoinArray& op) const {
    if (in[0]->elements.empty()) {
      if (!op.binds.empty()) fail("the array is empty, so the result has no shape");
      Sizes shape = sizes(op.shape);
      shape[op.axis] = 0;
      return shape;
    }
    const int64_t length = length_of(*in[0]);
    for (int64_t i = 0; i < length; ++i) element_at(*in[0], i);
    const Array& first = element_at(*in[0], 0)->tensor.value;
    int64_t total = 0;
    for (const auto& [index, element] : in[0]->elements) {
      Sizes shape = element->tensor.value.shape();
      total += op.stacks ? 1 : std::exchange(shape[op.axis], first.shape()[op.axis]);
      if (shape == first.shape()) continue;
      fail("element 0 is {}, but element {} is {}{}", describe(first), index,
           describe(element->tensor.value),
           op.stacks ? "" : fmt::format("; they may differ only in axis {}", op.axis));
    }
    Sizes shape = first.shape();
    if (op.stacks) shape.insert(shape.begin() + op.axis, 0);
    shape[op.axis] = total;
    return shape;
  }

  NodeValuePtr operator()(const JoinArray& op) const {
    Estimate result = zeros(joined_shape(op));
    int64_t start = 0;
    for (const auto& [index, element] : in[0]->elements) {
      const Estimate& piece = element->tensor;
      const int64_t length = op.stacks ? 1 : piece.value.shape()[op.axis];
      Cursor to = part_of(result.value.shape(), op.axis, start, length);
      for (int64_t at = 0; at < piece.value.count(); ++at)
        copy_element(piece, at, result, to.next());
      start += length;
    }
    return declared(share({std::move(result)}), op.shape);
  }

  Sizes piece_lengths(const SplitTensor& op) const {
    const Array& whole = in[0]->tensor.value;
    const int64_t extent = whole.shape()[op.axis];
    Sizes lengths(op.sizes ? in[1]->tensor.value.count() : extent, 1);
    int64_t total = 0;
    for (int64_t i = 0; i < std::ssize(lengths); ++i) {
      if (op.sizes) lengths[i] = in[1]->tensor.value.integer(i);
      if (lengths[i] < 0) fail("the size {} is negative", lengths[i]);
      total = checked_add(total, lengths[i]);
    }
    if (total != extent) {
      fail("the sizes add up to {}, but axis {} of {} has {}", total, op.axis, describe(whole),
           extent);
    }
    return lengths;
  }

  NodeValuePtr operator()(const SplitTensor& op) const {
    const Estimate& whole = in[0]->tensor;
    NodeValue result;
    int64_t start = 0;
    for (const int64_t length : piece_lengths(op)) {
      Sizes shape = whole.value.shape();
      shape[op.axis] = length;
      if (!op.sizes) shape.erase(shape.begin() + op.axis);
      Estimate piece = zeros(shape);
      Cursor from = part_of(whole.value.shape(), op.axis, start, length);
      for (int64_t at = 0; at < piece.value.count(); ++at)
        copy_element(whole, from.next(), piece, at);
      result.elements.emplace(length_of(result), share({std::move(piece)}));
      start += length;
    }
    return share(std::move(result));
  }
};

}  // namespace

Estimate Precision::exact(Array value) const {
  Array error = bounds_errors ? Array(f64, value.shape()) : Array();
  return {std::move(value), std::move(error)};
}

void Precision::round(Array& value) const {
  if (!rounds || !is_floating(value.dtype())) return;
  for (int64_t at = 0; at < value.count(); ++at) value.set(at, convert(value[at], value.dtype()));
}

NodeValuePtr compute_on_host(const Node& node, const std::vector<NodeValuePtr>& operands,
                             SizeValues& sizes, Precision precision) {
  return visit_host_op(node, HostRules{node, operands, sizes, precision});
}

}  // namespace frit::reference
