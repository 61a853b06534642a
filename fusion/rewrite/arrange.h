#pragma once

// Turns a lowered graph into one whose values lie in memory as its inputs do, so that loops follow
// that memory.

#include <optional>

#include "frontend/ir/module.h"
#include "fusion/rewrite/arrangement.h"

namespace frit {

/// The graph over its inputs' memory: each has its axes in that order, and size 1 where it repeats.
/// An input that a loop or an array takes whole stays as it is, and is removed from `orders`.
Graph over_memory(const Graph& graph, std::map<int, MemoryOrder>& orders);

struct Arranged {
  /// Each of its outputs is the original's, permuted by its order.
  Graph graph;
  std::vector<AxisOrder> outputs;
};

/// Each value takes the order of the operand that it is most like, as in PyTorch and NumPy, and so
/// does each output for which none is `wanted`. Unless `always`, that is done only if it spares
/// transposes.
Arranged follow_operands(const Graph& graph, const std::vector<std::optional<AxisOrder>>& wanted,
                         bool always);

/// The same for a program that permutes its inputs itself, and has row-major outputs. Gives
/// nothing if that spares no transposes.
std::optional<Graph> cancel_permutes(const Graph& graph);

/// Where the innermost axis is split, as into groups of channels, repeats each small operand that
/// has one value for each group. Grouping stores those, so that kernels can join the two axes
/// again. Simplifying would undo it.
Graph widen_statistics(const Graph& graph);

/// Whether any of its first outputs would follow an input that it permutes itself.
bool turns_an_output(const Graph& graph, size_t outputs);

}  // namespace frit
