#pragma once

// Answers "can this happen?" by trying a few small sizes. Each broadcast splits an isl query into
// cases, so a chain of them costs isl milliseconds even where the answer is plainly yes.

#include <span>

#include "frontend/sizes/condition.h"

namespace frit {

/// Whether some sizes were found at which all of `facts` hold, and `goal` holds or fails as
/// `outcome` says. False shows nothing.
bool has_witness(std::span<const Condition> facts, const Condition& goal, bool outcome);

}  // namespace frit
