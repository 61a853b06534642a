#include "bench/native/gpu.h"

#include <dlfcn.h>

#include "support/fail.h"

namespace frit::bench {
namespace {

void* driver_for(Device device) {
  Tensor::empty(u8, {1}, device);  // frit loads the driver, and starts the GPU.
  return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
}

}  // namespace

Gpu::Gpu(Device device) : library_(driver_for(device)) {
  CUcontext context = nullptr;
  check(cuDeviceGet(&handle, device.index), "find the device");
  check(cuDevicePrimaryCtxRetain(&context, handle), "find the context");
  check(cuCtxPushCurrent(context), "enter the context");
}

Gpu::~Gpu() {
  CUcontext context = nullptr;
  cuCtxPopCurrent(&context);
}

void* Gpu::symbol(const char* name) const {
  void* address = dlsym(library_, name);
  if (address == nullptr) fail("libcuda.so.1 has no {}", name);
  return address;
}

void Gpu::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  fail("CUDA could not {}: {}", action, text != nullptr ? text : "an unknown error");
}

}  // namespace frit::bench
