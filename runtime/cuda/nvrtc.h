#pragma once

// CUDA source to PTX and machine code. It needs no driver.

#include <atomic>
#include <cstdint>
#include <string>

namespace frit::cuda {

struct Target {
  int capability;  ///< 90 for sm_90.
  bool native;     ///< Whether to make machine code. If not, the driver compiles the PTX.
};

/// "sm_90". An architecture that NVRTC does not know is an Error.
Target target_named(const std::string& arch);
/// Machine code if NVRTC knows the GPU, and otherwise PTX for the newest older one that it knows.
Target target_for(int capability);

/// What the assembler reports for machine code.
struct Resources {
  int registers = 0;
  int spilled_bytes = 0;
  int local_bytes = 0;
  int shared_bytes = 0;
};

struct Compiled {
  std::string ptx;
  std::string cubin;
  Resources resources;
};

/// With `line_table`, the machine code says which line of the PTX each instruction comes from.
Compiled compile_source(const std::string& source, Target target, bool line_table = false);

/// What the driver loads: machine code for a native target, and otherwise PTX. It comes from the
/// kernel cache or is compiled, which adds 1 to `compiles`.
std::string image_for(const std::string& source, Target target, std::atomic<int64_t>& compiles);

}  // namespace frit::cuda
