#pragma once

// Scores, such as attention's, are far larger than the operands of the product that gives them.
// Where a later product has consumed them, whatever needs them after that computes them again. Each
// of the two computations can then be a tile kernel that never stores them.

#include <optional>

#include "frit/program.h"

namespace frit {

/// A deeper product takes so long that its result's trip through memory is nothing beside it.
constexpr int64_t most_shallow_depth = 256;
inline bool may_be_shallow(Dim depth) { return depth.constant().value_or(0) <= most_shallow_depth; }

/// Whether rows are known to be so short that they cost less to keep than to compute again.
inline bool is_short(Dim columns, Device device) {
  return columns.constant().value_or(INT64_MAX) <= (device == Device::cpu() ? 128 : 16);
}

/// Gives nothing if it changes nothing. The inputs from `first_late` on are cotangents. Simplifying
/// undoes it.
std::optional<Graph> repeat_scores(const Graph& graph, size_t first_late,
                                   const CompileOptions& options);

}  // namespace frit
