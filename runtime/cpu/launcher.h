#pragma once

#include "codegen/cpu/target.h"
#include "runtime/backend.h"

namespace frit::cpu {

/// Compiles a kernel's variants with LLVM as they are needed, and runs them on the CPU's threads.
std::unique_ptr<KernelVariants> make_launcher(const std::shared_ptr<const Kernel>& kernel,
                                              const Target& target, std::atomic<int64_t>& compiles);

}  // namespace frit::cpu
