#pragma once

#include <vector>

#include "runtime/reference/sizes.h"

namespace frit::cli {

/// Both ends are included.
struct IntegerRange {
  int64_t low = 0;
  int64_t high = 7;
};

/// For each input of a lowered graph, values that keep the indices made from it in range, and the
/// divisors from 0. It sees through data movement, casts, selects, and adding or multiplying by a
/// constant.
std::vector<IntegerRange> integer_ranges(const Graph& lowered, const reference::SizeValues& sizes);

}  // namespace frit::cli
