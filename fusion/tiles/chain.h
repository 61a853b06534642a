#pragma once

// Finds the work around a matmul that can run a block of rows at a time, so that no value as wide
// as the product is ever whole in memory.

#include <map>
#include <optional>
#include <string>

#include "frit/program.h"
#include "frontend/ir/node_set.h"
#include "fusion/tiles/rows.h"

namespace frit::streaming {

struct Chain {
  /// A wide value of [rows, width]: the matmul of [rows, depth] by [depth, width], or its gradient.
  Value seed;
  Dim depth;
  /// By node: the wide values, what reads them, and the work on one number a row that follows.
  std::map<int, RowForm> members;
  /// The members that are read by other nodes, or are outputs. None is wide.
  std::vector<int> exits;
  /// The members, and all that depends on them.
  NodeSet follows;
  /// What cannot be known while the loop runs.
  NodeSet late;
  /// By node: a scalar that is known only after the last row, and that the node is proportional
  /// to. The loop takes it for 1, and its results are multiplied afterwards.
  std::vector<std::optional<int>> factors;
};

/// The first chain that gives no product wider than its own, or else the first. If there is none,
/// `report` gains the reason for each matmul. The `late` inputs are those of a backward program
/// alone.
std::optional<Chain> find_chain(Module& module, const NodeSet& late, const CompileOptions& options,
                                std::string& report);

/// In a backward program that is given a head's logits: the chain from their gradient to its
/// products.
std::optional<Chain> find_gradient_chain(Module& module, const CompileOptions& options);

/// How a report names a seed.
std::string subject_of(const Value& seed);

}  // namespace frit::streaming
