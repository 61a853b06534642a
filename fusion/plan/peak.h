#pragma once

#include "fusion/plan/plan.h"

namespace frit {

/// The bytes that a plan holds beyond its inputs, during each step. It takes every chance to reuse
/// memory, and counts a region's own peak but no array's elements.
std::vector<Dim> held_bytes(const Plan& plan);

/// The most of those, for nominal sizes.
Dim peak_bytes(const Plan& plan);

}  // namespace frit
