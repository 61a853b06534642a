#pragma once

// What is known about a graph's sizes, and what follows from it.
//
// A symbol that the program computes is bound in mid-call, and the facts that mention it are
// checked only then. So symbols have epochs: 0 for those that the inputs bind, then 1, 2, ... in
// the order computed. A question is answered from the facts of its own epoch and earlier ones,
// since code that mentions only early symbols may run before the later checks.

#include <optional>
#include <unordered_map>
#include <vector>

#include "frontend/sizes/condition.h"

namespace frit {

/// What holds at one point of a kernel, beyond the graph's facts.
struct Scope {
  struct Range {
    const Atom* index;
    Dim extent;
  };
  std::vector<Range> ranges;  ///< `0 <= index < extent`, if the question mentions the index.
  std::vector<Condition> conditions;
};

/// Not thread-safe, even where const: answers are cached.
class Facts {
 public:
  void assume(const Condition& condition);

  /// False means "not shown", never "shown false".
  bool proves(const Condition& goal, const Scope& scope = {}) const;
  bool refutes(const Condition& condition) const;
  bool same(Dim a, Dim b) const { return a == b || proves(equal(a, b)); }
  bool same(const Shape& a, const Shape& b) const;
  /// Whether sizes are known that meet the facts and tell the two apart. `!same` is much less: the
  /// prover may give up on what it once showed, when there are more facts.
  bool can_differ(Dim a, Dim b) const;

  /// An equal size in which known equalities are substituted, and atoms decided where they can be.
  Dim simplify(Dim d, const Scope& scope = {}) const;
  Shape simplify(Shape shape) const;

  /// Gives `symbol` the next epoch, unless it has one.
  void declare_computed(Dim symbol);
  /// The latest epoch among the symbols of `d`.
  int epoch(Dim d) const;
  /// The computed symbols; the one at position i has epoch i + 1.
  const std::vector<Dim>& computed() const { return computed_; }

 private:
  Dim substituted(Dim d) const;
  Dim decide(const Atom& atom, const Scope& scope) const;
  bool eliminate(Dim zero);
  std::vector<Condition> relevant_to(const Condition& goal, const Scope& scope) const;

  std::unordered_map<const Atom*, Dim> replacements_;
  std::vector<Condition> conditions_;  ///< The facts that no replacement expresses.
  std::vector<Dim> computed_;
  mutable std::unordered_map<Dim, Dim> simplified_;
  mutable std::unordered_map<std::string, bool> answers_;
};

}  // namespace frit
