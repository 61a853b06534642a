#pragma once

// The CUDA Driver API.

#include <cuda.h>
#include <unistd.h>

#include <string_view>

#include "runtime/cuda/library.h"

namespace frit::cuda {

struct Driver {
  Library library;
  /// The one that started it. It does not work in a forked child.
  pid_t process = getpid();

  FRIT_IMPORT(cuInit);
  FRIT_IMPORT(cuGetErrorName);
  FRIT_IMPORT(cuGetErrorString);
  FRIT_IMPORT(cuDeviceGetCount);
  FRIT_IMPORT(cuDeviceGet);
  FRIT_IMPORT(cuDeviceGetAttribute);
  FRIT_IMPORT(cuDevicePrimaryCtxRetain);
  FRIT_IMPORT(cuCtxPushCurrent);
  FRIT_IMPORT(cuCtxPopCurrent);
  FRIT_IMPORT(cuCtxSynchronize);
  FRIT_IMPORT(cuStreamSynchronize);
  FRIT_IMPORT(cuStreamIsCapturing);
  FRIT_IMPORT(cuThreadExchangeStreamCaptureMode);
  FRIT_IMPORT(cuModuleLoadData);
  FRIT_IMPORT(cuModuleGetFunction);
  FRIT_IMPORT(cuModuleUnload);
  FRIT_IMPORT(cuFuncSetAttribute);
  FRIT_IMPORT(cuLaunchKernel);
  FRIT_IMPORT(cuMemPoolCreate);
  FRIT_IMPORT(cuMemPoolSetAttribute);
  FRIT_IMPORT(cuMemPoolTrimTo);
  FRIT_IMPORT(cuMemAllocFromPoolAsync);
  FRIT_IMPORT(cuMemFreeAsync);
  FRIT_IMPORT(cuMemFree);
  FRIT_IMPORT(cuMemGetInfo);
  FRIT_IMPORT(cuMemHostAlloc);
  FRIT_IMPORT(cuMemHostGetDevicePointer);
  FRIT_IMPORT(cuPointerGetAttributes);
  FRIT_IMPORT(cuMemcpyHtoDAsync);
  FRIT_IMPORT(cuMemcpyDtoHAsync);
  FRIT_IMPORT(cuMemsetD8Async);
  FRIT_IMPORT(cuMemsetD32Async);
};

/// The initialised driver. With no driver or no GPU, an Error of one sentence.
const Driver& driver();

/// Turns a failure into an Error: "CUDA could not <action>: ...".
void check(CUresult result, std::string_view action);

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

}  // namespace frit::cuda
