#pragma once

// Reasoning about indices from their ranges. It handles the products that isl cannot, such as
// `i*n + j < m*n`, and settles most questions in microseconds.

#include "frontend/sizes/facts.h"

namespace frit {

/// Whether the ranges of `scope` alone show that `d >= 0`.
bool nonnegative_in_range(Dim d, const Scope& scope);

/// `a / b` or `a % b`, with the part of `a` that stays below a factor of `b` set aside.
Dim divide_in_range(Atom::Kind kind, Dim a, Dim b, const Scope& scope);

/// Turns `i / n * n + i % n` back into `i`.
Dim rejoin_split_index(Dim d);

}  // namespace frit
