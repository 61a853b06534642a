#pragma once

// One variant of a kernel, loaded on a GPU.

#include "codegen/cuda/sizes.h"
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
  /// No launch of it may still be running.
  ~Function();

  /// `sizes` has a value for each symbol. A split row takes several launches.
  void launch(const Launch& launch, std::span<const int64_t> sizes, const Choice& choice) const;

 private:
  Gpu& gpu_;
  Source source_;
  SizeList sizes_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

}  // namespace frit::cuda
