#pragma once

// Picks what a forward pass saves for its backward pass: a min-cut, for the least memory traffic.
// The rest is computed again, if its class of computation allows that (primitives/traits.h).

#include "frontend/ir/node_set.h"

namespace frit {

struct SavingProblem {
  NodeSet forward;     ///< What the forward pass must give.
  NodeSet backward;    ///< What the backward pass must give.
  NodeSet cotangents;  ///< The inputs that only the backward pass has.
  /// Inputs that the backward pass has in any case. What follows from them alone is not saved.
  NodeSet shared;
};

/// The nodes that the backward pass takes as given. They may include shared inputs.
NodeSet choose_saved(Module& joint, const SavingProblem& problem);

}  // namespace frit
