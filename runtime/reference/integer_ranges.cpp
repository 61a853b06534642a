#include "runtime/reference/integer_ranges.h"

#include <algorithm>

#include "frontend/control/regions.h"

namespace frit::reference {
namespace {

// Walks from users to operands. `own` is what a node's users ask of its elements.
struct Propagation {
  const SizeValues& sizes;
  std::vector<IntegerRange> ranges;

  void ask(const Value& value, const IntegerRange& asked) {
    if (!is_integer(value.dtype())) return;
    auto& [low, high] = ranges[id_of(value)];
    if (asked.low) low = std::max(low.value_or(*asked.low), *asked.low);
    if (asked.high) high = std::min(high.value_or(*asked.high), *asked.high);
  }

  // `value * scale + shift` must be within `own`.
  void ask_scaled(const Value& value, IntegerRange own, int64_t scale, int64_t shift) {
    const auto floor = [&](int64_t x) { return combine(Atom::Kind::floordiv, x, scale); };
    if (own.low) own.low = -floor(checked_add(shift, -*own.low));
    if (own.high) own.high = floor(checked_add(*own.high, checked_mul(shift, -1)));
    ask(value, own);
  }

  void ask_indices(const Value& indexed, const std::vector<Value>& indices) {
    for (int axis = 0; axis < indexed.rank(); ++axis) {
      const Dim size = indexed.size(axis);
      ask(indices[axis], {0, sizes.knows(size) ? sizes(size) - 1 : 0});
    }
  }

  void visit_map(const Map& op, const IntegerRange& own) {
    if (op.op == ScalarOp::cast || op.op == ScalarOp::select) {
      for (const Value& operand : op.operands) ask(operand, own);
    }
    Value x = op.operands.front();
    Value y = op.operands.back();
    if (op.op == ScalarOp::fmod || op.op == ScalarOp::trunc_div) ask(y, {.low = 1});
    if (as<Constant>(y) == nullptr && op.op != ScalarOp::sub) std::swap(x, y);
    if (as<Constant>(y) == nullptr || is_floating(y.dtype()) || (!own.low && !own.high)) return;
    const int64_t constant = std::get<int64_t>(as<Constant>(y)->value);
    if (op.op == ScalarOp::add) ask_scaled(x, own, 1, constant);
    if (op.op == ScalarOp::sub) ask_scaled(x, own, 1, checked_mul(constant, -1));
    if (op.op == ScalarOp::mul && constant > 0) ask_scaled(x, own, constant, 0);
  }

  void visit(const Node& node, const IntegerRange& own) {
    for (const auto& [region, operands] : regions_of(node)) {
      const std::vector<IntegerRange> inside = integer_ranges(region, sizes);
      for (size_t i = 0; i < operands.size(); ++i)
        ask(operands[i], inside[id_of(region.inputs()[i].value)]);
    }
    if (const auto* map = as<Map>(node)) {
      visit_map(*map, own);
    } else if (const auto* take = as<Take>(node)) {
      ask(take->x, own);
      ask_indices(take->x, take->indices);
    } else if (const auto* put = as<Put>(node)) {
      if (!put->combiner) ask(put->base, own);
      if (!put->combiner) ask(put->values, own);
      ask_indices(put->base, put->indices);
    } else if (node.def->computation == Computation::view ||
               node.def->computation == Computation::join) {
      for (const Value& operand : node.operands) ask(operand, own);
    }
  }
};

}  // namespace

std::vector<IntegerRange> integer_ranges(const Module& module, const SizeValues& sizes) {
  Propagation propagation{sizes, std::vector<IntegerRange>(module.size())};
  const std::vector<bool> live = module.live();
  for (int id = module.size() - 1; id >= 0; --id) {
    if (live[id]) propagation.visit(module.node(id), propagation.ranges[id]);
  }
  return std::move(propagation.ranges);
}

}  // namespace frit::reference
