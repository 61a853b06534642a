#include "frontend/primitives/operands.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "support/overloaded.h"

namespace frit {
namespace {

int category(DType dtype) { return is_floating(dtype) ? 2 : static_cast<int>(dtype != boolean); }

}  // namespace

Argument pack(const OneOrMany& x) { return x.one ? pack(x.list[0]) : pack(x.list); }

void unpack(const Argument& from, OneOrMany& to) {
  to.one = from.get<Argument::List>() == nullptr;
  if (to.one) return unpack(from, to.list.emplace_back());
  unpack(from, to.list);
}

int checked_axis(int axis, const Type& type) {
  const int rank = static_cast<int>(type.shape.size());
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for {}", axis, type.str());
  return axis < 0 ? axis + rank : axis;
}

Dim Value::size(int axis) const { return shape()[checked_axis(axis, type())]; }

std::vector<int> checked_axes(std::vector<int> axes, const Type& type) {
  for (int& axis : axes) axis = checked_axis(axis, type);
  std::ranges::sort(axes);
  const auto twice = std::ranges::adjacent_find(axes);
  if (twice != axes.end()) fail("axis {} of {} is named twice", *twice, type.str());
  return axes;
}

std::vector<int> reduced_axes(const Axes& axes, const Type& type) {
  if (type.shape.empty() && (axes.list == std::vector{0} || axes.list == std::vector{-1}))
    return {};
  if (!axes.list.empty()) return checked_axes(axes.list, type);
  std::vector<int> all(type.shape.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

const Type& floating(const Value& x) {
  if (!is_floating(x.dtype())) fail("expected a floating tensor, got {}", x.type().str());
  return x.type();
}

Value widen(Value x) { return cast(x, compute_dtype(x.dtype())); }

void check_choice(std::string_view name, const std::string& value,
                  std::initializer_list<std::string_view> choices) {
  if (std::ranges::find(choices, value) != choices.end()) return;
  std::string listed;
  for (const std::string_view choice : choices) {
    listed += fmt::format("{}\"{}\"", listed.empty() ? "" : ", ", choice);
  }
  fail("{} must be one of {}, got \"{}\"", name, listed, value);
}

void check_bool(std::string_view role, const Value& x) {
  if (x.dtype() != boolean) fail("the {} must be bool, got {}", role, x.type().str());
}

void check_same_dtype(std::string_view role, const Value& x, const Value& beside) {
  if (x.dtype() == beside.dtype()) return;
  fail("the {} {} must have the dtype of {}", role, x.type().str(), beside.type().str());
}

void require_shape(std::string_view role, const Value& x, const Shape& shape, const Value& beside) {
  constexpr std::string_view format = "the {} {} must have the shape {} to go with {}";
  if (x.rank() != shape.size()) throw Error(Message::of(format, role, x, shape, beside).str());
  for (int axis = 0; axis < x.rank(); ++axis) {
    module_of(x).require(equal(shape[axis], x.size(axis)), format, role, x, shape, beside);
  }
}

Value viewed(Value x, const Shape& shape) { return x.shape() == shape ? x : reshape(x, shape); }

Value spread(Value x, const Shape& shape) {
  return x.shape() == shape ? x : broadcast_to(x, shape);
}

Dim count_along(const Value& x, const std::vector<int>& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.size(axis);
  return count;
}

Shape with_size(Shape shape, int axis, Dim size) {
  shape[axis] = size;
  return shape;
}

Value filled(Module& module, Number value, const Type& type) {
  const Value scalar = constant(module, value, type.dtype);
  return type.shape.empty() ? scalar : broadcast_to(scalar, type.shape);
}

Value coordinate(Module& module, const Shape& shape, int axis) {
  Value positions = iota(module, shape[axis]);
  if (shape.size() == 1) return positions;
  return reshape(positions, with_size(Shape(shape.size(), 1), axis, shape[axis]));
}

std::vector<Value> coordinates(Module& module, const Shape& shape) {
  std::vector<Value> all;
  all.reserve(shape.size());
  for (int axis = 0; axis < shape.size(); ++axis) all.push_back(coordinate(module, shape, axis));
  return all;
}

DType result_type(const std::vector<Operand>& operands) {
  // Tensors with axes outrank 0-d tensors, which outrank numbers, except across categories.
  std::array<std::optional<DType>, 3> tiers;
  for (const Operand& operand : operands) {
    const auto [tier, dtype] = std::visit(
        Overloaded{[](const Value& x) { return std::pair(x.rank() > 0 ? 0 : 1, x.dtype()); },
                   [](bool) { return std::pair(2, boolean); },
                   [](int64_t) { return std::pair(2, i64); }, [](Dim) { return std::pair(2, i64); },
                   [](double) { return std::pair(2, f32); }},
        Module::held_by(operand));
    tiers.at(tier) = promote_types(tiers.at(tier).value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : tiers) {
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  }
  return *result;
}

Value to_value(Module& module, const Operand& operand, DType dtype) {
  return std::visit(Overloaded{[&](const Value& x) { return cast(x, dtype); },
                               [&](Dim size) { return cast(from_size(module, size), dtype); },
                               [&](bool x) { return constant(module, int64_t{x}, dtype); },
                               [&](auto x) { return constant(module, x, dtype); }},
                    Module::held_by(operand));
}

}  // namespace frit
