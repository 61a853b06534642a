#pragma once

#include "runtime/exec/executable.h"

namespace frit {

/// Everything about one compilation, by relative path. `assumed` is what its pattern says.
Files dump_files(const Specialization& specialization, std::span<const Condition> assumed);

/// The names of the files that its ops were read from.
std::set<std::string> source_files(const Graph& graph);

}  // namespace frit
