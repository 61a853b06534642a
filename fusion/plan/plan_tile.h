#pragma once

#include "fusion/plan/plan.h"

namespace frit {

/// `whole` has the step of each stage. The kernels for a block are added to `plan`.
step::Tile plan_tile(const Tile& tile, std::span<const Step> whole, Device device, std::string name,
                     Plan& plan);

}  // namespace frit
