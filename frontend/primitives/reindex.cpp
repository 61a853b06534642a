// The primitives that only rearrange elements.

#include <algorithm>

#include "frontend/primitives/indexer.h"
#include "frontend/primitives/operands.h"
#include "frontend/primitives/overlap.h"

namespace frit {
namespace {

void require_sizes(Module& module, const Shape& shape) {
  for (const Dim size : shape) module.require(at_least(size, 0), "{} has a negative size", shape);
}

}  // namespace

std::vector<int> inverse_of(const std::vector<int>& axes) {
  std::vector<int> inverse(axes.size());
  for (int i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
  return inverse;
}

void Reshape::normalize(Module& module) {
  const auto unknown = std::ranges::find(shape, Dim(-1));
  if (unknown == shape.end()) return;
  if (std::ranges::count(shape, Dim(-1)) > 1)
    fail("only one size may be -1, got {}", to_string(shape));
  const Dim known = -product(shape);
  if (known == 0) {
    fail("cannot view {} as {}: beside a size of 0, -1 could be anything", x.type().str(),
         to_string(shape));
  }
  module.require(equal(x.numel() % known, 0),
                 "cannot view {} as {}: {} elements do not divide by {}", x, shape, x.numel(),
                 known);
  *unknown = x.numel() / known;
}

Type Reshape::type(Module& module) const {
  require_sizes(module, shape);
  module.require(equal(x.numel(), product(shape)),
                 "cannot view {} as {}: it has {} elements, not {}", x, shape, x.numel(),
                 product(shape));
  return {x.dtype(), shape};
}

Gradients Reshape::gradient(Value dy, Value /*y*/) const { return {{x, reshape(dy, x.shape())}}; }

void Permute::normalize() {
  if (axes.size() != x.rank())
    fail("{} needs {} axes, got {}", x.type().str(), x.rank(), axes.size());
  checked_axes(axes, x.type());
  for (int& axis : axes) axis = checked_axis(axis, x.type());
}

Type Permute::type() const { return {x.dtype(), permuted(x.shape(), axes)}; }

Gradients Permute::gradient(Value dy, Value /*y*/) const {
  return {{x, permute(dy, inverse_of(axes))}};
}

Type Expand::type(Module& module) const {
  require_sizes(module, shape);
  module.require_broadcasts_to(x.shape(), shape);
  return {x.dtype(), shape};
}

Gradients Expand::gradient(Value dy, Value /*y*/) const { return {{x, dy}}; }

void Window::normalize() { axis = checked_axis(axis, x.type()); }

Type Window::type(Module& module) const {
  if (step == 0) fail("the step must not be 0");
  const Dim last = start + (length - 1) * step;
  for (const Condition& condition : {at_least(length, 0), at_least(step > 0 ? start : last, 0),
                                     below(step > 0 ? last : start, x.size(axis))}) {
    module.require(condition, "{} elements from {} in steps of {} do not fit axis {} of {}", length,
                   start, step, axis, x);
  }
  return {x.dtype(), with_size(x.shape(), axis, length)};
}

Gradients Window::gradient(Value dy, Value /*y*/) const {
  Module& module = module_of(x);
  // A window that moves at run time is usually a small part of its tensor, as in a loop's body.
  if (module.facts().epoch(start) > 0) {
    std::vector<Value> places = coordinates(module, dy.shape());
    places[axis] = places[axis] * step + start;
    return {{x, put_at(filled(module, 0.0, {compute_dtype(x.dtype()), x.shape()}), places, {},
                       widen(dy), Combiner::sum, true)}};
  }
  if (step == 1 || step == -1) {
    const Dim before = step == 1 ? start : start + 1 - length;
    const auto zeros = [&](Dim size) {
      return filled(module, 0.0, {dy.dtype(), with_size(dy.shape(), axis, size)});
    };
    const Value middle = step == 1 ? dy : window(dy, axis, length - 1, length, -1);
    return {{x, concat({zeros(before), middle, zeros(x.size(axis) - before - length)}, axis)}};
  }
  std::vector<Value> indices = coordinates(module, x.shape());
  const Value distance = indices[axis] - start;
  indices[axis] = trunc_divide(distance, step);
  const Value hit =
      eq(indices[axis] * step, distance) & (indices[axis] >= 0) & (indices[axis] < length);
  return {{x, take_at(dy, indices, hit)}};
}

void Unfold::normalize() { axis = checked_axis(axis, x.type()); }

Type Unfold::type(Module& module) const {
  if (step < 1 || dilation < 1)
    fail("the step and the dilation must be positive, got {} and {}", step, dilation);
  const Dim last = (count - 1) * step + (size - 1) * dilation;
  for (const Condition& condition :
       {at_least(count, 0), at_least(size, 0), below(last, x.size(axis))}) {
    module.require(condition, "{} windows of {} do not fit axis {} of {}", count, size, axis, x);
  }
  Shape shape = with_size(x.shape(), axis, count);
  shape.push_back(size);
  return {x.dtype(), shape};
}

Gradients Unfold::gradient(Value dy, Value /*y*/) const {
  return {{x, overlap_add(dy, axis, x.size(axis), {count, size, step, dilation})}};
}

Shape Concat::starts() const {
  Shape extents;
  for (const Value& value : values) extents.push_back(value.size(axis));
  return facts_of(values[0]).running_sums(extents);
}

void Concat::normalize() {
  if (values.empty()) fail("needs at least one tensor");
  axis = checked_axis(axis, values[0].type());
  DType common = values[0].dtype();
  for (const Value& value : values) common = promote_types(common, value.dtype());
  for (Value& value : values) value = cast(value, common);
}

Type Concat::type(Module& module) const {
  const Value& first = values[0];
  for (const Value& value : values) {
    if (value.rank() != first.rank()) {
      fail("cannot join {} and {}: their ranks differ", first.type().str(), value.type().str());
    }
    for (int i = 0; i < first.rank(); ++i) {
      if (i == axis) continue;
      module.require(equal(first.size(i), value.size(i)),
                     "cannot join {} and {} along axis {}: they differ in axis {}", first, value,
                     axis, i);
    }
  }
  return {first.dtype(), with_size(first.shape(), axis, module.facts().simplify(starts().back()))};
}

Gradients Concat::gradient(Value dy, Value /*y*/) const {
  Gradients result;
  const Shape from = starts();
  for (size_t i = 0; i < values.size(); ++i)
    result.push_back({values[i], window(dy, axis, from[i], values[i].size(axis))});
  return result;
}

IndexMap Concat::index_map(const Shape& result) const {
  IndexMap joined{result, {}};
  // With a name for where each begins, many pieces are stored by one kernel's code.
  constexpr size_t few = 8;
  for (const Dim start : starts()) {
    const bool is_sum = values.size() > few && terms_of(start).size() > 1;
    joined.operands.emplace_back(
        reads::Shifted{axis, -(is_sum ? facts_of(values[0]).named(start) : start), 1});
  }
  joined.operands.pop_back();
  return joined;
}

}  // namespace frit
