#pragma once

// Chooses, for each value that several walks over a row need, whether to keep it or recompute it.

#include <functional>
#include <vector>

#include "fusion/kernel/kernel.h"

namespace frit {

/// A target's prices, in any one unit.
struct KeepingCosts {
  /// Of one instruction that varies along the row, given its inputs.
  std::function<int(const Instruction&)> compute;
  /// Of putting a value aside and fetching it again.
  int keep;
  /// Values that are put aside before the first walk, and so are never computed by one.
  std::vector<int> given{};
};

/// One loop over the points of a row.
struct Walk {
  std::vector<int> body;
  /// The values of `body` that later walks fetch.
  std::vector<int> keeps{};
};

/// A walk for each list of goals, in order. A value is kept if computing it afresh from memory,
/// with all that it needs, would cost at least as much.
std::vector<Walk> plan_walks(const Kernel& kernel, const std::vector<std::vector<int>>& goals,
                             const KeepingCosts& costs);

}  // namespace frit
