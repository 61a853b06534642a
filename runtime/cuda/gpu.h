#pragma once

// One GPU: its primary context, its memory pool and its record of failed checks.

#include <memory>
#include <string>

#include "frit/tensor.h"
#include "frontend/mutex.h"
#include "runtime/cuda/driver.h"

namespace frit::cuda {

/// Lives as long as the process. Any number of threads may use it at once.
class Gpu {
 public:
  /// Starts the device on first use. An Error if there is no such device.
  static Gpu& at(int index);
  /// Null if the device has not been started.
  static Gpu* started(int index);

  /// Makes the primary context current, and then restores the caller's.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    ~Current();
  };

  int index() const { return index_; }
  /// 90 for sm_90.
  int capability() const { return capability_; }

  /// The memory is freed in the order of `stream`, which must outlive it.
  std::shared_ptr<void> allocate(size_t bytes, Stream stream);
  void empty_pool();
  void wait(Stream stream);

  /// Where kernels report a failed check, with the address of their Kernel.
  CUdeviceptr fault_record() const { return fault_address_; }
  void raise_known_fault();
  /// Waits for all streams. Afterwards no launch so far needs its module or its Kernel.
  void retire_launches();

 private:
  explicit Gpu(int index);
  void collect_fault();

  /// The `Fault` of the generated source.
  struct Fault {
    int claimed, ready;
    int64_t kernel, number, value, size;
  };

  int index_;
  int capability_ = 0;
  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  Fault* fault_ = nullptr;
  CUdeviceptr fault_address_ = 0;
  Mutex fault_mutex_;
  std::string fault_message_;
};

}  // namespace frit::cuda
