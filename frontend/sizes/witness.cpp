#include "frontend/sizes/witness.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <vector>

#include "frit/error.h"

namespace frit {
namespace {

// Broadcasts join sizes that are equal or 1, so every leaf but one gets the same value.
class Point {
 public:
  Point(const Atom* odd_one, int64_t odd, int64_t usual)
      : odd_one_(odd_one), odd_(odd), usual_(usual) {}

  bool meets(const Condition& condition) {
    return Condition::holds(condition.relation, value_of(condition.a), value_of(condition.b));
  }

 private:
  int64_t value_of(Dim d) {
    int64_t sum = offset_of(d);
    for (const Term& term : terms_of(d)) {
      int64_t value = term.coefficient;
      for (const Atom* atom : term.factors) value = checked_mul(value, value_of(*atom));
      sum = checked_add(sum, value);
    }
    return sum;
  }

  int64_t value_of(const Atom& atom) {
    if (atom.kind <= Atom::Kind::index) return &atom == odd_one_ ? odd_ : usual_;
    if (const auto found = known_.find(&atom); found != known_.end()) return found->second;
    const int64_t value = combine(atom.kind, value_of(atom.a), value_of(atom.b));
    return known_[&atom] = value;
  }

  const Atom* odd_one_;
  int64_t odd_, usual_;
  /// Facts share their parts.
  std::unordered_map<const Atom*, int64_t> known_;
};

// Those likeliest to be free come first: what only one side has, and of that the simpler side's.
std::vector<const Atom*> leaves_of(const Condition& goal) {
  std::array<std::vector<const Atom*>, 2> sides;
  std::unordered_map<const Atom*, int> uses;
  for (const int side : {0, 1}) {
    for_each_atom(side == 0 ? goal.a : goal.b, [&](const Atom* atom) {
      if (atom->is_leaf()) ++uses[sides.at(side).emplace_back(atom)];
    });
  }
  auto& [leaves, others] = sides;
  if (others.size() < leaves.size()) std::swap(leaves, others);
  leaves.insert(leaves.end(), others.begin(), others.end());
  std::ranges::stable_partition(leaves, [&](const Atom* leaf) { return uses[leaf] == 1; });
  return leaves;
}

}  // namespace

bool has_witness(std::span<const Condition> facts, const Condition& goal, bool outcome) {
  const auto is_witness = [&](const Atom* odd_one, int64_t odd, int64_t usual) {
    Point point(odd_one, odd, usual);
    try {
      return point.meets(goal) == outcome &&
             std::ranges::all_of(facts, [&](const Condition& fact) { return point.meets(fact); });
    } catch (const Error&) {
      return false;  // A size overflowed.
    }
  };
  return is_witness(nullptr, 1, 1) || is_witness(nullptr, 2, 2) ||
         std::ranges::any_of(leaves_of(goal), [&](const Atom* leaf) {
           return is_witness(leaf, 2, 1) || is_witness(leaf, 1, 2) || is_witness(leaf, 3, 2);
         });
}

}  // namespace frit
