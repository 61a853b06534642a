#pragma once

// What the text form can call: every op, and the few functions that are not ops.

#include "frontend/ir/module.h"

namespace frit::text {

Argument call(Module& module, std::string_view name, std::vector<Argument> positional,
              std::span<const Keyword> keywords);

}  // namespace frit::text
