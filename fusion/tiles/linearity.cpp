#include "fusion/tiles/linearity.h"

#include <algorithm>

namespace frit::streaming {

bool is_zeros(const Value& v) {
  const auto* constant = as<Constant>(under_views(v));
  return constant != nullptr && to_double(constant->value) == 0;
}

bool is_linear(const Value& v, const std::vector<bool>& marked) {
  const std::vector<Value>& operands = node_of(v).operands;
  const auto count = std::ranges::count(marked, true);
  // The terms of a sum: each is marked or is 0, and no other operand is marked.
  const auto in_terms = [&](const auto& is_term) {
    for (size_t port = 0; port < operands.size(); ++port) {
      if (is_term(port) ? !marked[port] && !is_zeros(operands[port]) : marked[port]) return false;
    }
    return true;
  };
  const auto any = [](size_t /*port*/) { return true; };

  if (!is_floating(v.dtype())) return false;
  if (is_view(v) || as<Concat>(v) != nullptr || as<Scan>(v) != nullptr) return in_terms(any);
  if (as<Matmul>(v) != nullptr) return count == 1;
  if (as<Take>(v) != nullptr) return count == 1 && marked[0];
  if (const auto* op = as<Reduce>(v)) return op->combiner == Combiner::sum;
  if (const auto* op = as<Put>(v)) {
    return op->combiner.value_or(Combiner::sum) == Combiner::sum &&
           in_terms([&](size_t port) { return port == 0 || port + 1 == operands.size(); });
  }
  const auto* map = as<Map>(v);
  if (map == nullptr) return false;
  const ScalarOp op = map->op;
  if (op == ScalarOp::mul) return count == 1;
  if (op == ScalarOp::div) return count == 1 && marked[0];
  if (op == ScalarOp::select) return in_terms([](size_t port) { return port > 0; });
  return (op == ScalarOp::cast || op == ScalarOp::neg || op == ScalarOp::add ||
          op == ScalarOp::sub) &&
         in_terms(any);
}

}  // namespace frit::streaming
