#pragma once

#include <string_view>

#include "frit/tensor.h"

namespace frit {

/// Writes one line for a CPU tensor to the standard output. Of a long axis it shows the two ends.
void print_tensor(std::string_view label, const Tensor& tensor);

}  // namespace frit
