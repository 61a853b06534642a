#pragma once

// Forward mode transposes a gradient, which gives the derivative only if that gradient is linear in
// its cotangent. Those of the ops are. A user's rule need not be.

#include "frontend/ir/module.h"

namespace frit {

/// For each of `terms`: why its form does not show it to be linear in `cotangent`, or else nothing.
std::vector<std::optional<std::string>> why_not_linear(const std::vector<Value>& terms,
                                                       const Value& cotangent);

}  // namespace frit
