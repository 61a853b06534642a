#pragma once

// What a dump says about a compilation.

#include <functional>
#include <set>

#include "fusion/pipeline.h"
#include "runtime/backend.h"

namespace frit {

/// The files of a kernel's variants.
using DumpVariants = std::function<Files(const std::shared_ptr<const Kernel>& kernel)>;

/// Everything about one compilation, by relative path. `assumed` is what its pattern says.
Files dump_files(const Compilation& compilation, std::span<const Condition> assumed,
                 const DumpVariants& variants);

/// The same for a plan for another arrangement.
Files dump_files(const Rearranged& rearranged, bool backward, const DumpVariants& variants);

/// The names of the files that its ops were read from.
std::set<std::string> source_files(const Graph& graph);

}  // namespace frit
