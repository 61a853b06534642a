#pragma once

#include "runtime/reference/sizes.h"

namespace frit::cli {

struct RandomInputs {
  std::vector<Tensor> tensors;
  /// The inputs' symbols, and the computed ones.
  reference::SizeValues sizes;
};

/// CPU inputs that `graph` accepts. `given` has an entry for each input, and those that are defined
/// are kept. Sizes that neither they nor `fixed` decide are chosen so that the largest input has
/// about `elements` elements. Floats are standard normal, and bools are fair.
RandomInputs random_inputs(const Graph& graph, const std::vector<Tensor>& given,
                           const reference::SizeValues& fixed, uint64_t seed, int64_t elements,
                           int64_t max_iterations);

}  // namespace frit::cli
