#include "frontend/sizes/constraints.h"

#include <algorithm>
#include <utility>

#include "support/fail.h"

namespace frit {
namespace {

// `zero` without the factors that all its terms share, of which only a remainder is likely to be 0.
Dim without_common_factors(Dim zero) {
  if (zero.constant() || offset_of(zero) != 0) return zero;
  const std::span<const Term> terms = terms_of(zero);
  for (const Atom* factor : terms[0].factors) {
    const auto has_it = [&](const Term& term) { return std::ranges::count(term.factors, factor); };
    if (factor->kind != Atom::Kind::mod && std::ranges::all_of(terms, has_it))
      return without_common_factors(zero / to_dim(factor));
  }
  return zero;
}

// What `zero == 0` comes down to unless some size is 0. In `h * w == 4 * (h // 2) * (w // 2)`,
// rounding could only make one side smaller, so both divisions are exact.
std::vector<Condition> guesses_from(Dim zero) {
  const Dim rest = without_common_factors(zero);
  const std::span<const Term> terms = terms_of(rest);
  for (size_t side = 0; side < 2 && terms.size() == 2 && offset_of(rest) == 0; ++side) {
    std::vector<Condition> exact;
    Dim divisors = 1;
    const Dim dividends = map_atoms(to_dim(terms[side]), [&](const Atom* atom) {
      if (atom->kind != Atom::Kind::floordiv || !atom->nonnegative) return to_dim(atom);
      exact.push_back(equal(atom->a % atom->b, 0));
      divisors = divisors * atom->b;
      return atom->a;
    });
    if (exact.size() > 1 && dividends + to_dim(terms[1 - side]) * divisors == 0) return exact;
  }
  return rest != zero ? std::vector{equal(rest, 0)} : std::vector<Condition>();
}

}  // namespace

void Constraints::require(const Condition& condition, const Cause& cause, const Explain& explain) {
  if (required_.contains(condition) || facts_.proves(condition)) return;
  check_bound(condition.a);
  check_bound(condition.b);
  if (facts_.refutes(condition)) throw Error(explain().str());
  // Where the latest symbols cancel, what is left can be checked, and so be relied on, earlier.
  if (condition.relation != Condition::Relation::broadcastable && facts_.epoch(condition) > 0) {
    const Dim gap = facts_.simplify(condition.a) - facts_.simplify(condition.b);
    if (!gap.constant() && facts_.epoch(gap) < facts_.epoch(condition))
      return require({condition.relation, gap, 0}, cause, explain);
  }
  const std::string prefix = cause.origin != nullptr ? cause.origin->prefix() : "";
  requirements_.push_back(
      {condition, Message::of("{}{}", prefix, explain()), cause.from_type_rule});
  required_.insert(condition);
  facts_.assume(condition);
}

void Constraints::restate(const Requirement& requirement) {
  if (facts_.proves(requirement.condition) || !required_.insert(requirement.condition).second)
    return;
  requirements_.push_back({requirement.condition, requirement.message, false});
  facts_.assume(requirement.condition);
}

void Constraints::add_pair(Dim a, Dim b) {
  if (!paired_.contains(equal(b, a)) && paired_.insert(equal(a, b)).second)
    pairs_.push_back({a, b});
}

Dim Constraints::broadcast(Dim a, Dim b, const Cause& cause, const Explain& explain) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const Dim joint = frit::broadcast(a, b);
  if (!is_settled() && !joint.constant() && (joint == a || joint == b)) return joint;
  // Of two equal sizes, the one that is known first can stand for both.
  const Dim earlier = a.constant() || (!b.constant() && facts_.epoch(a) <= facts_.epoch(b)) ? a : b;
  if (facts_.same(a, b)) return earlier;
  const bool is_computed = facts_.epoch(a) > 0 || facts_.epoch(b) > 0;
  if (is_settled() || is_computed) {
    if (facts_.same(b, 1)) return a;
    if (facts_.same(a, 1)) return b;
    const char* const why = "; a computed or loop-carried size broadcasts only with a constant 1";
    require(equal(a, b), cause,
            [&] { return is_settled() ? explain() : Message::of("{}{}", explain(), why); });
    return earlier;
  }
  // Lowering must find these again, so a harder proof that a size is 1 leaves it a pair.
  if (facts_.simplify(b) == 1) return a;
  if (facts_.simplify(a) == 1) return b;
  if (!required_.contains(broadcastable(b, a))) require(broadcastable(a, b), cause, explain);
  add_pair(a, b);
  return joint;
}

Shape Constraints::broadcast(const Shape& a, const Shape& b, const Cause& cause) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim x = a[a.size() - back];
    const Dim y = b[b.size() - back];
    result[result.size() - back] = x == y ? x : broadcast(x, y, cause, [&] {
      return Message::of("cannot broadcast {} with {}: sizes {} and {} differ", a, b, x, y);
    });
  }
  return result;
}

void Constraints::require_broadcasts_to(const Shape& from, const Shape& to, const Cause& cause) {
  if (from.size() > to.size()) {
    fail("cannot broadcast {} to {}, which has fewer axes", to_string(from), to_string(to));
  }
  for (size_t back = 1; back <= from.size(); ++back) {
    const Dim x = from[from.size() - back];
    const Dim y = to[to.size() - back];
    if (x == y || x == 1) continue;
    const Explain explain = [&] {
      return Message::of("cannot broadcast {} to {}: size {} is neither 1 nor {}", from, to, x, y);
    };
    require(equal(broadcast(x, y, cause, explain), y), cause, explain);
  }
}

void Constraints::check_bound(Dim size) const {
  if (is_settled()) return;
  const auto check = [&](const Atom* atom) {
    if (atom->kind == Atom::Kind::symbol && !symbols_.contains(atom))
      fail("no input has the size {}", atom->name);
  };
  for_each_quotient(
      size, [&](const Atom* atom) { return symbols_.contains(atom); },
      [&](const Atom* atom) {
        for (const Dim argument : {atom->a, atom->b}) for_each_atom(argument, check);
        symbols_.insert(atom);
      });
  for_each_atom(size, check);
}

void Constraints::admit(Dim size, const Cause& cause) {
  if (is_settled()) return;
  check_bound(size);
  walk_atoms(size, [&](const Atom* atom) {
    if (atom->kind != Atom::Kind::broadcast) return true;
    if (paired_.contains(equal(atom->a, atom->b)) || paired_.contains(equal(atom->b, atom->a)))
      return false;
    broadcast(Shape{atom->a}, Shape{atom->b}, cause);
    return true;
  });
}

void Constraints::bind_given(Dim size) {
  for_each_atom(size, [&](const Atom* atom) {
    if (atom->kind == Atom::Kind::symbol) symbols_.insert(atom);
  });
}

void Constraints::bind_computed(Dim symbol) {
  symbols_.insert(as_atom(symbol));
  facts_.declare_computed(symbol);
}

bool Constraints::is_given(Dim symbol) const {
  return is_bound(symbol) && (facts_.epoch(symbol) <= (enclosure_ ? enclosure_->computed : 0) ||
                              (enclosure_ && std::ranges::count(enclosure_->on_entry, symbol) > 0));
}

Dim Constraints::fresh_symbol() {
  while (true) {
    const Dim candidate = Dim::symbol(fmt::format("_k{}", (*fresh_symbols_)++));
    if (!is_bound(candidate)) return candidate;
  }
}

void Constraints::enclose() {
  enclosure_ = {requirements_.size(), static_cast<int>(facts_.computed().size()), {}};
}

void Constraints::bind_on_entry(Dim symbol) {
  bind_computed(symbol);
  enclosure_->on_entry.push_back(symbol);
}

void Constraints::adopt_broadcast_pairs(const Constraints& region) {
  for (const auto& [a, b] : region.pairs_) add_pair(a, b);
}

bool Constraints::take_on(const Condition& condition, bool may_guess) {
  facts_.earn();
  if (facts_.refutes(condition)) return false;
  if (may_guess && condition.relation == Condition::Relation::equal) {
    const Dim zero = facts_.simplify(condition.a) - facts_.simplify(condition.b);
    for (const Condition& guess : guesses_from(zero)) {
      if (facts_.epoch(guess) > 0 || facts_.refutes(guess)) continue;
      if (!facts_.assume(guesses_.emplace_back(guess))) return false;
    }
  }
  return facts_.assume(condition);
}

std::optional<Constraints> Constraints::settle(std::span<const Condition> assumed,
                                               bool may_guess) const {
  Constraints result = *this;
  result.facts_ = {};
  result.pairs_.clear();
  result.paired_.clear();
  // With the assumptions first, the broadcasts in the other facts reduce to plain sizes.
  bool possible = true;
  for (const Condition& condition : assumed) possible &= result.take_on(condition, may_guess);
  const auto take_on_requirements = [&](bool early) {
    for (const Requirement& requirement : requirements_) {
      if ((facts_.epoch(requirement.condition) == 0) == early)
        possible &= result.take_on(requirement.condition, may_guess);
    }
    result.facts_.reconsider();
  };
  take_on_requirements(true);
  result.settled_ = std::make_shared<const Facts>(result.facts_);
  for (const Dim symbol : facts_.computed()) result.facts_.declare_computed(symbol);
  take_on_requirements(false);
  // Without assumptions, a contradiction is the program's own, which its checks report.
  if (!possible && !(assumed.empty() && result.guesses_.empty())) return {};
  return result;
}

Constraints Constraints::settle(const Constraints& region) const {
  Constraints result = region;
  result.pairs_.clear();
  result.paired_.clear();
  result.settled_ = settled_;
  result.facts_ = *settled_;
  for (const Dim symbol : region.facts_.computed()) result.facts_.declare_computed(symbol);
  const auto take_on = [&](const Requirement& r) { return result.take_on(r.condition, false); };
  // A region that contradicts the assumptions fails its checks whenever it is entered.
  if (!std::ranges::all_of(region.requirements_, take_on)) return *region.settle({}, false);
  result.facts_.reconsider();
  return result;
}

void Constraints::roll_back(const Mark& mark) {
  for (; pairs_.size() > mark.pairs; pairs_.pop_back())
    paired_.erase(equal(pairs_.back().a, pairs_.back().b));
  if (requirements_.size() == mark.requirements && facts_.computed().size() == mark.computed)
    return;

  for (; requirements_.size() > mark.requirements; requirements_.pop_back())
    required_.erase(requirements_.back().condition);
  const Facts stale = std::exchange(facts_, settled_ != nullptr ? *settled_ : Facts());
  for (size_t i = 0; i < stale.computed().size(); ++i) {
    if (i < mark.computed) {
      facts_.declare_computed(stale.computed()[i]);
    } else {
      symbols_.erase(as_atom(stale.computed()[i]));
    }
  }
  for (const Requirement& kept : requirements_) {
    facts_.earn();
    facts_.assume(kept.condition);
  }
}

}  // namespace frit
