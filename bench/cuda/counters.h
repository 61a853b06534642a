#pragma once

// What one direction of a program does on CUDA, counted by the stand-in driver and by the
// assembler.

#include <functional>
#include <string>
#include <vector>

#include "codegen/cuda/source.h"
#include "frit/program.h"
#include "fusion/plan/plan.h"
#include "runtime/cuda/nvrtc.h"

namespace frit::bench {

/// With a line table. Each source is compiled once.
const cuda::Compiled& assembled(const cuda::Source& source, const std::string& arch);

struct CudaCounters {
  /// Of the kernel whose buffers are largest.
  std::string variant;
  uint64_t blocks = 0;
  int kernels = 0;

  /// The buffers of each kernel, once.
  double least_bytes = 0;
  /// What the kernels load and store, with a small operand, which a cache holds, counted once.
  double bytes = 0;
  /// The further loads of those operands.
  double cached_bytes = 0;
  /// The share of each 32-byte sector that its request uses.
  double sector_use = 0;
  /// The share of the traffic of large inputs and outputs that is in 16-byte accesses.
  double wide_share = 0;
  uint64_t bank_conflicts = 0;

  /// The most of any variant that ran, on sm_80 or sm_90.
  int registers = 0;
  int spilled_bytes = 0;
  int local_bytes = 0;
};

/// Runs a plan with these options, and gives its outputs.
using Call = std::function<std::vector<Tensor>(const RunOptions&)>;

/// Counts `call`, which runs `plan` on `inputs`.
CudaCounters count_on_cuda(const Plan& plan, const std::vector<Tensor>& inputs, const Call& call);

/// Of the kernel whose buffers are largest.
struct CudaInstructions {
  std::string variant;
  double bytes = 0;
  /// On sm_90. Each that a warp issues counts for all 32 lanes, busy or not.
  double instructions = 0;
  bool spills = false;
};

/// Counts `call`, which runs `plan` as compiled for sm_90.
CudaInstructions count_instructions(const Plan& plan, const Call& call);

}  // namespace frit::bench
