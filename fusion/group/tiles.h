#pragma once

// Forms tile kernels. One starts as a product, whose result is its domain. It then takes in each
// group that reads or writes one of its wide values, if that group can work on the same blocks.

#include "fusion/group/group.h"

namespace frit {

/// `order` lists the groups as they would run, and is changed so that the stages of each tile are
/// neighbours. The tiles are in that order too. `refused` gains the reasons against others.
std::vector<Tile> form_tiles(const Roots& roots, const std::vector<Group>& groups,
                             const CompileOptions& options, std::vector<int>& order,
                             std::vector<Groups::Refused>& refused);

}  // namespace frit
