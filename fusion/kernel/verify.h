#pragma once

#include "fusion/kernel/kernel.h"

namespace frit {

/// Throws InternalError unless the kernel is well formed, as kernel.h describes.
void verify(const Kernel& kernel);

}  // namespace frit
