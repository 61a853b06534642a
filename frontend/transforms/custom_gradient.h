#pragma once

#include "frontend/primitives/operands.h"

namespace frit {

/// A gradient rule as a part of the graph, so that it is printed, saved and batched with the rest.
/// The `terms` are computed from `hole`, which stands for the cotangent. Lowering drops them.
struct CustomGradient {
  static constexpr auto signature = "custom_gradient(value, hole, operands, terms)";
  static constexpr auto summary =
      "value, which gives each operand its term, with the cotangent for hole; see custom_vjp.";
  Value value, hole;
  std::vector<Value> operands, terms;

  Type type(Module& module) const;
  Value decompose() const { return value; }
  Gradients gradient(Value dy, Value y) const;
};

}  // namespace frit
