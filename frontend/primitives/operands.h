#pragma once

// Small things that the rules of many ops need.

#include <algorithm>

#include "frontend/primitives/primitives.h"

namespace frit {

/// A string as a template argument, for a family of ops that one struct template defines.
template <size_t Length>
struct Text {
  constexpr Text(const char (&text)[Length]) { std::copy_n(text, Length, chars); }
  char chars[Length]{};
};

/// An argument that is one size or a list of them.
struct OneOrMany {
  Shape list;
  bool one = false;
};
Argument pack(const OneOrMany& x);
void unpack(const Argument& from, OneOrMany& to);

/// `axis` counted from the front. One out of range is an error that names `type`.
int checked_axis(int axis, const Type& type);
/// The same for several, sorted. A repeated axis is an error.
std::vector<int> checked_axes(std::vector<int> axes, const Type& type);
/// As `checked_axes`, where none means all, and where a 0-d tensor accepts 0 and -1 and gives none.
std::vector<int> reduced_axes(const Axes& axes, const Type& type);

/// The type of `x`, which must be floating.
const Type& floating(const Value& x);
/// `x` in the dtype that arithmetic on it is done in.
Value widen(Value x);
/// The dtype of a real function, such as `exp`, of a tensor of `dtype`.
constexpr DType floating_or_f32(DType dtype) { return is_floating(dtype) ? dtype : f32; }

/// Fails unless the option `name` has one of the values in `choices`.
void check_choice(std::string_view name, const std::string& value,
                  std::initializer_list<std::string_view> choices);
/// Fails unless `x`, which the message calls `role`, is bool.
void check_bool(std::string_view role, const Value& x);
/// Fails unless `x`, which the message calls `role`, has the dtype of `beside`.
void check_same_dtype(std::string_view role, const Value& x, const Value& beside);
/// Requires that `x`, which the message calls `role`, has the shape that goes with `beside`.
void require_shape(std::string_view role, const Value& x, const Shape& shape, const Value& beside);

/// `x` in `shape`, with no new node if it has that shape.
Value viewed(Value x, const Shape& shape);
/// `x` broadcast to `shape`, with no new node if it has that shape.
Value spread(Value x, const Shape& shape);
/// The number of elements along `axes`.
Dim count_along(const Value& x, const std::vector<int>& axes);
Shape with_size(Shape shape, int axis, Dim size);
Value filled(Module& module, Number value, const Type& type);
/// The position along `axis`, as an i64 tensor that broadcasts to `shape`.
Value coordinate(Module& module, const Shape& shape, int axis);
/// That for every axis.
std::vector<Value> coordinates(Module& module, const Shape& shape);

/// The dtype that PyTorch gives to an elementwise op on these.
DType result_type(const std::vector<Operand>& operands);
/// `operand` as a tensor of `dtype`.
Value to_value(Module& module, const Operand& operand, DType dtype);

}  // namespace frit
