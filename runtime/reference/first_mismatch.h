#pragma once

#include "frit/reference.h"
#include "runtime/exec/runnable.h"

namespace frit::reference {

/// As the public one, but `call` runs `program` on `inputs`, and shows each step to the observer.
std::string first_mismatch(const Graph& graph, const Program& program,
                           const std::vector<Tensor>& inputs, int64_t max_iterations,
                           const std::function<void(const Observer&)>& call);

}  // namespace frit::reference
