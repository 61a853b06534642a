#include "runtime/reference/integer_ranges.h"

#include <algorithm>

#include "frontend/control/regions.h"
#include "support/overloaded.h"

namespace frit::cli {
namespace {

// What a node's users ask of its elements.
struct Limits {
  std::optional<int64_t> low, high;
};

std::optional<int64_t> integer_constant(const Value& value) {
  const auto* constant = as<Constant>(value);
  if (constant == nullptr || is_floating(constant->dtype)) return std::nullopt;
  return std::get<int64_t>(constant->value);
}

// Walks from users to operands.
class Propagation {
 public:
  Propagation(const Module& module, const reference::SizeValues& sizes)
      : sizes_(sizes), limits_(module.size()) {
    const std::vector<bool> live = module.live();
    for (int id = module.size() - 1; id >= 0; --id) {
      if (live[id]) visit(module.node(id), limits_[id]);
    }
  }

  const Limits& of(const Value& value) const { return limits_[id_of(value)]; }

 private:
  void ask(const Value& value, const Limits& asked) {
    if (!is_integer(value.dtype())) return;
    auto& [low, high] = limits_[id_of(value)];
    if (asked.low) low = std::max(low.value_or(*asked.low), *asked.low);
    if (asked.high) high = std::min(high.value_or(*asked.high), *asked.high);
  }

  // `value * scale + shift` must be within `own`.
  void ask_scaled(const Value& value, Limits own, int64_t scale, int64_t shift) {
    const auto floor = [&](int64_t x) { return combine(Atom::Kind::floordiv, x, scale); };
    if (own.low) own.low = -floor(checked_add(shift, -*own.low));
    if (own.high) own.high = floor(checked_add(*own.high, checked_mul(shift, -1)));
    ask(value, own);
  }

  void ask_indices(const Value& indexed, const std::vector<Value>& indices) {
    for (int axis = 0; axis < indexed.rank(); ++axis) {
      const Dim size = indexed.size(axis);
      ask(indices[axis], {0, sizes_.knows(size) ? sizes_(size) - 1 : 0});
    }
  }

  void visit_map(const Map& op, const Limits& own) {
    const Value& a = op.operands.front();
    const Value& b = op.operands.back();
    if (op.op == ScalarOp::cast || op.op == ScalarOp::select) {
      for (const Value& operand : op.operands) ask(operand, own);
    }
    if (op.op == ScalarOp::fmod || op.op == ScalarOp::trunc_div) ask(b, {.low = 1});
    const bool constant_last = integer_constant(b).has_value();
    const std::optional<int64_t> constant = integer_constant(constant_last ? b : a);
    if (!constant || (!own.low && !own.high)) return;
    const Value& other = constant_last ? a : b;
    if (op.op == ScalarOp::add) ask_scaled(other, own, 1, *constant);
    if (op.op == ScalarOp::sub && constant_last)
      ask_scaled(other, own, 1, checked_mul(*constant, -1));
    if (op.op == ScalarOp::mul && *constant > 0) ask_scaled(other, own, *constant, 0);
  }

  void visit(const Node& node, const Limits& own) {
    for (const auto& [region, operands] : regions_of(node)) {
      const Propagation inside(region, sizes_);
      for (size_t i = 0; i < operands.size(); ++i)
        ask(operands[i], inside.of(region.inputs()[i].value));
    }
    if (node.def->on_host) return;
    visit_primitive(node, Overloaded{[&](const Map& op) { visit_map(op, own); },
                                     [&](const Take& op) {
                                       ask(op.x, own);
                                       ask_indices(op.x, op.indices);
                                     },
                                     [&](const Put& op) {
                                       if (!op.combiner) ask(op.base, own);
                                       if (!op.combiner) ask(op.values, own);
                                       ask_indices(op.base, op.indices);
                                     },
                                     [&](const Reduce& /*op*/) {}, [&](const Scan& /*op*/) {},
                                     [&](const auto& /*op*/) {
                                       for (const Value& operand : node.operands) ask(operand, own);
                                     }});
  }

  const reference::SizeValues& sizes_;
  std::vector<Limits> limits_;
};

}  // namespace

std::vector<IntegerRange> integer_ranges(const Graph& lowered, const reference::SizeValues& sizes) {
  const Module& module = Module::of(lowered);
  const Propagation propagation(module, sizes);
  std::vector<IntegerRange> ranges;
  for (const auto& [name, value] : module.inputs()) {
    IntegerRange& range = ranges.emplace_back();
    if (!is_integer(value.dtype())) continue;
    const auto [low, high] = propagation.of(value);
    const int64_t most = std::get<int64_t>(highest(value.dtype()));
    // Never negative by choice, since selects let an index pass that is only meant to be wrapped.
    range.low = std::clamp<int64_t>(low.value_or(0), 0, most);
    range.high = std::clamp(high.value_or(range.high), range.low, most);
  }
  return ranges;
}

}  // namespace frit::cli
