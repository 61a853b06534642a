#pragma once

#include "frontend/primitives/operands.h"

namespace frit {

/// A gradient rule as a part of the graph, so that it is printed, saved and batched with the rest.
/// The `terms` are computed from `hole`, which stands for the cotangent. Lowering drops them.
/// Equal ones are not one node, since a rule need not give for a sum what it gives for the parts.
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

/// While one lives, this thread takes gradients in order to transpose them. Where a rule is not
/// linear in its cotangent, doing that is then an error.
class ForTransposing {
 public:
  ForTransposing();
  ~ForTransposing();
  ForTransposing(const ForTransposing&) = delete;
  ForTransposing& operator=(const ForTransposing&) = delete;
};

}  // namespace frit
