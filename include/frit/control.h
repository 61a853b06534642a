#pragma once

// Control flow, and arrays of tensors. Both can be differentiated, any number of times.
//
// The functions passed here are called while the graph is built, perhaps more than once, and may
// use any value made before them. The values that they make are valid only inside them.

#include <functional>
#include <optional>
#include <vector>

#include "frit/graph.h"

namespace frit {

using Values = std::vector<Value>;
using Body = std::function<Values(const Values&)>;

#pragma GCC visibility push(default)

/// Runs one of the two on `operands`, as the one bool in `predicate` says. They must agree in the
/// number, dtypes and ranks of their results, but not in sizes.
Values cond(Value predicate, const Body& then, const Body& otherwise, const Values& operands = {});

/// Replaces the state by `body(state)` for as long as `condition(state)`, one bool, holds. The body
/// keeps each dtype and rank. A size that it changes becomes a new symbol. A run of more than
/// `max_iterations` is an error.
Values while_loop(const std::function<Value(const Values&)>& condition, const Body& body,
                  const Values& initial, std::optional<int64_t> max_iterations = {});

/// One step of a scan gives the next carry, followed by any values to stack.
using ScanStep = std::function<Values(const Values& carry, const Values& slices)>;

struct ScanOptions {
  /// Needed only if there is nothing to scan over.
  std::optional<Dim> length{};
  bool reverse = false;
};

/// Runs `step` on each slice of the first axis of `xs`. Gives the last carry, followed by the
/// further results of all steps, stacked along a new first axis.
Values scan(Graph& graph, const ScanStep& step, const Values& initial, const Values& xs,
            const ScanOptions& options = {});

/// `body(operands)`, of whose work a backward pass keeps nothing, and so does it again.
Values checkpoint(Graph& graph, const Body& body, const Values& operands = {});

// An array is a Value too, so a loop can carry one. Like a tensor it never changes: writing gives a
// new array, which shares its elements with the old one. An index is a size, a number, or a tensor
// that holds one integer.

/// An empty array for tensors of this type. A size of -1 may differ from element to element.
Value tensor_array(Graph& graph, DType dtype, const Shape& element_shape);
/// An array of these, in which the sizes that they do not share may differ.
Value array_of(const Values& elements);
/// The index may be beyond the end.
Value array_write(Value array, Operand index, Value element);
Value array_append(Value array, Value element);
Value array_read(Value array, Operand index);
/// One more than the highest index written.
Dim array_length(Value array);
/// The size of each element along `axis`, as an i64 vector.
Value array_sizes(Value array, int axis = 0);
/// Joins the elements along a new axis.
Value array_stack(Value array, int axis = 0);
/// Joins the elements along an axis in which they may differ.
Value array_concat(Value array, int axis = 0);
/// The inverse of `array_stack`.
Value array_unstack(Value x, int axis = 0);
/// The inverse of `array_concat`, given `array_sizes`.
Value array_split(Value x, Value sizes, int axis = 0);

/// The same as methods, on a variable that holds the latest array.
class TensorArray {
 public:
  TensorArray(Graph& graph, DType dtype, const Shape& element_shape)
      : array_(tensor_array(graph, dtype, element_shape)) {}
  explicit TensorArray(const Values& elements) : array_(array_of(elements)) {}
  /// From a loop's state.
  explicit TensorArray(Value array) : array_(std::move(array)) {}
  operator Value() const { return array_; }

  void write(Operand index, Value element) { array_ = array_write(array_, index, element); }
  void append(Value element) { array_ = array_append(array_, element); }
  Value read(Operand index) const { return array_read(array_, index); }
  Dim length() const { return array_length(array_); }
  Value sizes(int axis = 0) const { return array_sizes(array_, axis); }
  Value stack(int axis = 0) const { return array_stack(array_, axis); }
  Value concat(int axis = 0) const { return array_concat(array_, axis); }

 private:
  Value array_;
};

#pragma GCC visibility pop

}  // namespace frit
