// The part of Module that tracks what sizes must satisfy.

#include <algorithm>

#include "frontend/ir/module.h"

namespace frit {

void Module::add_requirement(const Condition& condition, const Message& message) {
  if (std::ranges::find(requirements_, condition, &Requirement::condition) != requirements_.end())
    return;
  check_bound(condition.a);
  check_bound(condition.b);
  if (facts_.refutes(condition)) throw Error(message.str());
  const std::string prefix = origin_ != nullptr ? origin_->prefix() : "";
  requirements_.push_back({condition, Message::of("{}{}", prefix, message), size(), in_type_rule_});
  facts_.assume(condition);
}

Dim Module::broadcast(Dim a, Dim b, const std::function<Message()>& message) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const Dim joint = frit::broadcast(a, b);
  const bool absorbed = !joint.constant() && (joint == a || joint == b);
  // Of two equal sizes, the one that is known first can stand for both.
  const Dim earlier = a.constant() || (!b.constant() && facts_.epoch(a) <= facts_.epoch(b)) ? a : b;
  if (absorbed && !lowered_) return joint;
  if (facts_.same(a, b)) return earlier;
  if (facts_.same(b, 1)) return a;
  if (facts_.same(a, 1)) return b;
  if (lowered_ || facts_.epoch(a) > 0 || facts_.epoch(b) > 0) {
    const char* const why = "; a computed or loop-carried size broadcasts only with a constant 1";
    add_requirement(equal(a, b), lowered_ ? message() : Message::of("{}{}", message(), why));
    return earlier;
  }
  if (!facts_.proves(broadcastable(a, b))) add_requirement(broadcastable(a, b), message());
  if (!has_pair({a, b})) pairs_.push_back({a, b});
  return joint;
}

bool Module::has_pair(const BroadcastPair& pair) const {
  return std::ranges::find(pairs_, pair) != pairs_.end();
}

Shape Module::broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim x = a[a.size() - back];
    const Dim y = b[b.size() - back];
    result[result.size() - back] = broadcast(x, y, [&] {
      return Message::of("cannot broadcast {} with {}: sizes {} and {} differ", a, b, x, y);
    });
  }
  return result;
}

void Module::require_broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) {
    fail("cannot broadcast {} to {}, which has fewer axes", to_string(from), to_string(to));
  }
  for (size_t back = 1; back <= from.size(); ++back) {
    const Dim x = from[from.size() - back];
    const Dim y = to[to.size() - back];
    const auto message = [&] {
      return Message::of("cannot broadcast {} to {}: size {} is neither 1 nor {}", from, to, x, y);
    };
    const Condition fits = equal(broadcast(x, y, message), y);
    if (!facts_.proves(fits)) add_requirement(fits, message());
  }
}

void Module::check_bound(Dim size) const {
  if (lowered_) return;
  for_each_atom(size, [&](const Atom* atom) {
    if (atom->kind == Atom::Kind::symbol && !is_bound(to_dim(atom))) {
      fail("no input has the size {}", atom->name);
    }
  });
}

void Module::bind_computed(Dim symbol) {
  symbols_.insert(symbol);
  facts_.declare_computed(symbol);
}

Dim Module::fresh_symbol() {
  while (true) {
    const Dim candidate = Dim::symbol(fmt::format("_k{}", (*fresh_symbols_)++));
    if (!is_bound(candidate)) return candidate;
  }
}

void Module::restate(const Requirement& requirement) {
  if (facts_.proves(requirement.condition)) return;
  requirements_.push_back({requirement.condition, requirement.message, size(), false});
  facts_.assume(requirement.condition);
}

std::shared_ptr<Module> Module::empty_copy_of(const Module& region) const {
  if (!lowered_ || region.lowered_) return region.empty_copy();
  // A region that contradicts the assumptions fails its checks whenever it is entered.
  const std::shared_ptr<Module> result = region.empty_lowered_copy(assumed_);
  return result != nullptr ? result : region.empty_lowered_copy({});
}

std::shared_ptr<Module> Module::empty_lowered_copy(std::span<const Condition> assumed) const {
  std::shared_ptr<Module> result = empty_copy();
  result->lowered_ = true;
  result->pairs_.clear();
  result->assumed_.assign(assumed.begin(), assumed.end());
  // With the assumptions first, the broadcasts in the other facts reduce to plain sizes.
  Facts& facts = result->facts_ = {};
  for (const Dim symbol : facts_.computed()) facts.declare_computed(symbol);
  const auto consistent = [&](const Condition& condition) {
    if (facts.proves(condition)) return true;
    if (!assumed.empty() && facts.refutes(condition)) return false;
    facts.assume(condition);
    return true;
  };
  const bool possible = std::ranges::all_of(assumed, consistent) &&
                        std::ranges::all_of(requirements_, consistent, &Requirement::condition);
  return possible ? result : nullptr;
}

}  // namespace frit
