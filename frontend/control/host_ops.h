#pragma once

// The primitives that the executor performs itself, between kernels: control flow and arrays.
//
// A region is a Graph that sees its parent's sizes but none of its values: each value that it uses
// is an input, and the control op has an operand for it. The results of a control op are reached
// by name, through Result and Collected.
//
// Where an op has `shape` and `binds`, the symbols in `binds` are new. Each is one of the sizes of
// `shape`, and takes its value from the actual result. The other sizes are checked against it.

#include "frontend/primitives/primitives.h"

namespace frit {

/// In an array's type, a size in which the elements may differ.
inline constexpr int varying = -1;

/// The body's output of this name says whether to go on.
inline constexpr std::string_view running_port = "running";

/// An input of the body that has an output of the same name is *carried* from one iteration to the
/// next. The other inputs keep their operands, and the other outputs can be collected. A size of a
/// carried input may be a symbol that the body binds on entry, as it does `step`.
struct Loop {
  static constexpr auto signature =
      "loop(body, operands, running=none, count=none, step=none, max_iterations=none, "
      "recomputes=false)";
  static constexpr auto summary =
      "Repeats a region while running holds, or count times; see while_loop.";
  Graph body;
  std::vector<AnyValue> operands;
  std::optional<Value> running;
  std::optional<Dim> count;
  std::optional<std::string> step;  ///< The body's symbol for the iteration's number.
  std::optional<int64_t> max_iterations;
  bool recomputes = false;  ///< Whether its gradient keeps only the operands; see checkpoint.

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
};

struct Branch {
  static constexpr auto signature =
      "branch(predicate, then, then_operands, otherwise, otherwise_operands)";
  static constexpr auto summary = "Runs one of two regions; see cond.";
  Value predicate;
  Graph then;
  std::vector<AnyValue> then_operands;
  Graph otherwise;
  std::vector<AnyValue> otherwise_operands;

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
};

struct Result {
  static constexpr auto signature = "result(of, name, shape, binds=[])";
  static constexpr auto summary =
      "A loop's last carried value, or the output of the branch that ran.";
  AnyValue of;
  std::string name;
  Shape shape;
  Shape binds;

  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

/// This is the stack from which a backward pass takes what the forward pass computed.
struct Collected {
  static constexpr auto signature = "collected(of, name, region=0)";
  static constexpr auto summary =
      "An array with a region's output for each time that the region ran.";
  AnyValue of;
  std::string name;
  int region;

  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

/// Sizes travel through an array as the shape of an empty tensor, so the host never waits for them.
struct PackSizes {
  static constexpr auto signature = "pack_sizes(sizes)";
  static constexpr auto summary = "An empty bool tensor of shape [0, sizes...].";
  Shape sizes;

  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

struct EmptyArray {
  static constexpr auto signature = "tensor_array(dtype, element_shape, nesting=1)";
  static constexpr auto summary = "An empty array of tensors; a size of -1 may differ among them.";
  DType dtype;
  Shape element_shape;
  int nesting;

  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

struct SetElement {
  static constexpr auto signature = "set_element(array, index, element=none)";
  static constexpr auto summary =
      "The array with one element replaced or removed; see array_write.";
  AnyValue array;
  Dim index;
  std::optional<AnyValue> element;

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
};

struct GetElement {
  static constexpr auto signature = "get_element(array, index, shape, binds=[], or_zeros=false)";
  static constexpr auto summary = "One element of an array; see array_read.";
  AnyValue array;
  Dim index;
  Shape shape;
  Shape binds;
  bool or_zeros;

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
};

struct HasElement {
  static constexpr auto signature = "has_element(array, index=none)";
  static constexpr auto summary = "Whether an element of an array was written, or else any.";
  AnyValue array;
  std::optional<Dim> index;

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
};

struct MeasureArray {
  static constexpr auto signature = "measure_array(array, shape, binds=[])";
  static constexpr auto summary = "An empty bool tensor of shape [0, length]; see array_length.";
  AnyValue array;
  Shape shape;
  Shape binds;

  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

struct ElementSizes {
  static constexpr auto signature = "element_sizes(array, axis, length)";
  static constexpr auto summary = "Each element's size along an axis; see array_sizes.";
  AnyValue array;
  int axis;
  Dim length;

  void normalize();
  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

/// The gradient of an array is an array in which a missing element stands for zeros.
struct AddArrays {
  static constexpr auto signature = "add_arrays(a, b)";
  static constexpr auto summary =
      "Adds two arrays element by element; a missing element adds nothing.";
  AnyValue a, b;

  Type type(Module& module) const;
  Gradients gradient(Value dy, Value y) const;
};

struct JoinArray {
  static constexpr auto signature = "join_array(array, axis, stacks, shape, binds=[])";
  static constexpr auto summary = "An array as one tensor; see array_stack and array_concat.";
  AnyValue array;
  int axis;
  bool stacks;
  Shape shape;
  Shape binds;

  void normalize();
  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

struct SplitTensor {
  static constexpr auto signature = "split_tensor(x, axis, sizes=none)";
  static constexpr auto summary = "A tensor as an array; see array_unstack and array_split.";
  Value x;
  int axis;
  std::optional<Value> sizes;

  void normalize();
  Type type() const;
  Gradients gradient(Value dy, Value y) const;
};

/// Its symbol, which is always 0, keeps it in the program and in its turn.
struct Print {
  static constexpr auto signature = "print_tensor(x, label, binds)";
  static constexpr auto summary = "Prints x, and gives an empty bool vector; see debug_print.";
  Value x;
  std::string label;
  Shape binds;

  Type type() const;
  Gradients gradient(Value /*dy*/, Value /*y*/) const { return {}; }
};

using HostOp =
    std::variant<Loop, Branch, Result, Collected, PackSizes, EmptyArray, SetElement, GetElement,
                 HasElement, MeasureArray, ElementSizes, AddArrays, JoinArray, SplitTensor, Print>;

Value add_host_op(Module& module, const HostOp& op);

/// Calls `visitor` with the op of a node for which `def->on_host` holds.
template <class Visitor>
decltype(auto) visit_host_op(const Node& node, const Visitor& visitor) {
  return visit_one_of<HostOp>(node, visitor);
}

/// Zeros or, for an array's type, an empty array.
Value zeros_of(Module& module, const Type& type);
/// The type of an array's elements.
Type element_type(Type array);

/// Gives each `varying` size of a tensor's shape a new symbol, and lists those.
Shape bind_varying(Module& module, Type& type);
/// Fails unless `binds` is as the top of this file describes.
void check_binds(const Type& type, const Shape& binds);

}  // namespace frit
