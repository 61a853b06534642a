#pragma once

#include "frit/graph.h"
#include "fusion/rewrite/driver.h"

namespace frit {

/// Cleans up a lowered graph, and drops dead nodes. Each rule is exact, also for NaN, infinity and
/// -0.
RewriteReport simplify(Graph& graph, const RewriteLimits& limits);

}  // namespace frit
