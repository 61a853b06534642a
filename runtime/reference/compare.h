#pragma once

// Judges a result against the reference. Each element may be off by twice its error bound (see
// error_bounds.h), since the reference rounds too. NaN and the infinities must match, and so must
// integers that no rounded float decides. The sign of a zero is not judged.

#include "runtime/reference/reference.h"

namespace frit::reference {

struct Comparison {
  /// Whether no element is wrong. That means little unless the comparison is `conclusive`.
  bool agrees = true;
  int64_t wrong = 0;
  /// Elements whose bounds are too loose to judge them; see looseness.h.
  int64_t undecided = 0;
  /// Whether at least half of the elements were judged.
  bool conclusive = true;
  /// Over the judged elements at which both sides are finite.
  double largest_error = 0;
  /// One line: the verdict, and the element that is furthest off for what it is allowed.
  std::string summary;

  bool passes() const { return agrees && conclusive; }
};

Comparison compare(const Tensor& got, const Estimate& wanted);

/// Compares each of the `outputs` that a program gave for `inputs`. Summaries begin with the name.
std::vector<Comparison> check(const Graph& graph, const std::vector<Tensor>& inputs,
                              const Outputs& outputs, int64_t max_iterations = INT64_MAX);

}  // namespace frit::reference
