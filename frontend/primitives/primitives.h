#pragma once

// The ops that back ends know. Every other op comes down to these. Their rules follow op.h, and
// their traits follow traits.h.

#include <variant>

#include "frontend/primitives/traits.h"

namespace frit {

/// The permutation that undoes `axes`.
std::vector<int> inverse_of(const std::vector<int>& axes);

struct Input {
  static constexpr auto signature = "input(name, dtype, shape, nesting=0)";
  static constexpr auto summary = "A tensor that the caller passes; written as an input statement.";
  static constexpr auto computation = Computation::input;
  std::string name;
  DType dtype;
  Shape shape;
  int nesting;

  Type type() const { return {dtype, shape, nesting}; }
};

struct Constant {
  static constexpr auto signature = "constant(value, dtype)";
  static constexpr auto summary = "A number as a 0-d tensor.";
  static constexpr auto computation = Computation::generator;
  Number value;
  DType dtype;

  void normalize() { value = convert(value, dtype); }
  Type type() const { return {dtype, {}}; }
};

struct Iota {
  static constexpr auto signature = "iota(size)";
  static constexpr auto summary = "The i64 values 0, 1, ..., size - 1.";
  static constexpr auto computation = Computation::generator;
  Dim size;

  Type type(Module& module) const;
};

struct FromSize {
  static constexpr auto signature = "from_size(size)";
  static constexpr auto summary = "A size as a 0-d i64 tensor.";
  static constexpr auto computation = Computation::generator;
  Dim size;

  Type type() const { return {i64, {}}; }
};

struct ToSize {
  static constexpr auto signature = "bind_size(x, symbol)";
  static constexpr auto summary = "Gives a new symbol the value of the 0-d i64 x; see to_size.";
  static constexpr auto computation = Computation::size;
  Value x;
  Dim symbol;

  Type type() const;
};

/// Operands broadcast. `dtype` is the result's.
struct Map {
  static constexpr auto signature = "map(op, operands, dtype)";
  static constexpr auto summary = "An elementwise op, named by a string, with no type promotion.";
  static constexpr auto computation = Computation::elementwise;
  ScalarOp op;
  std::vector<Value> operands;
  DType dtype;

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const {
    return {result, {operands.size(), reads::Aligned{}}};
  }
  Traits traits() const;
  /// Whether a divisor of 0 makes it fail.
  bool divides_integers() const;
};

struct Reshape {
  static constexpr auto signature = "reshape(x, shape)";
  static constexpr auto summary = "The same elements in another shape; one size may be -1.";
  static constexpr auto computation = Computation::view;
  Value x;
  Shape shape;

  void normalize(Module& module);
  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const { return {result, {reads::Regrouped{}}}; }
};

struct Permute {
  static constexpr auto signature = "permute(x, axes)";
  static constexpr auto summary = "Axis i of the result is axis axes[i] of x.";
  static constexpr auto computation = Computation::view;
  Value x;
  std::vector<int> axes;

  void normalize();
  Type type() const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const {
    return {result, {reads::Permuted{inverse_of(axes)}}};
  }
};

struct Expand {
  static constexpr auto signature = "broadcast_to(x, shape)";
  static constexpr auto summary = "Repeats x along new leading axes and along axes of size 1.";
  static constexpr auto computation = Computation::view;
  Value x;
  Shape shape;

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const { return {result, {reads::Aligned{}}}; }
};

struct Window {
  static constexpr auto signature = "window(x, axis, start, length, step=1)";
  static constexpr auto summary = "Elements start, start + step, ... of an axis, all in range.";
  static constexpr auto computation = Computation::view;
  Value x;
  int axis;
  Dim start;
  Dim length;
  int64_t step;

  void normalize();
  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const {
    return {result, {reads::Shifted{axis, start, step}}};
  }
};

/// Place i of the axis, and place j of the new last axis, read `i * step + j * dilation`.
struct Unfold {
  static constexpr auto signature = "sliding_windows(x, axis, count, size, step=1, dilation=1)";
  static constexpr auto summary = "So many windows along an axis, each on a new last axis.";
  static constexpr auto computation = Computation::view;
  Value x;
  int axis;
  Dim count, size;
  int64_t step, dilation;

  void normalize();
  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const {
    return {result, {reads::Sliding{axis, step, dilation}}};
  }
};

struct Concat {
  static constexpr auto signature = "concat(values, axis=0)";
  static constexpr auto summary = "Joins tensors along an axis.";
  static constexpr auto computation = Computation::join;
  std::vector<Value> values;
  int axis;

  /// Where each piece starts along the axis, and then where the last one ends.
  Shape starts() const;
  void normalize();
  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const;
  Traits traits() const {
    return {Cost::cheap, std::vector(values.size(), Role::term), {}, Traits::no_operand};
  }
};

/// Reducing nothing gives the combiner's identity. Half types accumulate in f32.
struct Reduce {
  static constexpr auto signature = "reduce(x, axes, combiner)";
  static constexpr auto summary = "Merges axes to size 1 by \"sum\", \"prod\", \"min\" or \"max\".";
  static constexpr auto computation = Computation::reduction;
  Value x;
  std::vector<int> axes;
  Combiner combiner;

  void normalize();
  Type type() const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& /*result*/) const {
    return {x.shape(), {reads::Aligned{}}, axes};
  }
  Traits traits() const { return {Cost::cheap, {Role::term}, combiner, Traits::no_operand}; }
};

struct Scan {
  static constexpr auto signature = "scan(x, axis, combiner=\"sum\")";
  static constexpr auto summary = "The running merge along an axis, as for reduce, in x's dtype.";
  static constexpr auto computation = Computation::scan;
  Value x;
  int axis;
  Combiner combiner = Combiner::sum;

  void normalize();
  Type type() const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const { return {result, {reads::Aligned{}}, {axis}}; }
  Traits traits() const { return {Cost::cheap, {Role::term}, combiner, Traits::no_operand}; }
};

/// NaN is the largest, -0 equals 0, and equal elements keep their order.
struct Order {
  static constexpr auto signature = "sorted_positions(x, count, descending=false)";
  static constexpr auto summary =
      "Where the first count of each sorted row lie; x is f32, f64 or i64.";
  static constexpr auto computation = Computation::ordering;
  Value x;
  Dim count;
  bool descending;

  Type type(Module& module) const;
  Gradients gradient(Value /*dy*/, Value /*y*/) const { return {}; }
  IndexMap index_map(const Shape& /*result*/) const {
    return {x.shape(), {reads::Aligned{}}, {x.rank() - 1}};
  }
  Traits traits() const { return {Cost::expensive, {Role::other}, {}, Traits::no_operand}; }
};

/// There is one i64 index for each axis of `x`. They broadcast with `mask` to the result's shape.
/// Where `mask` holds, an index outside [0, size) is an error.
struct Take {
  static constexpr auto signature = "take_at(x, indices, mask)";
  static constexpr auto summary = "x[indices] where mask holds, and 0 elsewhere.";
  static constexpr auto computation = Computation::gather;
  Value x;
  std::vector<Value> indices;
  Value mask;

  Type type() const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const;
  Traits traits() const;
};

/// Indices and mask are as for Take, and `values` broadcasts with them. Without a combiner, one of
/// the values that meet at an element wins. `unique` promises that none meet.
struct Put {
  static constexpr auto signature =
      "put_at(base, indices, mask, values, combiner=none, unique=false)";
  static constexpr auto summary =
      "A copy of base, with values merged in at indices where mask holds.";
  static constexpr auto computation = Computation::scatter;
  Value base;
  std::vector<Value> indices;
  Value mask;
  Value values;
  std::optional<Combiner> combiner;
  bool unique;

  /// The shape that indices, mask and values broadcast to.
  Shape domain() const;
  Type type() const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const;
  Traits traits() const;
};

/// With `widens`, a product of halves gives its f32 sums as they are.
struct Matmul {
  static constexpr auto signature = "matrix_product(a, b, widens=false)";
  static constexpr auto summary =
      "[..., m, k] times [..., k, n], floating, with equal batch sizes.";
  static constexpr auto computation = Computation::product;
  Value a;
  Value b;
  bool widens;

  void normalize() { widens &= is_half(a.dtype()); }
  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
  IndexMap index_map(const Shape& result) const;
  Traits traits() const {
    return {Cost::cheap, {Role::factor, Role::factor}, Combiner::sum, Traits::no_operand};
  }
};

template <StatesTraits... Ops>
struct PrimitiveList {
  using Variant = std::variant<Ops...>;
  template <Computation Class>
  static constexpr int members_of = (int{OfClass<Ops, Class>} + ...);
};
using Primitives =
    PrimitiveList<Input, Constant, Iota, FromSize, ToSize, Map, Reshape, Permute, Expand, Window,
                  Unfold, Concat, Reduce, Scan, Order, Take, Put, Matmul>;
using Primitive = Primitives::Variant;

Value add_primitive(Module& module, const Primitive& op);

/// Calls `visitor` with the op of a node, which is one of the variant `Ops`. It must accept them
/// all.
template <class Ops, size_t At = 0, class Visitor>
decltype(auto) visit_one_of(const Node& node, const Visitor& visitor) {
  const auto* op = as<std::variant_alternative_t<At, Ops>>(node);
  if constexpr (At + 1 < std::variant_size_v<Ops>) {
    if (op == nullptr) return visit_one_of<Ops, At + 1>(node, visitor);
  } else {
    ensure(op != nullptr, "the node is one of the expected ops");
  }
  return visitor(*op);
}

template <class Visitor>
decltype(auto) visit_primitive(const Node& node, const Visitor& visitor) {
  return visit_one_of<Primitive>(node, visitor);
}

/// The op of `v`, for code that serves a whole class but reads the fields of its only member. A
/// second member stops the build there.
template <class Op>
const Op& sole(const Value& v) {
  static_assert(Primitives::members_of<Op::computation> == 1, "handle each primitive of the class");
  ensure(as<Op>(v) != nullptr, "the node is of the expected class");
  return *as<Op>(v);
}

/// `v`'s op, if it is this elementwise one.
const Map* as_map(const Value& v, ScalarOp op);

// The primitives that have no public function of the same meaning.

Value constant(Module& module, Number value, DType dtype);
Value iota(Module& module, Dim size);
Value from_size(Module& module, Dim size);
Value map(ScalarOp op, const std::vector<Value>& operands);
Value window(Value x, int axis, Dim start, Dim length, int64_t step = 1);
Value reduce(Value x, const std::vector<int>& axes, Combiner combiner);
Value sliding_windows(Value x, int axis, Dim count, Dim size, int64_t step, int64_t dilation);
Value scan(Value x, int axis, Combiner combiner = Combiner::sum);
/// For a running min or max `y` of `x`, the last place so far that has it.
Value positions_of_running(Value x, Value y, int axis);
Value sorted_positions(Value x, Dim count, bool descending);
/// An undefined mask is all true.
Value take_at(Value x, const std::vector<Value>& indices, Value mask = {});
Value put_at(Value base, const std::vector<Value>& indices, Value mask, Value values,
             std::optional<Combiner> combiner = {}, bool unique = false);
Value matrix_product(Value a, Value b, bool widens = false);

}  // namespace frit
