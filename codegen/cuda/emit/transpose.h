#pragma once

// The tiled strategy: some loads run along another axis than the last, and turn in shared memory.

#include <vector>

#include "codegen/cuda/source.h"

namespace frit::cuda {

constexpr int tile_size = 32;
constexpr int tile_rows = 8;

/// The loads that a pointwise kernel would better make along another axis than its last.
struct Transposition {
  int axis = none;
  std::vector<int> loads;
};
Transposition transposition_of(const Nest& nest);

/// A block is (tile_size, tile_rows), and the grid has one for each tile.
Source emit_transpose(const Nest& nest);

}  // namespace frit::cuda
