#pragma once

// From a kernel's loops to an LLVM function that runs a range of items.

#include "codegen/cpu/loops.h"
#include "codegen/cpu/vector/builder.h"

namespace frit::cpu {

/// The function returns 0, or 1 more than the number of a failed check.
struct Emitted {
  std::shared_ptr<Unit> unit;
  std::string name;
  /// The arguments that follow the buffers, in terms of the kernel's `sizes`.
  std::vector<Dim> sizes;
  /// Scratch: this much, and then `kept_bytes` for each of `Control::kept_count` elements.
  int64_t scratch_bytes = 0;
  int64_t kept_bytes = 0;
  /// For rows in segments: how many phases there are, and the workspace for each row of each item.
  int phases = 1;
  int64_t workspace_bytes = 0;
};

Emitted emit(const Loops& loops, const Target& target);

}  // namespace frit::cpu
