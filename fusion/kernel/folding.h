#pragma once

// The rewrites of a kernel's instructions.

#include "fusion/kernel/builder.h"
#include "fusion/rewrite/driver.h"

namespace frit {

/// Folds what inlining has exposed. Exact for every input.
RewriteReport simplify(Kernel& kernel, const RewriteLimits& limits);

/// The value of an i64 instruction as a size, if it is plain index arithmetic.
std::optional<Dim> as_size(const Kernel& kernel, int at);

}  // namespace frit
