#pragma once

// Turns a tile kernel into sweeps. The first holds rows, and does all but the sums along the rows.
// For those a second holds columns, so that no two blocks add to one element.

#include "fusion/plan/plan.h"

namespace frit {

/// Sets the `sweeps` of `result`, or else the reason that it has none. `whole` are the steps of the
/// stages. If it has a mask, `range_offset` is where the range of a row of the Domain lies.
void plan_sweeps(const Tile& tile, std::span<const Step> whole, Dim range_offset, Plan& plan,
                 step::Tile& result);

}  // namespace frit
