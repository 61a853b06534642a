#pragma once

#include "fusion/group/group.h"

namespace frit {

/// The groups that have members, in an order in which they can run and that keeps memory low. One
/// that frees as much as it allocates runs as soon as it can; the rest keep the program's order.
std::vector<int> running_order(const Roots& roots, const std::vector<Group>& groups);

}  // namespace frit
