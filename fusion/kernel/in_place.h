#pragma once

// Lets a kernel write a result over an operand that it reads for the last time.

#include "fusion/kernel/kernel.h"

namespace frit {

/// Two of a kernel's buffers.
struct InPlace {
  int read, written;
};

/// Whether the two have as many bytes, and neither is in a pair yet.
bool may_pair(const Kernel& kernel, InPlace pair);

/// Marks both as `in_place`, if the kernel's results are the same when they share their memory. It
/// may change how the kernel reads that operand.
bool allow_in_place(Kernel& kernel, InPlace pair);

}  // namespace frit
