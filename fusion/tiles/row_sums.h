#pragma once

// The gradient of a softmax needs `sum(dP * P)` along each row before it can use any of dP. Where
// `O = P V` and `dP = dO V'`, that is `sum(dO * O)`, which needs no scores. A sweep then makes one
// pass in place of two.

#include <optional>

#include "frit/program.h"

namespace frit {

/// Gives nothing if it changes nothing.
std::optional<Graph> shorten_row_sums(const Graph& graph, const CompileOptions& options);

}  // namespace frit
