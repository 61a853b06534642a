#pragma once

#include <optional>

#include "frontend/ir/module.h"
#include "runtime/reference/sizes.h"

namespace frit::cli {

using reference::SizeValues;

/// The symbols of the inputs' shapes, in order of appearance.
std::vector<std::string> input_symbols(const Graph& graph);

/// Gives a value to each input symbol that `fixed` lacks, such that `conditions` hold and the
/// largest input has about `elements` elements. A condition on a computed size that `fixed` lacks
/// is ignored. Nothing, if the search finds no such values.
std::optional<SizeValues> choose_sizes(const Graph& graph, std::vector<Condition> conditions,
                                       const SizeValues& fixed, int64_t elements);

}  // namespace frit::cli
