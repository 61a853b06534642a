#pragma once

// Sizes as a back end sees them: what the host computes once, times what varies between points.

#include <vector>

#include "frontend/sizes/polynomial.h"

namespace frit {

/// Whether it mentions no index, and so has one value for a whole launch.
bool is_invariant(Dim size);

struct Monomial {
  Dim coefficient;                     ///< Invariant.
  std::vector<const Atom*> variables;  ///< Each mentions an index.
};

/// Their sum is `size`, and no two have the same variables.
std::vector<Monomial> monomials_of(Dim size);

}  // namespace frit
