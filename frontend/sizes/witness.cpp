#include "frontend/sizes/witness.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "frit/error.h"

namespace frit {
namespace {

// Most facts say that sizes are equal, or that one is large enough or a multiple of a small number.
// So every leaf has one value, but for one.
struct Point {
  int64_t usual;
  const Atom* odd_one = nullptr;
  int64_t odd = 0;

  bool gives(const Condition& condition, bool outcome) const {
    const std::function value_of = [&](const Atom* leaf) {
      return leaf == odd_one ? odd : leaf->kind == Atom::Kind::index ? usual / 2 : usual;
    };
    try {
      return outcome == Condition::holds(condition.relation, evaluate_leaves(condition.a, value_of),
                                         evaluate_leaves(condition.b, value_of));
    } catch (const Error&) {
      return false;  // A size overflowed.
    }
  }

  bool meets(std::span<const Condition> facts) const {
    return std::ranges::all_of(facts, [&](const Condition& fact) { return gives(fact, true); });
  }
};

}  // namespace

bool has_witness(std::span<const Condition> facts, const Condition& goal, bool outcome) {
  const auto works = [&](const Point& at) { return at.gives(goal, outcome) && at.meets(facts); };
  constexpr int64_t round = 5040;
  if (works({1}) || works({2}) || works({round}) || works({0})) return true;

  std::vector<const Atom*> leaves;
  for (const Dim side : {goal.a, goal.b}) {
    for_each_atom(side, [&](const Atom* atom) {
      if (atom->is_leaf() && std::ranges::count(leaves, atom) == 0) leaves.push_back(atom);
    });
  }
  const auto is_odd_enough = [&](const Atom* leaf) {
    return works({1, leaf, 2}) || works({2, leaf, 1}) || works({2, leaf, 3}) ||
           works({2, leaf, round * round}) || works({round, leaf, 0}) ||
           works({round, leaf, round - 1});
  };
  // A bound on a size is most often broken by the least value that the facts allow it.
  const auto is_least_enough = [&](const Atom* leaf) {
    const auto too_small = [&](int64_t value) { return !Point{2, leaf, value}.meets(facts); };
    const auto values = std::views::iota(0, 1 << 16);
    return !too_small(values.back()) &&
           works({2, leaf, *std::ranges::partition_point(values, too_small)});
  };
  return std::ranges::any_of(leaves, is_odd_enough) || std::ranges::any_of(leaves, is_least_enough);
}

}  // namespace frit
