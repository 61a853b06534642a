#pragma once

// The memory traffic of kernels, at nominal sizes.

#include "frontend/sizes/nominal.h"
#include "fusion/kernel/kernel.h"

namespace frit {

/// The bytes that one access touches over the whole of its kernel.
double footprint(const Kernel& kernel, const Instruction& access);
/// The bytes that a kernel reads and writes, if each row stays in cache.
double traffic(const Kernel& kernel);
/// Along how many different axes the accesses that cover all of a kernel are contiguous. Tiles can
/// serve two.
int orders_walked(const Kernel& kernel);

}  // namespace frit
