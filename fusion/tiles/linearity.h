#pragma once

#include "frontend/primitives/primitives.h"

namespace frit::streaming {

/// Whether every element is the constant 0.
bool is_zeros(const Value& v);

/// Whether multiplying the marked operands by one number multiplies `v` by it, apart from rounding
/// and values that are not finite. So it is 0 if they are.
bool is_linear(const Value& v, const std::vector<bool>& marked);

}  // namespace frit::streaming
