#pragma once

// The records in which a GPU's kernels report a failed check.

#include <string>

#include "fusion/kernel/kernel.h"
#include "runtime/cuda/driver.h"
#include "support/mutex.h"

namespace frit::cuda {

/// What a launch of `kernel` reports itself as: a Kernel with only its checks and their messages.
/// It lives as long as the process, since a CUDA graph may repeat the launch at any time. Kernels
/// that come from the same lines of source share one.
const Kernel* reporter_for(const Kernel& kernel);

/// Any number of threads may use it at once.
class Faults {
 public:
  /// This and `raise` need the GPU's context to be current.
  void start();
  /// A fatal record makes the kernel that fills it fail an assertion.
  CUdeviceptr record(bool fatal) const { return address_ + (fatal ? sizeof(Record) : 0); }
  bool any() const;
  /// Throws the Error for a filled record, once, after a wait for all streams.
  void raise();

 private:
  /// The `Fault` of the generated source.
  struct Record {
    int claimed, ready;
    int64_t kernel, number, value, size, fatal;
  };

  Record* records_ = nullptr;
  CUdeviceptr address_ = 0;
  Mutex mutex_;
};

}  // namespace frit::cuda
