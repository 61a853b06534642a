#pragma once

#include "codegen/cpu/target.h"
#include "runtime/backend.h"

namespace frit::cpu {

/// Picks, compiles and runs a kernel's variants.
std::unique_ptr<KernelVariants> make_variants(const std::shared_ptr<const Kernel>& kernel,
                                              const Target& target, std::atomic<int64_t>& compiles);

}  // namespace frit::cpu
