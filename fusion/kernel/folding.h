#pragma once

// The rewrites of a kernel's instructions.

#include "fusion/kernel/builder.h"
#include "fusion/rewrite/driver.h"

namespace frit {

/// Folds what inlining has exposed. Exact for every input.
RewriteReport simplify(Kernel& kernel, const RewriteLimits& limits);

/// The value of an i64 instruction as a size, if it is plain index arithmetic.
std::optional<Dim> as_size(const Kernel& kernel, int at);

/// Bounds that hold at every point, as after a clamp.
struct Extremes {
  int64_t least, most;
};
std::optional<Extremes> extremes_of(const Kernel& kernel, int at);

}  // namespace frit
