#pragma once

// The reference interpreter: what a graph means, computed one primitive at a time in f64 and i64.
// It shares no code with fusion/ or codegen/. It refuses what a compiled program refuses, with an
// Error: inputs that do not fit, an unmet requirement, a bad index, an integer division by zero.

#include "frit/program.h"
#include "runtime/reference/error_bounds.h"

namespace frit::reference {

struct Options {
  /// Off, floats stay f64 except at a cast to a narrower float. On, each node's value is rounded to
  /// its dtype.
  bool round_each_op = false;
  /// As in RunOptions.
  int64_t max_iterations = INT64_MAX;
};

/// The outputs, on the CPU. Floating ones are f64, unless each op is rounded.
Outputs run(const Graph& graph, const std::vector<Tensor>& inputs, const Options& options = {});

/// The outputs with their error bounds, for compare.h.
std::vector<Estimate> estimate(const Graph& graph, const std::vector<Tensor>& inputs,
                               int64_t max_iterations = INT64_MAX);

/// Every live node of a lowered graph, by id. `sizes` is bound from the graph that it was lowered
/// from, and gains the computed sizes. An array's entry is empty.
std::vector<Estimate> estimate_nodes(const Graph& lowered, const std::vector<Tensor>& inputs,
                                     SizeValues& sizes, int64_t max_iterations = INT64_MAX);

/// Runs only what the computed sizes need, and adds them to `sizes`. After an Error, `sizes` holds
/// those that were reached.
void compute_sizes(const Graph& graph, const std::vector<Tensor>& inputs, SizeValues& sizes,
                   int64_t max_iterations = INT64_MAX);

/// `graph` in primitives, with its broadcasts settled as they are at `sizes`.
Graph lower_for(const Graph& graph, const SizeValues& sizes);

}  // namespace frit::reference
