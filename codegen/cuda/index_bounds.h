#pragma once

// The bounds that say whether 32 bits hold every index of a launch.

#include <functional>
#include <optional>

#include "codegen/arguments.h"
#include "codegen/cuda/nest.h"

namespace frit::cuda {

/// A size that a `bind` stays below wherever it matters, if checks of its operand give one.
std::optional<Dim> limit_of(const Kernel& kernel, const Instruction& bind);

/// Tests that every step in computing a launch's indices fits an int.
std::function<bool(const Arguments&)> narrow_indices(const Nest& nest);
/// The same, with the last axis up to `slack` outside its range, and for some other sizes too.
std::function<bool(const Arguments&)> narrow_indices(const Kernel& kernel, int slack,
                                                     const Shape& others);

}  // namespace frit::cuda
