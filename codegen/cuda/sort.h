#pragma once

// A bitonic sort of many rows at once. Each is padded to a power of two, and all lie end to end as
// *entries*: an unsigned key, and its position in the row.

#include "codegen/cuda/source.h"

namespace frit::cuda {

/// So many entries are sorted in one block's shared memory.
constexpr int sort_tile = 2048;

/// One step, for the length of the runs being made and the gap within a pair. A gap below
/// `sort_tile` also takes all the later steps that stay within a tile. The first step reads the
/// keys, and the last writes the positions.
///
/// The buffers are the keys, the entries (unused if a row fits in a tile) and the positions. The
/// sizes are the entries, a row's length, the bits of its padded length, the count to give, whether
/// the order descends, the run and the gap.
Source emit_row_sort(DType dtype);

}  // namespace frit::cuda
