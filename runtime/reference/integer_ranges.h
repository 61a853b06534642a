#pragma once

#include "frontend/ir/module.h"
#include "runtime/reference/sizes.h"

namespace frit::reference {

/// Both ends are included. A missing one sets no limit.
struct IntegerRange {
  std::optional<int64_t> low, high;
};

/// For each node of a lowered graph, by id, values that keep the indices made from it in range, and
/// the divisors from 0. It sees through data movement, casts, selects, and adding or multiplying by
/// a constant.
std::vector<IntegerRange> integer_ranges(const Module& module, const SizeValues& sizes);

}  // namespace frit::reference
