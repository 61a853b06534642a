// The rules of the array primitives.

#include <algorithm>

#include "frit/control.h"
#include "frontend/control/host_ops.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Type tensors_in(const Value& array) {
  if (array.type().nesting > 1) fail("expected an array of tensors, got {}", array);
  return element_type(array.type());
}

Value set_element(const Value& array, Dim index, std::optional<AnyValue> element) {
  return add_host_op(module_of(array), SetElement{{array}, index, std::move(element)});
}

}  // namespace

Type element_type(Type array) {
  if (array.nesting <= 0) fail("expected an array, got {}", array);
  --array.nesting;
  return array;
}

Value zeros_of(Module& module, const Type& type) {
  return type.nesting == 0 ? filled(module, int64_t{0}, type)
                           : add_host_op(module, EmptyArray{type.dtype, type.shape, type.nesting});
}

Shape bind_varying(Module& module, Type& type) {
  Shape binds;
  for (Dim& size : type.shape) {
    if (size == varying && type.nesting == 0)
      size = binds.emplace_back(module.sizes().fresh_symbol());
  }
  return binds;
}

void check_binds(const Type& type, const Shape& binds) {
  for (const Dim symbol : binds) {
    const auto uses =
        std::ranges::count_if(type.shape, [&](Dim size) { return mentions(size, symbol); });
    if (type.nesting != 0 || uses != 1 || std::ranges::count(type.shape, symbol) != 1)
      fail("{} cannot bind {}", type, symbol);
  }
}

Type EmptyArray::type() const {
  const auto is_bad = [](Dim size) { return size.constant() && *size.constant() < varying; };
  if (std::ranges::any_of(element_shape, is_bad))
    fail("{} has a negative size other than -1", to_string(element_shape));
  constexpr int deepest = 100;
  if (nesting < 1 || nesting > deepest)
    fail("the nesting must be from 1 to {}, got {}", deepest, nesting);
  return {dtype, element_shape, nesting};
}

Gradients EmptyArray::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

Type SetElement::type(Module& module) const {
  const Type wanted = element_type(array.type());
  module.require(at_least(index, 0), "the index {} is negative", index);
  if (!element) return array.type();
  const Type& given = element->type();
  if (given.dtype != wanted.dtype || given.nesting != wanted.nesting ||
      given.shape.size() != wanted.shape.size()) {
    fail("cannot put {} in {}", given, array);
  }
  for (size_t axis = 0; axis < wanted.shape.size() && wanted.nesting == 0; ++axis) {
    if (wanted.shape[axis] == varying) continue;
    module.require(equal(wanted.shape[axis], given.shape[axis]),
                   "cannot put {} in {}; declare a size as -1 to let it differ", given,
                   array.type());
  }
  return array.type();
}

Gradients SetElement::gradient(Value dy, Value /*y*/) const {
  if (!element) return {{array, set_element(dy, index, {})}};
  // Read first, so that the array has no other holder when it is changed.
  const Value of_element =
      add_host_op(module_of(dy), GetElement{{dy}, index, element->shape(), {}, true});
  return {{*element, of_element}, {array, set_element(dy, index, {})}};
}

Type GetElement::type(Module& module) const {
  Type type = element_type(array.type());
  module.require(at_least(index, 0), "the index {} is negative", index);
  if (shape.size() != type.shape.size())
    fail("the elements of {} do not have the shape {}", array, to_string(shape));
  if (or_zeros && !binds.empty()) fail("zeros cannot bind a size");
  type.shape = shape;
  check_binds(type, binds);
  return type;
}

Gradients GetElement::gradient(Value dy, Value /*y*/) const {
  return {{array, set_element(zeros_of(module_of(dy), array.type()), index, AnyValue{dy})}};
}

Type HasElement::type(Module& module) const {
  element_type(array.type());
  if (index) module.require(at_least(*index, 0), "the index {} is negative", *index);
  return {boolean, {}};
}

Gradients HasElement::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

Type MeasureArray::type() const {
  element_type(array.type());
  if (shape.size() != 2 || shape[0] != 0)
    fail("expected the shape [0, length], got {}", to_string(shape));
  check_binds({boolean, shape}, binds);
  return {boolean, shape};
}

Gradients MeasureArray::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

void ElementSizes::normalize() { axis = checked_axis(axis, tensors_in(array)); }
Type ElementSizes::type() const { return {i64, {length}}; }
Gradients ElementSizes::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

Type AddArrays::type(Module& module) const {
  Type type = a.type();
  const DType dtype = element_type(type).dtype;
  if (dtype != element_type(b.type()).dtype || type.nesting != b.type().nesting ||
      a.rank() != b.rank()) {
    fail("cannot add {} and {}", type, b);
  }
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (!module.facts().same(a.size(axis), b.size(axis))) type.shape[axis] = varying;
  }
  return type;
}

Gradients AddArrays::gradient(Value dy, Value /*y*/) const { return {{a, dy}, {b, dy}}; }

void JoinArray::normalize() { axis = checked_axis(axis, {tensors_in(array).dtype, shape}); }

Type JoinArray::type() const {
  if (shape.size() != array.rank() + (stacks ? 1 : 0))
    fail("{} does not join to the shape {}", array, to_string(shape));
  check_binds({array.dtype(), shape}, binds);
  return {array.dtype(), shape};
}

Gradients JoinArray::gradient(Value dy, Value /*y*/) const {
  return {
      {array, stacks ? array_unstack(dy, axis) : array_split(dy, array_sizes(array, axis), axis)}};
}

void SplitTensor::normalize() { axis = checked_axis(axis, x.type()); }

Type SplitTensor::type() const {
  Type type{x.dtype(), with_size(x.shape(), axis, varying), 1};
  if (!sizes) type.shape.erase(type.shape.begin() + axis);
  if (sizes && (sizes->dtype() != i64 || sizes->rank() != 1))
    fail("the sizes must be an i64 vector, got {}", *sizes);
  return type;
}

Gradients SplitTensor::gradient(Value dy, Value /*y*/) const {
  Module& module = module_of(dy);
  const Value zeros = add_host_op(module, SplitTensor{zeros_of(module, x.type()), axis, sizes});
  const Value whole = add_host_op(module, AddArrays{{zeros}, {dy}});
  return {{x, add_host_op(module, JoinArray{{whole}, axis, !sizes, x.shape(), {}})}};
}

}  // namespace frit
