#pragma once

// From a finished LLVM module to machine code, through a short hand-picked pipeline.
// Each function consumes its unit. They may be called from several threads at once.

#include <memory>
#include <string>

#include "codegen/cpu/vector/builder.h"

namespace frit::cpu {

/// A relocatable object file.
std::string compile_object(const std::shared_ptr<Unit>& unit);

/// The IR as it was built, which is all that a foreign target can give.
std::string print_ir(const std::shared_ptr<Unit>& unit);

struct Listing {
  std::string ir;  ///< After optimisation.
  std::string assembly;
};
Listing compile_listing(const std::shared_ptr<Unit>& unit);

}  // namespace frit::cpu
