#pragma once

// Answers "can this happen?" by trying a few small sizes. Most questions that reach isl would
// cost it a millisecond, only to hear that what was asked does not follow.

#include <span>

#include "frontend/sizes/condition.h"

namespace frit {

/// Whether some sizes were found at which all of `facts` hold, and `goal` holds or fails as
/// `outcome` says. Quotients count as free symbols. False shows nothing.
bool has_witness(std::span<const Condition> facts, const Condition& goal, bool outcome);

}  // namespace frit
