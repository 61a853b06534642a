#pragma once

// A plan that is ready to run. call.h runs it.

#include <functional>

#include "frit/program.h"
#include "fusion/plan/plan.h"
#include "runtime/backend.h"
#include "runtime/exec/host_value.h"

namespace frit {

/// A plan with the code for each of its kernels.
struct Runnable {
  const Plan* plan = nullptr;
  Backend* backend = nullptr;
  Device device;
  std::vector<KernelVariants*> kernels;
  std::vector<Runnable> regions{};
};

/// Sees each buffer once a step has written to it, with the name of that step.
using Observer =
    std::function<void(const std::string& step, const Buffer& buffer, const Tensor& tensor)>;

}  // namespace frit
