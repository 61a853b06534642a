#pragma once

#include "frontend/primitives/primitives.h"

namespace frit::streaming {

/// Whether every element is the constant 0.
bool is_zeros(const Value& v);

/// Whether multiplying the marked operands, of which there is one at least, by one number
/// multiplies `v` by it, apart from rounding and values that are not finite.
bool is_linear(const Value& v, const std::vector<bool>& marked);

/// Whether `v` is 0 or false where the marked operands are, taking 0 times anything for 0.
bool vanishes_with(const Value& v, const std::vector<bool>& marked);

}  // namespace frit::streaming
