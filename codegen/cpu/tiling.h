#pragma once

// Which variant a launch uses, and how its work is cut up. Whatever can change a result depends on
// sizes alone, never on the number of threads.

#include <string>

#include "codegen/cpu/loops.h"

namespace frit::cpu {

/// A kernel's domain in one launch.
struct Extents {
  int64_t bands;    ///< The product of the kept axes but the last.
  int64_t band;     ///< The last kept axis.
  int64_t columns;  ///< The product of the reduced axes.
  int64_t length;   ///< The first reduced axis.
  int64_t line;     ///< The last reduced axis.
  int64_t parts;    ///< Of the column accumulators, or 0.
};

struct Tiling {
  int64_t tile_rows = 1;
  int64_t tiles_per_band = 1;
  int64_t segments = 1;
  int64_t segment_length = 0;
  int64_t items = 0;
};

/// `dense` are the kernel's loops for the resident variant.
bool can_use(const Loops& dense, Variant variant);
Variant choose_variant(const Loops& dense, const Extents& extents, bool row_major);
/// When `choose_variant` picks it, in words.
std::string condition_of(const Loops& dense, Variant variant);

/// `transposing` says that some buffer's strides put each point of a line in a cache line of its
/// own.
Tiling choose_tiling(const Loops& loops, const Extents& extents, int lanes, bool transposing);

}  // namespace frit::cpu
