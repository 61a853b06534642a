#include "frontend/sizes/facts.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "frontend/sizes/isl_prover.h"
#include "frontend/sizes/ranges.h"
#include "frontend/sizes/witness.h"
#include "support/interruption.h"

namespace frit {
namespace {

using Kind = Atom::Kind;
using Relation = Condition::Relation;

bool is_polynomial(Dim d) {
  bool result = true;
  for_each_atom(d, [&](const Atom* atom) { result &= atom->is_leaf(); });
  return result;
}

// A range says that its extent is not 0, which code that lies outside its loop cannot count on.
Scope narrowed(Scope scope, Dim a, Dim b = 0) {
  std::erase_if(scope.ranges, [&](const Scope::Range& range) {
    const auto in = [index = to_dim(range.index)](Dim d) { return mentions(d, index); };
    const auto in_either = [&](const Condition& known) { return in(known.a) || in(known.b); };
    return !in(a) && !in(b) && std::ranges::none_of(scope.conditions, in_either);
  });
  return scope;
}

// Turns `min(n, 2) + max(n - 2, 0)`, the head and the tail of an axis, back into `n`.
Dim rejoin_slices(Dim d) {
  if (terms_of(d).size() < 2) return d;
  for (const Term& term : terms_of(d)) {
    if (term.factors.size() != 1 || term.factors[0]->kind != Kind::min) continue;
    const Atom& head = *term.factors[0];
    for (const auto& [whole, cut] : {std::pair(head.a, head.b), {head.b, head.a}}) {
      const Dim joined = d - to_dim(term) + (whole - max(whole - cut, 0)) * term.coefficient;
      if (terms_of(joined).size() < terms_of(d).size()) return rejoin_slices(joined);
    }
  }
  return d;
}

}  // namespace

void Facts::declare_computed(Dim symbol) {
  if (std::ranges::find(computed_, symbol) == computed_.end()) computed_.push_back(symbol);
}

int Facts::epoch(Dim d) const {
  int latest = 0;
  if (computed_.empty()) return latest;
  for_each_atom(d, [&](const Atom* atom) {
    if (atom->kind == Kind::quotient) latest = std::max({latest, epoch(atom->a), epoch(atom->b)});
    const auto found = std::ranges::find(computed_, atom, as_atom);
    if (found != computed_.end()) latest = std::max<int>(latest, found - computed_.begin() + 1);
  });
  return latest;
}

Dim Facts::substituted(Dim d) const {
  if (replacements_.empty()) return d;
  return map_leaves(d, [&](const Atom* leaf) {
    const auto found = replacements_.find(leaf);
    return found != replacements_.end() ? found->second : to_dim(leaf);
  });
}

// Expresses `zero == 0` as a replacement for one symbol, if it can be.
bool Facts::eliminate(Dim zero) {
  const auto replace = [&](const Atom* leaf, Dim by) {
    // A quotient may have come in with an earlier fact, and have a replacement already.
    by = substituted(by);
    if (mentions(by, to_dim(leaf))) return false;
    // Replacing across epochs would hide which step binds a size, or use it before that step.
    if (!plainly_nonnegative(by) || epoch(by) != epoch(to_dim(leaf))) return false;
    for (auto& [_, known] : replacements_) known = substitute(known, to_dim(leaf), by);
    replacements_.emplace(leaf, by);
    for (Condition& fact : conditions_) {
      fact = {fact.relation, substituted(fact.a), substituted(fact.b)};
    }
    return true;
  };

  const Atom* rest = as_atom(zero) != nullptr ? as_atom(zero) : as_atom(-zero);
  if (rest != nullptr && rest->kind == Kind::mod) {
    const Atom* dividend = as_atom(rest->a);
    return dividend != nullptr && dividend->is_leaf() && !mentions(rest->b, rest->a) &&
           replace(dividend, rest->b * quotient(rest->a, rest->b));
  }
  for (const Term& term : terms_of(zero) | std::views::reverse) {
    if (term.factors.size() != 1 || !term.factors[0]->is_leaf()) continue;
    const Dim leaf = to_dim(term.factors[0]);
    const Dim others = to_dim(term) - zero;
    if (mentions(others, leaf) || others % term.coefficient != 0) continue;
    if (replace(term.factors[0], others / term.coefficient)) return true;
  }
  return false;
}

namespace {

// What `zero == 0` says about a lone symbol that it cannot be solved for. In `d - 2 * ((d + 1) /
// 2)` the other terms are even, and so `d % 2` is 0 too.
std::optional<Dim> implied_remainder(Dim zero) {
  for (const Term& term : terms_of(zero)) {
    if (term.factors.size() != 1 || !term.factors[0]->is_leaf() || std::abs(term.coefficient) != 1)
      continue;
    const Dim others = zero - to_dim(term);
    int64_t common = offset_of(others);
    for (const Term& other : terms_of(others)) common = std::gcd(common, other.coefficient);
    if (common > 1 && mentions(others, to_dim(term.factors[0])))
      return to_dim(term.factors[0]) % common;
  }
  return std::nullopt;
}

}  // namespace

void Facts::assume(const Condition& condition) {
  if (condition.relation == Relation::equal) {
    const std::optional<Dim> remainder = implied_remainder(simplify(condition.a - condition.b));
    if (remainder) assume(equal(*remainder, 0));
  }
  const Condition fact{condition.relation, simplify(condition.a), simplify(condition.b)};
  if (fact.relation != Relation::equal || !eliminate(fact.a - fact.b)) conditions_.push_back(fact);
  // What is cached stays true, and that two sizes broadcast hardly ever makes another simpler.
  if (fact.relation == Relation::broadcastable) return;
  simplified_.clear();
  answers_.clear();
}

std::vector<Condition> Facts::relevant_to(const Condition& goal, const Scope& scope) const {
  int latest = std::max(epoch(goal.a), epoch(goal.b));
  std::vector<Condition> pool = scope.conditions;
  for (const auto& [index, extent] : scope.ranges) pool.push_back(below(to_dim(index), extent));
  for (const Condition& local : pool) latest = std::max({latest, epoch(local.a), epoch(local.b)});
  for (const Condition& fact : conditions_) {
    if (epoch(fact.a) <= latest && epoch(fact.b) <= latest) pool.push_back(fact);
  }

  std::unordered_set<const Atom*> reached;
  const auto note = [&](const Condition& condition) {
    for (const Dim side : {condition.a, condition.b})
      walk_atoms(side, [&](const Atom* atom) { return reached.insert(atom).second; });
  };
  // An atom is entered once in each sweep. That is exact in the last, which reaches nothing new.
  std::unordered_set<const Atom*> entered;
  std::vector<Condition> relevant;
  const auto take_if_connected = [&](const Condition& fact) {
    bool connected = false;
    for (const Dim side : {fact.a, fact.b}) {
      walk_atoms(side, [&](const Atom* atom) {
        connected = connected || reached.contains(atom);
        return !connected && !atom->is_leaf() && entered.insert(atom).second;
      });
    }
    if (connected) note(relevant.emplace_back(fact));
    return connected;
  };
  note(goal);
  while (std::erase_if(pool, take_if_connected) > 0) entered.clear();
  return relevant;
}

bool Facts::proves(const Condition& goal, const Scope& scope) const {
  stop_if_abandoned();
  if (goal.relation == Relation::at_least && plainly_nonnegative(goal.a - goal.b)) return true;
  const Scope inner = narrowed(scope, goal.a, goal.b);
  const Condition asked{goal.relation, simplify(goal.a, inner), simplify(goal.b, inner)};
  const Dim gap = asked.a - asked.b;
  if (gap == 0) return true;
  if (asked.relation == Relation::broadcastable) {
    if (asked.a == 1 || asked.b == 1) return true;
  } else if (gap.constant()) {
    return Condition::holds(asked.relation, *gap.constant(), 0);
  }
  if (asked.relation == Relation::at_least && nonnegative_in_range(gap, inner)) return true;

  const std::vector<Condition> facts = relevant_to(asked, inner);
  if (facts.empty() && is_polynomial(asked.a) && is_polynomial(asked.b)) return false;
  if (std::ranges::find(facts, asked) != facts.end()) return true;
  if (asked.relation != Relation::at_least &&
      std::ranges::count(facts, Condition{asked.relation, asked.b, asked.a}) > 0)
    return true;
  if (has_witness(facts, asked, false)) return false;
  std::string question = asked.str();
  for (const Condition& fact : facts) question += ";" + fact.str();
  // Indices and symbols may print alike, so the hash tells such questions apart.
  question += std::to_string(Terms::hash_of(gap));
  const auto [answer, fresh] = answers_.emplace(std::move(question), false);
  if (fresh) answer->second = isl_implies(facts, asked);
  return answer->second;
}

bool Facts::refutes(const Condition& condition) const {
  const Condition asked{condition.relation, simplify(condition.a), simplify(condition.b)};
  if (asked.a.constant() && asked.b.constant()) {
    return !Condition::holds(asked.relation, *asked.a.constant(), *asked.b.constant());
  }
  std::vector<Condition> facts = relevant_to(asked, {});
  if (has_witness(facts, asked, true)) return false;
  facts.push_back(asked);
  return isl_contradicts(facts);
}

bool Facts::can_differ(Dim a, Dim b) const {
  if (a == b) return false;
  const Condition asked = equal(simplify(a), simplify(b));
  return has_witness(relevant_to(asked, {}), asked, false) || (!proves(asked) && refutes(asked));
}

bool Facts::same(const Shape& a, const Shape& b) const {
  return std::ranges::equal(a, b, [&](Dim x, Dim y) { return same(x, y); });
}

Dim Facts::decide(const Atom& atom, const Scope& scope) const {
  const Dim a = simplify(atom.a, scope);
  const Dim b = simplify(atom.b, scope);
  switch (atom.kind) {
    case Kind::floordiv:
    case Kind::mod: return divide_in_range(atom.kind, a, b, scope);
    case Kind::min:
    case Kind::max:
      if (proves(at_least(a, b), scope)) return atom.kind == Kind::min ? b : a;
      if (proves(at_least(b, a), scope)) return atom.kind == Kind::min ? a : b;
      break;
    case Kind::broadcast:
      if (same(a, b) || same(b, 1)) return a;
      if (same(a, 1)) return b;
      break;
    case Kind::symbol:
    case Kind::index:
    case Kind::quotient: return to_dim(&atom);
  }
  return combine(atom.kind, a, b);
}

Dim Facts::simplify(Dim d, const Scope& scope) const {
  if (d.constant()) return d;
  const Scope inner = narrowed(scope, d);
  const bool cached = inner.ranges.empty() && inner.conditions.empty();
  if (const auto found = simplified_.find(d); cached && found != simplified_.end()) {
    return found->second;
  }
  const Dim decided = map_atoms(substituted(d), [&](const Atom* atom) {
    return atom->is_leaf() ? to_dim(atom) : decide(*atom, inner);
  });
  const Dim result = rejoin_slices(rejoin_split_index(decided));
  if (cached) simplified_.emplace(d, result);
  return result;
}

Shape Facts::simplify(Shape shape) const {
  for (Dim& d : shape) d = simplify(d);
  return shape;
}

}  // namespace frit
