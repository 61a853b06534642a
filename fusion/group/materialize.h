#pragma once

#include <vector>

#include "frit/program.h"
#include "fusion/rewrite/arrangement.h"

namespace frit {

/// For each node of a lowered graph, whether it gets a buffer rather than being computed again in
/// each of its users. Inputs, outputs and what matmul reads in place are among them.
std::vector<bool> choose_materialized(const Graph& graph, const CompileOptions& options,
                                      const std::vector<Update>& updates);

}  // namespace frit
