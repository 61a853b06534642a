#pragma once

// How the library makes the Outputs that users only read.

#include "frit/program.h"

namespace frit {

/// Shared, so that a call copies no string.
using OutputNames = std::shared_ptr<const std::vector<std::string>>;

OutputNames output_names_of(const Graph& graph);

struct NamedTensors {
  OutputNames names;
  std::vector<Tensor> tensors;  ///< One for each name.

  operator Outputs() &&;
};

}  // namespace frit
