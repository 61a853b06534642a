#pragma once

// How much an error bound says. One that is as large as the values judges nothing, finite or not.

#include "runtime/reference/error_bounds.h"

namespace frit::reference {

/// An element is judged if its looseness is at most this.
inline constexpr double loosest_judged = 0.25;

/// How far off the element may be. For a float that is twice its bound, as the reference rounds
/// too.
double allowance(const Estimate& wanted, int64_t at);

/// Each element's allowance, over its own magnitude or a typical one, whichever is larger. So an
/// element that cancels to near 0 is measured by its neighbours. The typical magnitude is the
/// median of those that their allowance leaves known. Where all are 0 in their dtype, it is 1.
std::vector<double> looseness(const Estimate& wanted);

}  // namespace frit::reference
