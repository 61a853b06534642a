#pragma once

#include <cuda.h>

#include <string_view>

#include "frit/tensor.h"

namespace frit::bench {

#define BENCH_QUOTED(name) #name
// NVIDIA's headers define many names as macros for a versioned one, and that is the one looked up.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define BENCH_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(symbol(BENCH_QUOTED(name)))
// NOLINTEND(bugprone-macro-parentheses)

/// The calls of the CUDA driver that timing needs. While one lives, the context that frit uses for
/// the device is current. With no such device, it fails as frit does.
class Gpu {
 private:
  void* symbol(const char* name) const;
  void* library_;

 public:
  explicit Gpu(Device device);
  ~Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  /// Turns a failure into an Error.
  void check(CUresult result, std::string_view action) const;

  CUdevice handle = 0;
  BENCH_IMPORT(cuGetErrorString);
  BENCH_IMPORT(cuDeviceGet);
  BENCH_IMPORT(cuDeviceGetAttribute);
  BENCH_IMPORT(cuDevicePrimaryCtxRetain);
  BENCH_IMPORT(cuCtxPushCurrent);
  BENCH_IMPORT(cuCtxPopCurrent);
  BENCH_IMPORT(cuMemsetD8Async);
  BENCH_IMPORT(cuMemcpyDtoDAsync);
  BENCH_IMPORT(cuEventCreate);
  BENCH_IMPORT(cuEventDestroy);
  BENCH_IMPORT(cuEventRecord);
  BENCH_IMPORT(cuEventElapsedTime);
};

}  // namespace frit::bench
