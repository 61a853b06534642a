#pragma once

#include "frontend/sizes/facts.h"
#include "fusion/kernel/kernel.h"

namespace frit {

/// What does not vary along the reduced axes is done once for each row, even an empty one. If only
/// the row's points need it, its index may then mean nothing. So each such check, and each such
/// load that is not proved in bounds, is made only where the row has a point.
Kernel guard_empty_rows(const Kernel& kernel, const Facts& facts);

}  // namespace frit
