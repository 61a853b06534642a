#pragma once

// A kernel's variants on one GPU: picks one for each launch, and compiles it on first need.

#include "runtime/backend.h"

namespace frit::cuda {

/// Touches neither the driver nor NVRTC until the first launch or dump.
std::unique_ptr<KernelVariants> make_launcher(int device,
                                              const std::shared_ptr<const Kernel>& kernel,
                                              const std::string& arch,
                                              std::atomic<int64_t>& compiles);

}  // namespace frit::cuda
