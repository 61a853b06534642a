// What the stand-in cuBLAS needs from the stand-in driver, beyond the public calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "tests/standin/fault.h"

#pragma GCC visibility push(default)
namespace standin {

// Reports a mistake in a library call, as the driver does for its own.
void report_misuse(const char* call, const std::string& text);

// Starting a library allocates memory, and needs a driver of its major version or a later one.
CUresult start_library(const char* call, int major);

// Queues a matrix product. `owner`, the context of the handle, must be current and own the stream.
// Without a workspace, a captured product counts as an allocation, since cuBLAS may add one.
CUresult submit_gemm(const char* call, CUcontext owner, CUstream on, bool has_workspace,
                     std::function<void()> work);

// For queued work only. These check a range of the device's memory and give its bytes.
const std::byte* bytes_to_read(uint64_t address, uint64_t size, int device);
std::byte* bytes_to_write(uint64_t address, uint64_t size, int device);

}  // namespace standin
#pragma GCC visibility pop
