#pragma once

// One variant of a kernel, loaded on a GPU.

#include "codegen/cuda/index_bounds.h"
#include "codegen/cuda/variants.h"
#include "runtime/backend.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/nvrtc.h"

namespace frit::cuda {

class Function {
 public:
  /// `symbols` are those that the source's arguments mention.
  Function(Gpu& gpu, Source source, std::span<const Dim> symbols, Target target,
           std::atomic<int64_t>& compiles);
  Function(const Function&) = delete;
  /// The code is unloaded once its launches are known to be over, and never if a graph has one.
  ~Function();

  /// `sizes` has a value for each symbol. A split row takes several launches. `reporter` is
  /// from `reporter_for`.
  void launch(const Launch& launch, std::span<const int64_t> sizes, const Choice& choice,
              const Kernel* reporter) const;

 private:
  void note_use(Stream stream) const;

  Gpu& gpu_;
  Source source_;
  SizeList sizes_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  mutable Mutex mutex_;
  mutable std::set<Stream> streams_;
  mutable bool captured_ = false;
};

}  // namespace frit::cuda
