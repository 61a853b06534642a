#pragma once

// Padding and ignored labels leave many rows of a gradient all zero. A product need not read them.

#include <vector>

#include "runtime/backend.h"

namespace frit::cpu {

/// The lines that a product cannot leave out.
struct Lines {
  enum class Kind : uint8_t { all, rows, terms };
  Kind kind = Kind::all;
  std::vector<int64_t> kept{};
};

/// Looks at the contiguous lines of a large product, and stops in each at the first element that is
/// not zero. None is left out unless the other operand is finite, so no NaN is lost.
Lines lines_that_count(const MatrixProduct& product);

}  // namespace frit::cpu
