#pragma once

// Judges a result against the reference. Each element may be off by twice its error bound (see
// error_bounds.h), since the reference rounds too. NaN and the infinities must match, and so must
// integers that no rounded float decides. The sign of a zero is not judged.

#include "runtime/reference/reference.h"

namespace frit::reference {

Comparison compare(const Tensor& got, const Estimate& wanted);

}  // namespace frit::reference
