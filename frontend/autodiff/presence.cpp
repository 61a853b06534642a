#include "frontend/autodiff/presence.h"

#include "frit/control.h"
#include "frontend/control/host_ops.h"
#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

struct Gate {
  static constexpr auto signature = "gate(x, flag)";
  static constexpr auto summary =
      "x if the bool[] flag holds; otherwise zeros, and x has no gradient.";
  Value x, flag;

  Type type() const {
    if (flag.type() != Type{boolean, {}}) fail("the flag must be bool[], got {}", flag);
    return floating(x);
  }
  Value decompose() const { return where(flag, x, 0); }
  Gradients gradient(Value dy, Value /*y*/) const { return {{x, dy}}; }
};

// `x`, with the gate on the few values that it is made of. Nothing if it is not made that way.
std::optional<Value> gated_inside(const Value& x, const Value& flag, bool keeps_product) {
  Module& module = module_of(x);
  const Node& node = node_of(x);
  const auto* map = as<Map>(node);
  if (as<Reshape>(node) != nullptr || as<Permute>(node) != nullptr ||
      (map != nullptr && map->op == ScalarOp::cast && is_floating(map->operands[0].dtype()))) {
    const std::optional<Value> inner = gated_inside(node.operands[0], flag, keeps_product);
    return inner ? std::optional(module.builder().copy(node, {&*inner, 1})) : std::nullopt;
  }
  if (const auto* op = as<Put>(node); op != nullptr && op->combiner == Combiner::sum) {
    const std::optional<Value> base =
        is_zeros(op->base) ? op->base : gated_inside(op->base, flag, false);
    if (!base) return {};
    return put_at(*base, op->indices, op->mask, gated(op->values, flag), op->combiner, op->unique);
  }
  const auto* op = as<Matmul>(node);
  if (op == nullptr || !keeps_product) return {};
  // A transpose stays outside the gate, where the product reads it in place.
  const auto operand = [&](const Value& factor) {
    const auto* turned = as<Permute>(factor);
    return turned != nullptr ? permute(gated(turned->x, flag), turned->axes) : gated(factor, flag);
  };
  return matrix_product(operand(op->a), operand(op->b), op->widens);
}

}  // namespace

bool Presence::covers(const Presence& other) const {
  const auto has = [&](const Value& flag) {
    return std::ranges::any_of(flags_, [&](const Value& own) { return identical(own, flag); });
  };
  return always_ || (!other.always_ && std::ranges::all_of(other.flags_, has));
}

Presence Presence::operator|(const Presence& other) const {
  if (other.always_) return other;
  Presence both = *this;
  for (const Value& flag : other.flags_) {
    if (!both.covers(when(flag))) both.flags_.push_back(flag);
  }
  return both;
}

Presence Presence::operator&(const Presence& other) const {
  if (covers(other)) return other;
  if (other.covers(*this)) return *this;
  Module& module = module_of(flags_[0]);
  return when(logical_and(flag(module), other.flag(module)));
}

Value Presence::flag(Module& module) const {
  if (flags_.empty()) return constant(module, int64_t{always_ ? 1 : 0}, boolean);
  Value any = flags_[0];
  for (const Value& flag : std::span(flags_).subspan(1)) any = logical_or(any, flag);
  return any;
}

bool is_zeros(const Value& x) {
  const auto* fill = as<Expand>(x);
  const auto* zero = as<Constant>(fill != nullptr ? fill->x : x);
  return zero != nullptr && to_double(zero->value) == 0;
}

Value gated(const Value& x, const Value& flag, bool keeps_product) {
  if (x.type().nesting > 0) {
    const auto empty = [&](const Values&) { return Values{zeros_of(module_of(x), x.type())}; };
    return cond(flag, [&](const Values&) { return Values{x}; }, empty)[0];
  }
  const std::optional<Value> inside = gated_inside(x, flag, keeps_product);
  return inside ? *inside : build(Gate{x, flag});
}

const Value* gate_of(const Node& node) {
  const auto* op = as<Gate>(node);
  return op != nullptr ? &op->flag : nullptr;
}

}  // namespace frit
