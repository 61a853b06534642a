#pragma once

#include "runtime/cuda/function.h"

namespace frit::cuda {

/// Holds one GPU's sorting kernels, each compiled on first use.
class Sorter {
 public:
  void sort(Gpu& gpu, const Sorting& sorting, Stream stream);

 private:
  const Function& function_for(Gpu& gpu, DType dtype);

  Mutex mutex_;
  std::map<DType, Function> functions_;
  std::atomic<int64_t> compiles_;
};

}  // namespace frit::cuda
