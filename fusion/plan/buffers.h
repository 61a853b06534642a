#pragma once

// Buffer assignment: when each buffer gets memory and gives it up, which buffers share theirs, and
// which of them live in an input that is updated.

#include "fusion/plan/plan.h"

namespace frit {

/// Adds those steps to the plan of `roots`, and marks the kernels that work in place.
Plan assign_buffers(Plan plan, const Roots& roots);

}  // namespace frit
