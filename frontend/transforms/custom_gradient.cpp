#include "frontend/transforms/custom_gradient.h"

#include "frit/transforms.h"
#include "frontend/autodiff/region_gradient.h"
#include "frontend/ir/op.h"
#include "frontend/ops/unlisted.h"
#include "frontend/transforms/linear_rules.h"

namespace frit {
namespace {

// The gradient of a region is taken in a module of its own, so no module can hold this.
thread_local int transposers = 0;

// It has the operands so that it is batched if any of them is.
struct Hole {
  static constexpr auto signature = "cotangent_of(value, operands)";
  static constexpr auto summary = "Zeros like value, as the hole of a custom_gradient.";
  Value value;
  std::vector<Value> operands;

  Type type() const { return floating(value); }
  Value decompose() const { return zeros_like(value); }
  Gradients gradient(Value /*dy*/, Value /*y*/) const { return {}; }
};

// The nodes after `hole`, up to `end`, that are computed from it. Other calls may have the same
// hole, but their results do not depend on it.
std::vector<int> dependents_of(const Value& hole, int end) {
  std::vector<int> found = {id_of(hole)};
  const auto is_found = [&](const Value& x) { return std::ranges::binary_search(found, id_of(x)); };
  for (int id = id_of(hole) + 1; id < end; ++id) {
    const Node& node = module_of(hole).node(id);
    const auto* call = as<CustomGradient>(node);
    if (call != nullptr && identical(call->hole, hole)) continue;
    if (std::ranges::any_of(node.operands, is_found)) found.push_back(id);
  }
  found.erase(found.begin());
  return found;
}

// Several results are one vector, so that the rule gets all their cotangents at once.
Value packed(const Values& parts) {
  Values flat;
  for (const Value& part : parts) flat.push_back(flatten(part));
  return parts.size() == 1 ? parts[0] : concat(flat);
}

Values unpacked_like(const Value& whole, const Values& parts) {
  if (parts.size() == 1) return {whole};
  Shape sizes;
  for (const Value& part : parts) sizes.push_back(part.numel());
  Values pieces = split(whole, sizes);
  for (size_t i = 0; i < parts.size(); ++i)
    pieces[i] = cast(reshape(pieces[i], parts[i].shape()), parts[i].dtype());
  return pieces;
}

}  // namespace

ForTransposing::ForTransposing() { ++transposers; }
ForTransposing::~ForTransposing() { --transposers; }

Type CustomGradient::type(Module& /*module*/) const {
  if (operands.size() != terms.size())
    fail("{} operands need as many gradients, got {}", operands.size(), terms.size());
  check_same_dtype("hole", hole, value);
  require_shape("hole", hole, value.shape(), value);
  for (size_t i = 0; i < terms.size(); ++i) {
    floating(terms[i]);
    require_shape("gradient", terms[i], floating(operands[i]).shape, operands[i]);
  }
  return floating(value);
}

// `value` gets the cotangent too, for what it takes from elsewhere than the operands.
Gradients CustomGradient::gradient(Value dy, Value y) const {
  Module& module = module_of(y);
  std::unordered_map<int, Value> copies = {{id_of(hole), as_type(dy, hole.type())}};
  const auto copied = [&](const Value& x) {
    return copies.contains(id_of(x)) ? copies[id_of(x)] : x;
  };
  for (const int id : dependents_of(hole, id_of(y))) {
    Values given;
    std::ranges::transform(module.node(id).operands, std::back_inserter(given), copied);
    copies[id] = module.builder().copy(module.node(id), given);
  }
  Gradients all = {{value, dy}};
  std::vector<std::optional<std::string>> reasons(terms.size());
  if (transposers > 0) reasons = why_not_linear(terms, hole);
  for (size_t i = 0; i < terms.size(); ++i) {
    Value term = copied(terms[i]);
    if (const std::optional<std::string>& why = reasons[i]) {
      term = refuse_gradient(
          term,
          fmt::format("forward mode needs a rule that is linear in its cotangent ({}). Use reverse "
                      "mode: vjp for jvp, jacrev for jacfwd, or jacrev(jacrev(f)) for hessian(f)",
                      *why),
          {dy});
    }
    all.push_back({operands[i], term});
  }
  return all;
}

Values custom_vjp(const Body& body, const std::function<Values(const Values&, const Values&)>& rule,
                  const Values& operands) {
  if (!body || !rule) fail("custom_vjp: the body and the rule must be functions");
  Values stopped, floats;
  for (const Value& x : operands) stopped.push_back(stop_gradient(x));
  Values results = body(stopped);
  std::ranges::copy_if(results, std::back_inserter(floats),
                       [](const Value& y) { return is_floating(y.dtype()); });
  if (floats.empty() || operands.empty()) return results;

  Module& module = module_of(floats[0]).builder().innermost();
  const std::optional<Location> place = module.builder().location();
  CustomGradient op{packed(floats)};
  op.hole = build(Hole{op.value, operands});
  const Values terms = rule(operands, unpacked_like(op.hole, floats));
  module.builder().location() = place;
  const OriginPtr origin = module.builder().origin_for("custom_vjp");
  if (terms.size() != operands.size())
    fail("{}the rule gives {} gradients, for {} operands", origin->prefix(), terms.size(),
         operands.size());
  for (const int id : dependents_of(op.hole, module.size())) {
    if (!module.node(id).binds.empty())
      fail("{}a gradient rule cannot print its cotangents, nor compute sizes from them",
           module.node(id).origin->prefix());
  }
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!terms[i].defined() || !is_floating(operands[i].dtype())) continue;
    op.operands.push_back(operands[i]);
    op.terms.push_back(terms[i]);
  }
  floats = unpacked_like(build(op), floats);
  auto next = floats.begin();
  for (Value& y : results) {
    if (is_floating(y.dtype())) y = *next++;
  }
  return results;
}

}  // namespace frit
