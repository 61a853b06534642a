#pragma once

#include <vector>

#include "frit/program.h"
#include "fusion/rewrite/arrangement.h"

namespace frit {

/// For each node of a lowered graph, whether it gets a buffer rather than being computed again in
/// each of its users. Inputs, outputs and what matmul reads in place are among them.
std::vector<bool> choose_materialized(const Graph& graph, const CompileOptions& options,
                                      const std::vector<Update>& updates);

/// Whether `sum` merges the matrices of something as large as a batched `product`, as the gradient
/// of attention's bias does. It cannot be in that product's tile kernel.
bool sums_across(const Value& sum, const Value& product);

/// Whether a product's operand is made of sliding windows of `base`, which the CPU gathers a block
/// at a time. Storing them would repeat each element many times.
bool is_gathered(const Value& operand, const Value& base);

}  // namespace frit
