// The primitives that merge elements along axes.

#include <numeric>

#include "frontend/primitives/operands.h"

namespace frit {
namespace {

std::vector<int> consecutive(int first, int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value swap_last_axes(Value x) {
  std::vector<int> axes = consecutive(0, x.rank());
  std::swap(axes[x.rank() - 1], axes[x.rank() - 2]);
  return permute(x, axes);
}

}  // namespace

void Reduce::normalize() { axes = checked_axes(axes, x.type()); }

Type Reduce::type() const {
  if (x.dtype() == boolean && combiner <= Combiner::prod) fail("the dtype bool is not supported");
  Type result = x.type();
  for (const int axis : axes) result.shape[axis] = 1;
  return result;
}

Gradients Reduce::gradient(Value dy, Value y) const {
  const auto count = [&](Value flags) { return reduce(cast(flags, i64), axes, Combiner::sum); };
  switch (combiner) {
    case Combiner::sum: return {{x, dy}};
    case Combiner::prod: {
      // The product of the others, without dividing by zero. The zeros enter as themselves, so
      // that the second derivative sees them.
      const Value a = widen(x);
      const Value is_zero = eq(a, 0);
      const Value nonzero = where(is_zero, 1, a);
      const Value zero = where(is_zero, a, 0);
      const Value other_zeros = count(is_zero) - cast(is_zero, i64);
      const Value factor =
          where(eq(other_zeros, 0), 1,
                where(eq(other_zeros, 1), reduce(zero, axes, Combiner::sum) - zero, 0));
      return {{x, widen(dy) * (reduce(nonzero, axes, combiner) / nonzero) * factor}};
    }
    case Combiner::min:
    case Combiner::max: {
      const Value wins = eq(x, y);
      return {{x, widen(dy) / count(wins) * wins}};
    }
  }
  broken("unknown combiner");
}

void Scan::normalize() { axis = checked_axis(axis, x.type()); }

Type Scan::type() const {
  if (x.dtype() == boolean) fail("the dtype bool is not supported");
  return x.type();
}

Value positions_of_running(Value x, Value y, int axis) {
  const Value wins = is_floating(x.dtype()) ? eq(x, y) | ne(x, x) : eq(x, y);
  return scan(where(wins, coordinate(module_of(x), x.shape(), axis), 0), axis, Combiner::max);
}

Gradients Scan::gradient(Value dy, Value y) const {
  const auto from_here_on = [&](Value v) {
    const auto reversed = [&](Value u) {
      return window(u, axis, x.size(axis) - 1, x.size(axis), -1);
    };
    return reversed(scan(reversed(v), axis));
  };
  if (combiner == Combiner::sum) return {{x, from_here_on(dy)}};
  Module& module = module_of(x);
  const Value g = widen(dy);
  if (combiner != Combiner::prod) {
    std::vector<Value> places = coordinates(module, x.shape());
    places[axis] = positions_of_running(x, y, axis);
    return {{x, put_at(filled(module, 0.0, g.type()), places, {}, g, Combiner::sum)}};
  }
  // Nothing is divided by zero: a line's first zero gets the products that leave it out.
  const Value a = widen(x);
  const Value is_zero = eq(a, 0);
  const Value is_first = is_zero & eq(scan(cast(is_zero, i64), axis), 1);
  const Value without = from_here_on(g * scan(where(is_first, 1, a), axis, combiner));
  const Value divided = from_here_on(g * scan(a, axis, combiner)) / where(is_zero, 1, a);
  return {{x, where(is_first, without, where(is_zero, 0, divided))}};
}

Type Order::type(Module& module) const {
  if (x.rank() == 0 || (x.dtype() != f32 && x.dtype() != f64 && x.dtype() != i64))
    fail("expected f32, f64 or i64 with an axis, got {}", x);
  for (const Condition& fits : {at_least(count, 0), at_least(x.size(-1), count)})
    module.require(fits, "cannot take {} from each row of {}", count, x);
  return {i64, with_size(x.shape(), x.rank() - 1, count)};
}

Type Matmul::type(Module& module) const {
  if (a.dtype() != b.dtype() || !is_floating(a.dtype())) {
    fail("cannot multiply {} by {}: they need one floating dtype", a.type().str(), b.type().str());
  }
  if (a.rank() != b.rank() || a.rank() < 2) {
    fail("cannot multiply {} by {}: they need one rank, of 2 or more", a.type().str(),
         b.type().str());
  }
  for (int axis = 0; axis < a.rank() - 2; ++axis) {
    module.require(equal(a.size(axis), b.size(axis)),
                   "cannot multiply {} by {}: their batch sizes differ", a, b);
  }
  module.require(equal(a.size(-1), b.size(-2)),
                 "cannot multiply {} by {}: the inner sizes {} and {} differ", a, b, a.size(-1),
                 b.size(-2));
  return {widens ? f32 : a.dtype(), with_size(a.shape(), a.rank() - 1, b.size(-1))};
}

// The gradient of a transposed operand is computed transposed. Undoing the view then moves nothing.
Gradients Matmul::gradient(Value dy, Value /*y*/) const {
  const auto product_for = [](const Value& operand, const Value& left, const Value& right) {
    const auto* view = as<Permute>(operand);
    if (view == nullptr || view->axes.end()[-2] != operand.rank() - 1)
      return matrix_product(left, right);
    return swap_last_axes(matrix_product(swap_last_axes(right), swap_last_axes(left)));
  };
  const Value g = cast(dy, a.dtype());
  return {{a, product_for(a, g, swap_last_axes(b))}, {b, product_for(b, swap_last_axes(a), g)}};
}

// The domain is [k, ..., m, n].
IndexMap Matmul::index_map(const Shape& result) const {
  Shape domain = result;
  domain.insert(domain.begin(), a.size(-1));
  reads::Permuted left{consecutive(1, a.rank())};
  reads::Permuted right = left;
  left.axes.end()[-1] = right.axes.end()[-2] = 0;
  return {domain, {left, right}, {0}};
}

}  // namespace frit
