#pragma once

#include "fusion/plan/plan.h"

namespace frit {

/// The bytes that a plan holds beyond its inputs, at the step where that is most for nominal sizes.
/// It takes every chance to reuse memory, and counts a region's own peak but no array's elements.
Dim peak_bytes(const Plan& plan);

}  // namespace frit
