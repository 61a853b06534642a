#pragma once

// What is known about a graph's sizes, and what follows from it.
//
// No question costs more in a larger graph. An equality is solved for one of its atoms, which is
// replaced from then on, so that a model's many layers have the facts of one. A size that is still
// too large gets a name. A question goes to the normal form, then to ranges, then to a search for a
// counter-example, and last to isl, which sees only the nearest facts and has a budget.
//
// A symbol that the program computes is bound in mid-call, and the facts that mention it are
// checked only then. So symbols have epochs: 0 for those that the inputs bind, then 1, 2, ... in
// the order computed. A question is answered from the facts of its own epoch and earlier ones,
// since code that mentions only early symbols may run before the later checks.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "frontend/sizes/condition.h"

namespace frit {

/// What holds at one point of a kernel, beyond the graph's facts.
struct Scope {
  struct Range {
    const Atom* index;
    Dim extent;
    friend bool operator==(const Range&, const Range&) = default;
  };
  std::vector<Range> ranges;  ///< `0 <= index < extent`, if the question mentions the index.
  std::vector<Condition> conditions;
  friend bool operator==(const Scope&, const Scope&) = default;
};

/// Not thread-safe, even where const: answers are cached.
class Facts {
 public:
  /// Gives false if the facts now plainly contradict each other.
  bool assume(const Condition& condition);

  /// False means "not shown", never "shown false".
  bool proves(const Condition& goal, const Scope& scope = {}) const;
  bool refutes(const Condition& condition) const;
  bool same(Dim a, Dim b) const { return a == b || proves(equal(a, b)); }
  bool same(const Shape& a, const Shape& b) const;
  /// Whether sizes are known that meet the facts and tell the two apart. `!same` is much less.
  bool can_differ(Dim a, Dim b) const;
  /// Adds one op's share to isl's budget.
  void earn() { budget_ += 1; }
  /// Lets isl be asked again what it could not show from fewer facts.
  void reconsider() { unproved_.clear(); }

  /// An equal size in which known equalities are substituted, and atoms decided where they can be.
  Dim simplify(Dim d, const Scope& scope = {}) const;
  Shape simplify(Shape shape) const;
  /// `extent`, which cannot be negative, if it is small. Otherwise a simpler form of it, or a name.
  Dim shortened(Dim extent) const;
  Dim named(Dim extent) const { return own_quotient(extent, 1); }
  /// Where each of these extents starts if they lie end to end, and then where the last one ends.
  Shape running_sums(const Shape& extents) const;

  /// Gives `symbol` the next epoch, unless it has one.
  void declare_computed(Dim symbol);
  /// The latest epoch among the symbols of `d`.
  int epoch(Dim d) const;
  int epoch(const Condition& c) const { return std::max(epoch(c.a), epoch(c.b)); }
  /// The computed symbols; the one at position i has epoch i + 1.
  const std::vector<Dim>& computed() const { return computed_; }

 private:
  struct Fact {
    Condition condition;
    int epoch;
    bool defines = false;  ///< Whether it equates an atom that is replaced with its replacement.
    bool stale = false;    ///< Whether it has been restated without some atom that was replaced.
  };
  struct Question {
    Condition condition;
    Scope scope;
    friend bool operator==(const Question&, const Question&) = default;
  };
  struct QuestionHash {
    size_t operator()(const Question& question) const;
  };
  /// What is cached stays true, but may have become improvable if there are newer facts.
  template <class T>
  struct Cached {
    T value;
    int version;
  };

  // In equalities.cpp.
  bool absorb(const Condition& condition);
  void record(const Condition& condition, bool defines = false);
  bool eliminate(Dim zero);
  bool eliminate_remainder(Dim zero);
  void replace(const Atom* atom, Dim by);
  Dim own_quotient(Dim a, Dim b) const;

  // In substitution.cpp.
  Dim substituted(Dim d) const;
  Dim substituted(const Atom& atom) const;
  Dim decide(const Atom& atom, const Scope& scope) const;
  Dim unfolded(Dim d) const;

  bool is_evident(const Condition& asked) const;
  bool search(const Condition& asked, const Scope& scope) const;
  using Index = std::unordered_map<Dim, std::vector<int>>;
  std::vector<Condition> nearest_to(const Condition& goal, const Scope& scope, const Index& index,
                                    size_t most) const;

  mutable std::unordered_map<const Atom*, Dim> replacements_;
  /// The quotients that stand for themselves. Any other is worked out again when it is first seen.
  mutable std::unordered_set<const Atom*> own_;
  std::vector<Fact> facts_;
  Index uses_;                            ///< The facts that mention each atom.
  Index links_;                           ///< The facts that have each of isl's variables.
  std::unordered_set<Condition> stated_;  ///< Each with 0 on its right.
  std::vector<Fact> pending_;
  std::vector<Dim> computed_;
  mutable std::unordered_map<const Atom*, int> epochs_;

  int version_ = 0;
  mutable int budget_ = 800;  ///< As isl_prover.h counts it.
  mutable std::unordered_map<Dim, Cached<Dim>> simplified_;
  mutable std::unordered_map<Question, Cached<Dim>, QuestionHash> simplified_in_scope_;
  mutable std::unordered_map<Question, Cached<bool>, QuestionHash> answers_;
  /// What isl could not show, with the number of facts that were about its variables alone.
  mutable std::unordered_map<Question, size_t, QuestionHash> unproved_;
};

/// Sizes up to this weight are left as they are written. Work on a size is about its square.
constexpr int most_weight = 20;

/// `scope` without the ranges that a question about `a` and `b` may not rely on.
Scope narrowed(const Scope& scope, Dim a, Dim b = 0);

}  // namespace frit
