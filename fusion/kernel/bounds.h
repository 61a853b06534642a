#pragma once

#include <string>
#include <vector>

#include "frontend/sizes/facts.h"
#include "fusion/kernel/kernel.h"

namespace frit {

struct BoundsProof {
  int instruction;
  /// Empty if the access is in bounds for all sizes, and otherwise what could not be shown.
  std::string gap;
};

/// Tries to prove each access in bounds, axis by axis, from the ranges of the kernel's indices, the
/// access's predicate and the graph's facts.
std::vector<BoundsProof> prove_bounds(const Kernel& kernel, const Facts& facts);
/// The `gap` of the one access at position `at`.
std::string bounds_gap(const Kernel& kernel, int at, const Facts& facts);

}  // namespace frit
