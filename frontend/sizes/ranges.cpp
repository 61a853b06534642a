#include "frontend/sizes/ranges.h"

#include <algorithm>

#include "frit/error.h"

namespace frit {
namespace {

using Kind = Atom::Kind;

// Whether `d` is negative at some corner of the ranges, for one choice of sizes. Most questions
// have the answer no, and a few evaluations cost far less than a search for a proof that must fail.
bool has_negative_corner(Dim d, const Scope& scope) {
  constexpr uint64_t even_axes = 0x5555555555555555;
  for (const uint64_t far_ends : {~uint64_t{0}, uint64_t{0}, even_axes, ~even_axes}) {
    bool exists = true;
    const std::function<int64_t(const Atom*)> value_of = [&](const Atom* leaf) -> int64_t {
      if (leaf->kind != Kind::index) return 2 + static_cast<int64_t>(leaf->hash >> 32) % 29;
      const auto range = std::ranges::find(scope.ranges, leaf, &Scope::Range::index);
      if (range == scope.ranges.end() || (far_ends >> (range - scope.ranges.begin()) % 64 & 1) == 0)
        return 0;
      return evaluate_leaves(range->extent, value_of) - 1;
    };
    try {
      for (const Scope::Range& range : scope.ranges)
        exists &= evaluate_leaves(range.extent, value_of) > 0;
      if (exists && evaluate_leaves(d, value_of) < 0) return true;
    } catch (const Error&) {
      return false;  // A size overflowed.
    }
  }
  return false;
}

// Replaces one atom at a time by the bound that makes the expression smallest.
class Bounder {
 public:
  explicit Bounder(const Scope& scope) : scope_(scope) {}

  bool nonnegative(Dim d) {
    if (plainly_nonnegative(d)) return true;
    if (d.constant() || --fuel_ < 0 || has_negative_corner(d, scope_)) return false;
    // Compound atoms go first: their bounds mention indices, which may then cancel.
    for (const bool compound : {true, false}) {
      for (const Term& term : terms_of(d)) {
        for (const Atom* atom : term.factors) {
          if (compound ? atom->is_leaf() : atom->kind != Kind::index) continue;
          const auto linear = split_linear(d, atom);
          if (linear && bounded(*atom, linear->slope, linear->rest)) return true;
        }
      }
    }
    // An index exists, so its extent is at least 1.
    return std::ranges::any_of(scope_.ranges, [&](const Scope::Range& range) {
      return plainly_nonnegative(d - range.extent + 1) || divides_an_extent(d + 1, range.extent);
    });
  }

 private:
  static bool divides_an_extent(Dim d, Dim extent) {
    return plainly_nonnegative(d) && !d.constant() && extent != 0 && extent % d == 0;
  }

  // Whether `slope * atom + rest >= 0`.
  bool bounded(const Atom& atom, Dim slope, Dim rest) {
    const bool rising = plainly_nonnegative(slope);
    if (!rising && !plainly_nonnegative(-slope)) return false;
    const auto at = [&](Dim bound) { return nonnegative(slope * bound + rest); };
    const auto [a, b] = std::pair(atom.a, atom.b);
    switch (atom.kind) {
      case Kind::index: {
        if (rising) return at(0);
        const auto range = std::ranges::find(scope_.ranges, &atom, &Scope::Range::index);
        return range != scope_.ranges.end() && at(range->extent - 1);
      }
      case Kind::mod: return nonnegative(b - 1) && at(rising ? Dim(0) : b - 1);
      case Kind::floordiv:
        if (rising && atom.nonnegative && at(0)) return true;
        if (!nonnegative(b - 1)) return false;
        if (slope == 1) return nonnegative(a + rest * b);
        if (slope == -1) return nonnegative((rest + 1) * b - 1 - a);
        return nonnegative(slope * (rising ? a - b + 1 : a) + rest * b);
      case Kind::min: return rising ? at(a) && at(b) : at(a) || at(b);
      case Kind::max: return rising ? at(a) || at(b) : at(a) && at(b);
      case Kind::broadcast: return at(a) && at(b);
      case Kind::symbol:
      case Kind::quotient: break;
    }
    return false;
  }

  const Scope& scope_;
  int fuel_ = 60;
};

int count_divisions(Dim d) {
  int count = 0;
  for_each_atom(d, [&](const Atom* atom) {
    count += static_cast<int>(atom->kind == Kind::floordiv || atom->kind == Kind::mod);
  });
  return count;
}

}  // namespace

bool nonnegative_in_range(Dim d, const Scope& scope) { return Bounder(scope).nonnegative(d); }

Dim divide_in_range(Kind kind, Dim a, Dim b, const Scope& scope) {
  const auto within = [&](Dim d, Dim limit) {
    return nonnegative_in_range(d, scope) && nonnegative_in_range(limit - 1 - d, scope);
  };
  const Dim plain = combine(kind, a, b);
  if (count_divisions(plain) == 0 || b == 0 || b == 1) return plain;

  // With a = step * high + low, 0 <= low < step, and b a multiple of step, `low` cannot carry.
  std::vector<Dim> steps = {b};
  for (Term term : terms_of(a)) {
    std::erase_if(term.factors, [](const Atom* atom) { return atom->kind == Kind::index; });
    const Dim step = to_dim(term);
    if (step != 1 && step != b && plainly_nonnegative(step) && b % step == 0) steps.push_back(step);
  }
  for (const Dim step : steps) {
    const Dim high = map_atoms(a / step, [&](const Atom* atom) {
      return mentions(a, to_dim(atom)) || atom->kind != Kind::floordiv ? to_dim(atom) : Dim(0);
    });
    // A negative constant borrows from `high`, so the split is also tried without that.
    for (const Dim upper : {high, high - offset_of(high)}) {
      const Dim low = a - upper * step;
      if ((upper == 0 && step != b) || !within(low, step)) continue;
      if (step != b && !nonnegative_in_range(b, scope)) return plain;
      const Dim above = divide_in_range(kind, upper, b / step, scope);
      return kind == Kind::floordiv ? above : above * step + low;
    }
  }
  return plain;
}

Dim rejoin_split_index(Dim d) {
  for (const Term& term : terms_of(d)) {
    for (const Atom* atom : term.factors) {
      const auto linear = atom->kind == Kind::mod ? split_linear(d, atom) : std::nullopt;
      if (!linear) continue;
      const Dim joined = linear->slope * (atom->a - atom->b * (atom->a / atom->b)) + linear->rest;
      if (count_divisions(joined) < count_divisions(d)) return rejoin_split_index(joined);
    }
  }
  return d;
}

}  // namespace frit
