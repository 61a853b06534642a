#pragma once

// The inside of frit/reference.h: the interpreter's results with their error bounds. It shares no
// code with fusion/ or codegen/.

#include "frit/reference.h"
#include "runtime/reference/error_bounds.h"

namespace frit::reference {

/// The outputs with their error bounds, for compare.h.
std::vector<Estimate> estimate(const Graph& graph, const std::vector<Tensor>& inputs,
                               int64_t max_iterations = INT64_MAX);

/// Every live node of a lowered graph, by id. `sizes` is bound from the graph that it was lowered
/// from, and gains the computed sizes. An array's entry is empty.
std::vector<Estimate> estimate_nodes(const Graph& lowered, const std::vector<Tensor>& inputs,
                                     SizeValues& sizes, int64_t max_iterations = INT64_MAX);

/// `graph` in primitives, with its broadcasts settled as they are at `sizes`.
Graph lower_for(const Graph& graph, const SizeValues& sizes);

}  // namespace frit::reference
