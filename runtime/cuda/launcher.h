#pragma once

// A kernel's variants on one GPU: compiles each with NVRTC on first need, and launches it.

#include "runtime/backend.h"

namespace frit::cuda {

/// Touches neither the driver nor NVRTC until the first launch or dump.
std::unique_ptr<KernelVariants> make_launcher(int device,
                                              const std::shared_ptr<const Kernel>& kernel,
                                              const std::string& arch,
                                              std::atomic<int64_t>& compiles);

}  // namespace frit::cuda
