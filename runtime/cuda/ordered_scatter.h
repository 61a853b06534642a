#pragma once

// Runs a kernel whose scatters collide so that it gives the same bits in every run.

#include "codegen/cuda/scatter_log.h"
#include "runtime/cuda/function.h"

namespace frit::cuda {

class OrderedScatter {
 public:
  OrderedScatter(Gpu& gpu, const Kernel& kernel, const std::string& arch, Target target,
                 std::atomic<int64_t>& compiles);

  void launch(const Launch& launch) const;

 private:
  struct Replay {
    int buffer;
    /// The log's entries and width, and then the target's shape.
    SizeList sizes;
    std::unique_ptr<Function> function;
  };

  void sort(const Launch& launch, void* places, int64_t entries) const;
  void replay(const Launch& launch, const Replay& log,
              std::span<const BufferArgument> logged) const;

  Gpu& gpu_;
  std::shared_ptr<const Kernel> logging_;
  std::unique_ptr<KernelVariants> launcher_;
  std::unique_ptr<Function> sort_;
  std::vector<Replay> replays_;
};

}  // namespace frit::cuda
