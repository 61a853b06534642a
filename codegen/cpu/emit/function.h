#pragma once

// From a kernel's loops to an LLVM function that runs a range of items.

#include "codegen/cpu/loops.h"
#include "codegen/cpu/vector/builder.h"

namespace frit::cpu {

/// What a launch must provide.
struct Footprint {
  /// Scratch: this much, and then `kept_bytes` for each of `Control::kept_count` elements.
  int64_t scratch_bytes;
  int64_t kept_bytes;
  /// For rows in segments: how many phases there are, and the workspace for each row of each item.
  int phases;
  int64_t workspace_bytes;
};

/// The function returns 0, or 1 more than the number of a failed check.
struct Emitted {
  std::shared_ptr<Unit> unit;
  std::string name;
  /// The arguments that follow the buffers, in terms of the kernel's `sizes`.
  std::vector<Dim> sizes;
  Footprint footprint;
};

Emitted emit(const Loops& loops, const Target& target, const std::string& name);

}  // namespace frit::cpu
