// The part of Facts that takes in a new fact.

#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>

#include "frontend/sizes/facts.h"
#include "frontend/sizes/isl_prover.h"
#include "frontend/sizes/ranges.h"

namespace frit {
namespace {

using Kind = Atom::Kind;
using Relation = Condition::Relation;

int64_t common_factor(Dim d) {
  int64_t common = std::abs(offset_of(d));
  for (const Term& term : terms_of(d)) common = std::gcd(common, term.coefficient);
  return common;
}

// `x // c == y` says that `x - c * y` is in [0, c). If that moves in steps of c or more, it has one
// value there. So a third of `8 * q + 4 * r`, rounded up, is `4 * q` only if r is q.
std::optional<Condition> without_rounding(Dim zero) {
  for (const Term& term : terms_of(zero)) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || std::abs(term.coefficient) != 1) continue;
    if (atom.kind != Kind::floordiv || !atom.b.constant()) continue;
    const Dim rest = atom.a - atom.b * (to_dim(&atom) - zero * term.coefficient);
    const int64_t step = common_factor(rest - offset_of(rest));
    if (step >= offset_of(atom.b) && offset_of(Dim(offset_of(rest)) % step) < offset_of(atom.b))
      return equal(rest, Dim(offset_of(rest)) % step);
  }
  return {};
}

bool has_broadcast(Dim d) {
  bool found = false;
  for_each_atom(d, [&](const Atom* atom) { found |= atom->kind == Kind::broadcast; });
  return found;
}

}  // namespace

bool Facts::assume(const Condition& condition) {
  // That two unknown sizes broadcast settles no other question, and splits isl's into cases.
  if (condition.relation == Relation::broadcastable && !simplify(condition.a).constant() &&
      !simplify(condition.b).constant())
    return true;
  // Lowering must recognise a size that is 1 in its pattern, however hard that is to solve for.
  const bool pins = condition.relation == Relation::equal && condition.b == 1 &&
                    !condition.a.constant() && epoch(condition.a) == 0;
  const Dim form = pins ? simplify(condition.a) : 0;
  bool consistent = absorb(condition);
  while (!pending_.empty()) {
    const Fact fact = pending_.back();
    pending_.pop_back();
    const auto [relation, a, b] = fact.condition;
    const Dim left = fact.defines ? decide(*as_atom(a), {}) : a;
    if (fact.defines && left == a) {
      record(equal(a, simplify(b)), true);
    } else {
      consistent &= absorb({relation, left, b});
    }
  }
  if (pins && consistent && !form.constant())
    simplified_[condition.a] = simplified_[form] = {condition.b, version_};
  return consistent;
}

bool Facts::absorb(const Condition& condition) {
  const auto [relation, a, b] = condition;
  const Condition fact{relation, simplify(a), simplify(b)};
  const Dim gap = fact.a - fact.b;
  if (is_evident(fact) || (relation == Relation::at_least && nonnegative_in_range(gap, {})))
    return true;
  if (gap.constant() && (relation != Relation::broadcastable || fact.a.constant())) return false;
  // In `k + n == k + m` the late k cancels, and code that runs before the check would rely on it.
  if (relation != Relation::broadcastable && epoch(gap) < epoch(condition)) return true;
  if (relation == Relation::equal) {
    const Dim zero = gap / common_factor(gap);
    if (const std::optional<Condition> exact = without_rounding(zero)) return absorb(*exact);
    if (eliminate(zero)) return true;
    if (eliminate_remainder(zero)) {
      pending_.insert(pending_.begin(), {fact, 0});
      return true;
    }
  }
  record(fact);
  ++version_;
  return true;
}

void Facts::record(const Condition& condition, bool defines) {
  const auto id = static_cast<int>(facts_.size());
  facts_.push_back({condition, epoch(condition), defines});
  if (condition.relation != Relation::broadcastable)
    stated_.insert({condition.relation, condition.a - condition.b, 0});
  const auto add_to = [&](std::vector<int>& list) {
    if (list.empty() || list.back() != id) list.push_back(id);
  };
  for (const Dim side : {condition.a, condition.b})
    for_each_atom(side, [&](const Atom* atom) { add_to(uses_[to_dim(atom)]); });
  // A broadcast that was replaced no longer occurs in questions.
  if (defines && as_atom(condition.a)->kind == Kind::broadcast) return;
  for_each_variable(condition.a - condition.b, [&](Dim variable) { add_to(links_[variable]); });
}

void Facts::replace(const Atom* atom, Dim by) {
  replacements_[atom] = by;
  ++version_;
  if (const auto uses = uses_.extract(to_dim(atom))) {
    for (const int id : uses.mapped()) {
      if (!std::exchange(facts_[id].stale, true)) pending_.push_back(facts_[id]);
    }
  }
  if (!atom->is_leaf()) record(equal(to_dim(atom), by), true);
  if (atom->kind == Kind::quotient && atom->b == 1) record(equal(atom->a, by));
  if ((atom->kind == Kind::min || atom->kind == Kind::max) && (by == atom->a || by == atom->b)) {
    const Dim other = by == atom->a ? atom->b : atom->a;
    record(atom->kind == Kind::min ? at_least(other, by) : at_least(by, other));
  }
}

// Solves `zero == 0` for one of its atoms, if it can be.
bool Facts::eliminate(Dim zero) {
  const Atom* chosen = nullptr;
  Dim solution;
  int best = 0;
  for (const Term& term : terms_of(zero) | std::views::reverse) {
    const Atom* atom = term.factors[0];
    if (term.factors.size() != 1 || std::abs(term.coefficient) != 1) continue;
    const Dim by = to_dim(atom) - zero * term.coefficient;
    const int weight = makeup_of(by).weight;
    // A remainder says more as a statement about its dividend.
    if (weight > most_weight || (atom->kind == Kind::mod && by == 0)) continue;
    // Replacing across epochs would hide which step binds a size, or use it before that step.
    if (mentions(by, to_dim(atom)) || epoch(by) != epoch(to_dim(atom))) continue;
    if (atom->nonnegative && !plainly_nonnegative(by)) continue;
    // The heaviest atom goes, so that sizes only get simpler. But ranges can reason about a short
    // form such as `n // 2`, and not about a symbol that stands for it.
    const bool is_short = atom->is_leaf() && weight <= 3 && !has_broadcast(by);
    const int merit = is_short ? most_weight : atom->alone.makeup.weight;
    if (merit > best) std::tie(chosen, solution, best) = std::tuple(atom, by, merit);
  }
  if (chosen != nullptr) replace(chosen, solution);
  return chosen != nullptr;
}

// Where `zero == 0` makes some size a multiple of another, solves for that with a new quotient.
// It does so if it is a remainder, and for `d` in `d - 2 * ((d + 1) // 2)`.
bool Facts::eliminate_remainder(Dim zero) {
  const auto is_multiple = [&](Dim dividend, Dim divisor) {
    return divisor != 1 && plainly_nonnegative(divisor) && proves(at_least(dividend, 0)) &&
           eliminate(dividend - divisor * own_quotient(dividend, divisor));
  };
  const Atom* lone = as_atom(zero) != nullptr ? as_atom(zero) : as_atom(-zero);
  if (lone != nullptr) return lone->kind == Kind::mod && is_multiple(lone->a, lone->b);
  return std::ranges::any_of(terms_of(zero), [&](const Term& term) {
    if (term.factors.size() != 1 || std::abs(term.coefficient) != 1) return false;
    // `n == 2 * n * m` would halve n for ever. The limit is for circles that are less plain.
    constexpr int most_nesting = 16;
    const Dim part = to_dim(term.factors[0]);
    const auto linear = split_linear(zero, term.factors[0]);
    return linear && linear->slope.constant() && epoch(part) == epoch(zero) &&
           makeup_of(part).nesting < most_nesting && is_multiple(part, common_factor(linear->rest));
  });
}

Dim Facts::own_quotient(Dim a, Dim b) const {
  const Dim result = quotient(a, b);
  if (own_.insert(as_atom(result)).second) {
    replacements_.erase(as_atom(result));
    simplified_.erase(result);
  }
  return result;
}

}  // namespace frit
