#pragma once

// Prepares a lowered graph whose outputs are to have the memory of its inputs.

#include "frontend/ir/module.h"
#include "fusion/rewrite/arrangement.h"

namespace frit {

/// Those that the caller asks for, and one for each donated input that an output of its type can
/// take: first any that is that input with some elements changed, and then the others in order.
std::vector<Update> choose_updates(const Graph& graph, const Arrangement& arrangement);

/// Makes each scatter into an updated input wait for a check of all its indices, and write nothing
/// if one fails.
Graph check_indices_first(const Graph& graph, const std::vector<Update>& updates);

}  // namespace frit
