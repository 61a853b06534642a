#pragma once

// Finds the work around a matmul that can run a block of rows at a time, so that no value as wide
// as the product is ever whole in memory.

#include <map>
#include <variant>

#include "frit/program.h"
#include "frontend/autodiff/saving.h"
#include "fusion/tiles/rows.h"

namespace frit::streaming {

struct Chain {
  /// The matmul, of [rows, depth] by [depth, width].
  Value seed;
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

/// One use of a node.
struct Use {
  int user, port;
};

class ChainFinder {
 public:
  /// The `late` inputs are those that only a backward program has.
  ChainFinder(Module& module, NodeSet late, const CompileOptions& options);

  /// The chain, or else why there is none.
  std::variant<Chain, std::string> find(const Value& seed) const;

 private:
  Module& module_;
  NodeSet live_, late_;
  std::vector<std::vector<Use>> uses_;
  const CompileOptions& options_;
};

}  // namespace frit::streaming
