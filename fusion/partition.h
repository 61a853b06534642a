#pragma once

// Splits one graph that holds a program and its gradients into a forward and a backward program.
// frontend/autodiff/saving.h picks the values to save.

#include <string>
#include <vector>

#include "frit/graph.h"

namespace frit {

/// `graph` with a cotangent input for each floating output, and the gradients of `sources` as
/// further outputs. If they are `optional`, a bool[] for each follows them, to say if it counts.
Graph differentiate(const Graph& graph, const std::vector<std::string>& sources, bool optional);

/// For each floating output among the first `count`, whether a gradient can flow from it to one of
/// the inputs at `sources`. The gradients of `differentiate` are right only if one such counts.
std::vector<bool> varying_outputs(const Graph& joint, size_t count,
                                  const std::vector<int>& sources);

struct Partition {
  /// A tensor that the backward program takes: one of the forward program's inputs or outputs.
  struct Saved {
    bool is_input;
    int port;
  };

  /// Gives the program's outputs, and then any further values to save.
  Graph forward;
  /// Takes the saved values, and then the cotangents. It is given every size that `forward` has.
  Graph backward;
  std::vector<Saved> saved;
  /// For each gradient, its output of `backward`. Identical gradients have one.
  std::vector<int> gradients;
};

/// How many of these a program had before it was differentiated.
struct Extent {
  size_t inputs, outputs;
  size_t computed;  ///< Symbols.
};

/// `joint` is a lowered result of `differentiate`.
Partition partition(const Graph& joint, const Extent& original);

}  // namespace frit
