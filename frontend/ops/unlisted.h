#pragma once

// The ops that frit/ops.h leaves out. The text form and Python build them by name.

#include "frit/graph.h"

namespace frit {

/// `x` as a value of its own for each tag, to take gradients by. The library's tags are negative.
Value watch(Value x, int64_t tag);
Value refuse_gradient(Value x, const std::string& why, const std::vector<Value>& sources);
Value safe_softmax(Value x, int axis);

}  // namespace frit
