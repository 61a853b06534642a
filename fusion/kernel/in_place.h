#pragma once

// Lets a kernel write a result over an operand that it reads for the last time.

#include <functional>
#include <optional>

#include "fusion/kernel/kernel.h"

namespace frit {

/// Two of a kernel's buffers.
struct InPlace {
  int read, written;
};

/// Marks one pair as `in_place`, among those that are `wanted`, if the kernel's results are the
/// same when the two share their memory. It may change how the kernel reads that operand.
std::optional<InPlace> allow_in_place(Kernel& kernel,
                                      const std::function<bool(int read, int written)>& wanted);

}  // namespace frit
