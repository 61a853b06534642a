#pragma once

// From a graph to plans, for one pattern of broadcasts.

#include <optional>

#include "fusion/partition.h"
#include "fusion/plan/plan.h"
#include "fusion/rewrite/arrangement.h"

namespace frit {

struct StageRecord {
  std::string name;
  double seconds;
  /// What it gave, if that is a graph.
  std::optional<Graph> graph;
};

struct Compilation {
  std::vector<StageRecord> stages;
  RewriteReport rewrites;
  /// For each matmul, whether its result is streamed, and if not, why.
  std::string streaming;
  Planned forward;
  /// These are set if gradients were asked for.
  std::optional<Planned> backward;
  std::vector<Partition::Saved> saved;
  std::vector<int> gradients;
  /// Those of `saved` that are a streamed head's gradients, which only await their scale.
  std::vector<int> unscaled{};
  /// What it relies on beyond the checks and the pattern. See `Constraints::guesses`.
  std::vector<Condition> guesses;
  /// Whether the usual plan would not keep the layout even of row-major inputs.
  bool needs_arranging = false;
  /// For each direction, how many of its graph's requirements its plan leaves to the caller.
  size_t forward_checked = 0, backward_checked = 0;
};

struct CompileRequest {
  Extent original;
  /// Whether the graph comes from `differentiate`, and is to be a forward and a backward program.
  bool differentiated;
  CompileOptions options;
  /// The symbols that the inputs bind.
  std::vector<Dim> symbols;
  std::function<Dim(Dim rows, Dim columns)> parts;
};

/// `assumed` settles each broadcast pair of `prepared`. Gives nothing if that cannot be so.
std::optional<Compilation> run_pipeline(const CompileRequest& request, const Graph& prepared,
                                        std::span<const Condition> assumed, bool may_guess = false);

/// One direction of a compilation, planned again for an arrangement.
struct Rearranged {
  std::vector<StageRecord> stages;
  Planned planned;
  /// The plan sees each tensor with its axes in these orders.
  std::map<int, MemoryOrder> inputs;
  std::vector<AxisOrder> outputs;
};

/// Its plan has the symbols of the usual one, in the same registers.
Rearranged rearrange(const CompileRequest& request, const Compilation& compilation,
                     const Arrangement& arrangement);

}  // namespace frit
