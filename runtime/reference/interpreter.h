#pragma once

// Walks a lowered graph node by node, and its regions by recursion.

#include "runtime/reference/host_primitives.h"

namespace frit::reference {

/// The most iterations that each loop with a condition has run.
using Trips = std::map<const Node*, int64_t>;

struct Mode {
  Precision precision;
  int64_t max_iterations = INT64_MAX;
  /// If not, a value is dropped after its last use.
  bool keeps_all = false;
  /// If not, only what the computed sizes need is run.
  bool wants_outputs = true;
  Trips* trips_taken = nullptr;
  /// Noise may keep a loop from converging, so it is left after about twice these.
  const Trips* usual_trips = nullptr;
};

/// The value of each node, by id. `sizes` gains the computed sizes.
std::vector<NodeValuePtr> interpret(const Module& module, const std::vector<Tensor>& inputs,
                                    SizeValues& sizes, const Mode& mode);

/// Fails on the first that is unmet. Those that mention a size not yet computed are passed over.
void check_requirements(const Module& module, const SizeValues& sizes);

}  // namespace frit::reference
