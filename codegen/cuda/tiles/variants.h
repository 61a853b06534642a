#pragma once

#include <memory>

#include "codegen/cuda/source.h"
#include "codegen/variant_table.h"

namespace frit::cuda {

/// The first compute capability whose tensor cores sweeps use.
constexpr int least_capability_for_sweeps = 80;

/// One variant for each of a few depths. A launch that none takes leaves the work to the stages.
VariantTable<Source> variants_of_sweep(const std::shared_ptr<const Kernel>& sweep, int capability);

}  // namespace frit::cuda
