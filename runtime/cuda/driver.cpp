#include "runtime/cuda/driver.h"

#include "support/fail.h"

namespace frit::cuda {
namespace {

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", text, name);
}

const Driver* load() {
  const Library library({"libcuda.so.1"});
  if (!library.loaded())
    fail("CUDA is not available: no NVIDIA driver is installed (libcuda.so.1 was not found)");
  if (toolkit_versions().empty())
    fail("CUDA is not available: the NVIDIA driver is older than 525, the first to run CUDA 12");
  const Driver api{library};
  const CUresult result = api.cuInit(0);
  if (result == CUDA_ERROR_STUB_LIBRARY)
    fail("CUDA is not available: libcuda.so.1 is the toolkit's stub, not an NVIDIA driver");
  if (result == CUDA_ERROR_NO_DEVICE) fail("CUDA is not available: the driver sees no GPU");
  if (result != CUDA_SUCCESS) fail("CUDA is not available: {}", describe(api, result));
  return new Driver(api);
}

}  // namespace

const Driver& driver() {
  static const Driver* const api = load();
  return *api;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_ERROR_NOT_INITIALIZED && driver().process != getpid())
    fail("CUDA could not {}: it does not work in a forked child; spawn the process instead",
         action);
  if (result != CUDA_SUCCESS) fail("CUDA could not {}: {}", action, describe(driver(), result));
}

}  // namespace frit::cuda
