#pragma once

#include "fusion/plan/plan.h"

namespace frit {

/// The step for a host op. Its sizes are added to the plan, and so are the plans of its regions.
step::Host plan_host_op(const Value& value, const Roots& roots, const PlanOptions& options,
                        Plan& plan);

/// How a value of the graph is passed on.
Handover plan_handover(const Value& value, const Roots& roots, Plan& plan);

}  // namespace frit
