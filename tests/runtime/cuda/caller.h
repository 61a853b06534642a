#pragma once

#include "runtime/cuda/driver.h"
#include "tests/runtime/cuda/harness.h"

namespace frit::test {

/// What a caller of frit does with the driver itself.
struct Caller {
  cuda::Library library{(gpu(), std::vector<std::string>{"libcuda.so.1"})};
  FRIT_IMPORT(cuDevicePrimaryCtxRetain);
  FRIT_IMPORT(cuCtxGetCurrent);
  FRIT_IMPORT(cuCtxSetCurrent);
  FRIT_IMPORT(cuStreamCreate);
  FRIT_IMPORT(cuStreamDestroy);
  FRIT_IMPORT(cuMemHostAlloc);
  FRIT_IMPORT(cuMemFreeHost);
  FRIT_IMPORT(cuStreamSynchronize);
  FRIT_IMPORT(cuStreamBeginCapture);
  FRIT_IMPORT(cuStreamEndCapture);
  FRIT_IMPORT(cuGraphGetNodes);
  FRIT_IMPORT(cuGraphInstantiateWithFlags);
  FRIT_IMPORT(cuGraphLaunch);
  FRIT_IMPORT(cuGraphDestroy);
  FRIT_IMPORT(cuGraphExecDestroy);

  Caller() {
    synchronize(gpu());
    CUcontext context = nullptr;
    cuda::check(cuDevicePrimaryCtxRetain(&context, 0), "retain");
    cuda::check(cuCtxSetCurrent(context), "select");
  }
  Caller(const Caller&) = delete;
  ~Caller() { cuCtxSetCurrent(nullptr); }
};

}  // namespace frit::test
