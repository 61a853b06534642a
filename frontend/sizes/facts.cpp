// The part of Facts that answers questions.

#include "frontend/sizes/facts.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "frontend/sizes/isl_prover.h"
#include "frontend/sizes/ranges.h"
#include "frontend/sizes/witness.h"
#include "support/interruption.h"

namespace frit {
namespace {

using Relation = Condition::Relation;

// How many facts a proof may use.
constexpr size_t most_facts = 16;
// How many names a proof may write out.
constexpr int most_unfoldings = 3;

bool is_polynomial(Dim d) {
  return std::ranges::all_of(terms_of(d), [](const Term& term) {
    return std::ranges::all_of(term.factors, &Atom::is_leaf);
  });
}

}  // namespace

size_t Facts::QuestionHash::operator()(const Question& question) const {
  size_t hash = std::hash<Condition>()(question.condition);
  for (const Scope::Range& range : question.scope.ranges)
    hash = mix_hash(hash, Terms::hash_of(range.extent));
  return hash;
}

void Facts::declare_computed(Dim symbol) {
  if (epochs_.emplace(as_atom(symbol), computed_.size() + 1).second) computed_.push_back(symbol);
}

int Facts::epoch(Dim d) const {
  if (computed_.empty()) return 0;
  for_each_quotient(
      d, [&](const Atom* atom) { return epochs_.contains(atom); },
      [&](const Atom* atom) { epochs_.emplace(atom, epoch(equal(atom->a, atom->b))); });
  int latest = 0;
  for_each_atom(d, [&](const Atom* atom) {
    if (const auto found = epochs_.find(atom); found != epochs_.end())
      latest = std::max(latest, found->second);
  });
  return latest;
}

// The scope's conditions, and the facts that the fewest steps connect with them and the goal.
std::vector<Condition> Facts::nearest_to(const Condition& goal, const Scope& scope,
                                         const Index& index, size_t most) const {
  std::vector<Condition> near = scope.conditions;
  for (const Scope::Range& range : scope.ranges)
    near.push_back(below(to_dim(range.index), simplify(range.extent)));
  most += near.size();

  std::vector<const std::vector<int>*> lists;
  const auto reach = [&](Dim key) {
    const auto found = index.find(key);
    if (found != index.end() && std::ranges::count(lists, &found->second) == 0)
      lists.push_back(&found->second);
  };
  const auto reach_all = [&](const Condition& condition, bool every_leaf) {
    for (const Dim side : {condition.a, condition.b}) {
      for_each_variable(side, reach);
      if (every_leaf) for_each_atom(side, [&](const Atom* atom) { reach(to_dim(atom)); });
    }
  };
  int latest = epoch(goal);
  reach_all(goal, true);
  for (const Condition& local : near) {
    latest = std::max(latest, epoch(local));
    reach_all(local, true);
  }
  // What is said of a rare size bears more on the question than what is said of a common one.
  std::ranges::stable_sort(lists, {}, &std::vector<int>::size);
  std::vector<int> taken;
  // The lists grow meanwhile.
  for (size_t next = 0; next < lists.size();) {
    for (const int id : *lists[next++] | std::views::reverse | std::views::take(2 * most)) {
      const Fact& fact = facts_[id];
      if (fact.stale || fact.epoch > latest || std::ranges::count(taken, id) > 0) continue;
      if (near.size() == most) return near;
      taken.push_back(id);
      reach_all(near.emplace_back(fact.condition), &index == &uses_);
    }
  }
  return near;
}

// Whether it is true by its form, or was assumed in so many words.
bool Facts::is_evident(const Condition& asked) const {
  if (asked.a == asked.b) return true;
  if (asked.relation == Relation::broadcastable && (asked.a == 1 || asked.b == 1)) return true;
  const Dim gap = asked.a - asked.b;
  if (asked.relation == Relation::at_least &&
      (plainly_nonnegative(gap) || stated_.contains(at_least(gap, 0))))
    return true;
  return !gap.constant() && (stated_.contains(equal(gap, 0)) || stated_.contains(equal(-gap, 0)));
}

bool Facts::proves(const Condition& goal, const Scope& scope) const {
  stop_if_abandoned();
  if (goal.a == goal.b) return true;
  if (goal.a.constant() && goal.b.constant())
    return Condition::holds(goal.relation, offset_of(goal.a), offset_of(goal.b));
  if (goal.relation == Relation::at_least && plainly_nonnegative(goal.a - goal.b)) return true;
  const Question question{goal, narrowed(scope, goal.a, goal.b)};
  const auto found = answers_.find(question);
  if (found != answers_.end() && (found->second.value || found->second.version == version_))
    return found->second.value;
  const Scope& inner = question.scope;
  const bool answer =
      search({goal.relation, simplify(goal.a, inner), simplify(goal.b, inner)}, inner);
  answers_[question] = {answer, version_};
  return answer;
}

bool Facts::search(const Condition& asked, const Scope& scope) const {
  if (is_evident(asked)) return true;
  Dim gap = asked.a - asked.b;
  // Whether one of two sizes is 1 is left to the call in any case.
  if (gap.constant() || asked.relation == Relation::broadcastable) return false;
  for (int round = 0; round <= most_unfoldings; ++round) {
    if (gap == 0 || (asked.relation == Relation::at_least && nonnegative_in_range(gap, scope)))
      return true;
    const Dim open = unfolded(gap);
    if (open == gap) break;
    gap = open;  // Simplifying it would ask about the names within, and so on down their chain.
  }

  const std::vector<Condition> facts = nearest_to(asked, scope, links_, most_facts);
  if (facts.empty() && is_polynomial(asked.a) && is_polynomial(asked.b)) return false;
  if (has_witness(facts, asked, false)) return false;
  const auto suffices = [&](const Condition& fact) {
    const Dim rest = asked.a - asked.b - (fact.a - fact.b);
    return fact.relation == Relation::at_least &&
           (makeup_of(rest).has_index ? nonnegative_in_range(rest, scope)
                                      : plainly_nonnegative(rest));
  };
  if (asked.relation == Relation::at_least && std::ranges::any_of(facts, suffices)) return true;

  const size_t direct = std::ranges::count_if(facts, [&](const Condition& fact) {
    bool foreign = false;
    for_each_atom(fact.a - fact.b, [&](const Atom* atom) {
      foreign |= atom->is_leaf() && !mentions(asked.a - asked.b, to_dim(atom));
    });
    return !foreign;
  });
  const auto [tried, fresh] = unproved_.try_emplace({asked, scope}, direct);
  if (!fresh && std::exchange(tried->second, direct) == direct) return false;
  if (!isl_excludes(facts, asked, false, budget_)) return false;
  unproved_.erase(tried);
  return true;
}

bool Facts::refutes(const Condition& condition) const {
  const Condition asked{condition.relation, simplify(condition.a), simplify(condition.b)};
  if (is_evident(asked)) return false;
  const Dim gap = asked.a - asked.b;
  if (asked.a.constant() && asked.b.constant())
    return !Condition::holds(asked.relation, offset_of(asked.a), offset_of(asked.b));
  if (asked.relation != Relation::broadcastable &&
      (plainly_nonnegative(-gap - 1) ||
       (asked.relation == Relation::equal && plainly_nonnegative(gap - 1))))
    return true;
  const std::vector<Condition> facts = nearest_to(asked, {}, links_, most_facts);
  return !has_witness(facts, asked, true) && isl_excludes(facts, asked, true, budget_);
}

bool Facts::can_differ(Dim a, Dim b) const {
  if (same(a, b)) return false;
  const Condition asked = equal(simplify(a), simplify(b));
  // A witness is real only if it meets every connected fact, and none hides one in a quotient.
  constexpr size_t most = 16 * most_facts;
  const std::vector<Condition> facts = nearest_to(asked, {}, uses_, most);
  const auto is_plain = [](const Condition& c) {
    return makeup_of(c.a).nesting == 0 && makeup_of(c.b).nesting == 0;
  };
  return (own_.empty() && facts.size() < most && is_plain(asked) &&
          std::ranges::all_of(facts, is_plain) && has_witness(facts, asked, false)) ||
         refutes(asked);
}

bool Facts::same(const Shape& a, const Shape& b) const {
  return std::ranges::equal(a, b, [&](Dim x, Dim y) { return same(x, y); });
}

}  // namespace frit
