#include "tests/standin/driver/library.h"

#include "tests/standin/driver/state.h"

namespace standin {

void report_misuse(const char* call, const std::string& text) {
  std::scoped_lock lock(state().mutex);
  report(call, text);
}

CUresult start_library(const char* call, int major) {
  return entry(call, [&] {
    check_unsafe_call();
    if (driver_version() / 1000 < major)
      fail(CUDA_ERROR_NOT_SUPPORTED, "the driver is too old for a library of CUDA {}", major);
  });
}

CUresult submit_gemm(const char* call, CUcontext owner, CUstream on, bool has_workspace,
                     std::function<void()> work) {
  return entry(call, [&] {
    auto& context = *reinterpret_cast<Context*>(owner);
    Stream& stream = stream_of(on);
    if (&current_context() != &context || &stream.context != &context) {
      fail(CUDA_ERROR_INVALID_CONTEXT,
           "the handle is of device {} and its stream of device {}, but device {} is current",
           context.device, stream.context.device, current_context().device);
    }
    if (stream.capture && !has_workspace) ++state().stats.allocations;
    stream.submit({call, [work = std::move(work)] {
                     work();
                     ++state().stats.gemms;
                   }});
  });
}

const std::byte* bytes_to_read(uint64_t address, uint64_t size, int device) {
  Allocation& allocation = state().memory.resolve(address, size, device);
  uint64_t offset = address - allocation.address;
  if (uint64_t good = allocation.shadow.run(offset, size, true); good < size) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS,
         "uninitialised global read at offset {} of an allocation of {} bytes", offset + good,
         allocation.size);
  }
  return allocation.data + offset;
}

std::byte* bytes_to_write(uint64_t address, uint64_t size, int device) {
  Allocation& allocation = state().memory.resolve(address, size, device);
  allocation.shadow.set(address - allocation.address, size, true);
  return allocation.data + (address - allocation.address);
}

}  // namespace standin
