#pragma once

// Decides what each walk over a tile computes, keeps for later ones, and prefetches.

#include "codegen/cpu/loops.h"
#include "fusion/kernel/keeping.h"

namespace frit::cpu {

struct TileWalk : Walk {
  size_t pass;
  /// Loads whose memory it requests for the next item, and for a little further along.
  std::vector<int> prefetches{};
  std::vector<int> read_aheads{};
  /// Whether `Control::prefetch_shift` applies.
  bool halves_prefetches = false;
};

/// In order. A pass is one walk, or two where a reduction needs its partners' results for the
/// segment.
std::vector<TileWalk> walks_of(const Loops& loops);

}  // namespace frit::cpu
