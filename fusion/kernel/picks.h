#pragma once

#include "fusion/kernel/kernel.h"

namespace frit {

/// A load of one element of a row that a pass reads anyway, such as the logit of a label, becomes a
/// reduction that selects it. This is exact, and changes nothing where it does not apply.
Kernel pick_from_rows(const Kernel& kernel, int only_buffer = none);

}  // namespace frit
