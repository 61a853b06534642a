#pragma once

// Runs each chain of wide values, such as `linear -> cross_entropy` with its gradients, as a loop
// over blocks of rows. docs/streaming.md says when, and what follows from it.

#include <span>
#include <string>

#include "frit/program.h"

namespace frit {

/// A block has about as many rows as the weights have columns, so that reading those again for each
/// block is a small share of the work. These bound that.
struct BlockLimits {
  int64_t least_rows, most_rows;
  /// Short rows come in larger numbers: enough to fill a CPU's private caches, or to occupy a GPU.
  int64_t least_elements;
  /// Whether ignored rows are left out, and not only masked. The host must then read the length of
  /// each block, which would stall a GPU and keep the program out of a CUDA graph.
  bool drops_rows;

  static BlockLimits of(Device device);
};

struct Streamed {
  Graph graph;
  int loops = 0;
  /// A line for each product of two matrices: what was done, or why nothing was.
  std::string report;
};

/// `graph` is lowered and simplified. Its inputs from `first_late` on are cotangents, which the
/// forward program does not have.
Streamed stream_rows(const Graph& graph, size_t first_late, const CompileOptions& options,
                     const BlockLimits& limits);

/// Where the forward pass returns a head's logits, their gradient at least is never whole. That is
/// worth it if they have no cotangent of their own, which would be as large.
std::optional<Graph> stream_gradient(const Graph& backward, const CompileOptions& options,
                                     const BlockLimits& limits);

}  // namespace frit
