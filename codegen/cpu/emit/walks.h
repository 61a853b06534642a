#pragma once

// Decides what each pass computes, keeps for later ones, and prefetches.

#include "codegen/cpu/emit/tile.h"

namespace frit::cpu {

/// For each pass of the schedule, its walks over the tile: one, or two where a merged reduction
/// needs its partner's result for the segment.
std::vector<std::vector<Pass>> plan_passes(const Loops& loops);

}  // namespace frit::cpu
