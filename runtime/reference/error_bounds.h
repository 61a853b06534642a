#pragma once

// Running error analysis: beside each element, how far from it a correct program may land when it
// computes in the graph's own dtypes. No fixed tolerance can do that job: a sum that cancels has no
// relative accuracy, a small probability has no useful absolute one, and a comparison of two
// nearly equal floats may go either way.

#include "runtime/reference/loops.h"

namespace frit::reference {

struct Estimate {
  Array value;
  /// In f64, of the same shape. Infinite where rounding could lead to anything, NaN included.
  Array error;
};

/// Half the distance from 1 to the next number of a floating dtype; 0 for the others.
double unit_roundoff(DType dtype);
/// Whether it is a math function, which need not be rounded correctly.
constexpr bool is_approximate(ScalarOp op) {
  return op == ScalarOp::pow || (op >= ScalarOp::exp && op <= ScalarOp::erf);
}
/// NaN is at no distance from NaN, and infinitely far from all else.
double distance(Number a, Number b);

/// What `node` may lose on exact operands, before `result` is rounded to its dtype.
Array own_error(const Node& node, const Operands& operands, const Array& result,
                const SizeValues& sizes);

/// Lowers each bound to what the measured `spread` of its element calls for, if that is less.
void narrow(Estimate& estimate, const Array& spread);

/// The error of `result`, which is what `node` computes from the values of `operands`.
Array bound_error(const Node& node, const std::vector<const Estimate*>& operands,
                  const Array& result, const SizeValues& sizes);

/// The error of `sum`, which is `a + b` for two of one shape.
Array bound_sum(const Estimate& a, const Estimate& b, const Array& sum);

}  // namespace frit::reference
