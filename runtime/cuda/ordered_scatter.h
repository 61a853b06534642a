#pragma once

// Runs a kernel whose scatters collide so that it gives the same bits in every run.

#include <functional>

#include "runtime/cuda/function.h"

namespace frit::cuda {

using OrderedScatter = std::function<void(const Launch&)>;

OrderedScatter make_ordered_scatter(Gpu& gpu, const Kernel& kernel, const std::string& arch,
                                    Target target, std::atomic<int64_t>& compiles);

}  // namespace frit::cuda
