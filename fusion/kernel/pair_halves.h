#pragma once

#include "fusion/kernel/kernel.h"

namespace frit {

/// Where a pointwise kernel reads each half of its last axis for the other, as in a rotation, one
/// point takes both halves. This is exact, and changes nothing where it does not apply.
Kernel pair_halves(const Kernel& kernel);

}  // namespace frit
