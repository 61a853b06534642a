#pragma once

// One variant of a kernel, loaded on a GPU.

#include "codegen/cuda/source.h"
#include "runtime/backend.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/nvrtc.h"

namespace frit::cuda {

class Function {
 public:
  Function(Gpu& gpu, Source source, Target target, std::atomic<int64_t>& compiles);
  Function(const Function&) = delete;
  /// The code is unloaded once its launches are known to be over, and never if a graph has one.
  ~Function();

  /// Gives whether it split the rows, which takes several launches. `reporter` is from
  /// `reporter_for`.
  bool launch(const Launch& launch, const Kernel* reporter = nullptr) const;

 private:
  void note_use(Stream stream) const;

  Gpu& gpu_;
  Source source_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  mutable Mutex mutex_;
  mutable std::set<Stream> streams_;
  mutable bool captured_ = false;
};

}  // namespace frit::cuda
