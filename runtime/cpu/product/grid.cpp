#include "runtime/cpu/product/grid.h"

#include <algorithm>

#include "fusion/tiles/repeat.h"
#include "runtime/cpu/threads.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

// A domain of fewer points stays in the cache as it is, and a matrix of fewer does not repay the
// launches for a block. A mask may spare work, and so lowers both.
constexpr double least_points = 1 << 19;
constexpr double least_matrix = 1 << 12;
constexpr double mask_bonus = 4;
// Elementwise work on shorter rows is quicker on the whole, where it can take them as one.
constexpr int64_t least_free_row = 129;
// Each thread packs the whole of an operand, for as many rows as this at least.
constexpr int64_t least_part_rows = 192;
constexpr int64_t least_units = 4;
constexpr int64_t block_bytes = 192 << 10;
// Of the operand that the blocks down a column share, which should stay in L2.
constexpr int64_t packed_elements = 72 << 10;
// Both whole register tiles and whole vectors.
constexpr int64_t row_step = 24;
constexpr int64_t least_rows = 96;
constexpr int64_t least_masked_rows = 48;
constexpr int64_t most_rows = 2048;
// A multiple of every target's strip.
constexpr int64_t column_step = 64;

}  // namespace

std::optional<Grid> choose_grid(const TileShape& shape) {
  const double matrix = static_cast<double>(shape.rows) * static_cast<double>(shape.columns) *
                        (shape.is_masked ? mask_bonus : 1);
  if (matrix < least_matrix || matrix * static_cast<double>(shape.batch) < least_points ||
      shape.depth > most_shallow_depth)
    return {};
  if (!shape.reduces && shape.columns < least_free_row) return {};
  Grid grid{shape, shape.rows, shape.columns};
  if (!shape.has_whole_rows) {
    if (shape.rows < least_rows / 2) return {};
    grid.columns = even_length(shape.columns, packed_elements / std::max(shape.depth, least_rows),
                               column_step);
  }
  const int64_t fitting = block_bytes / std::max<int64_t>(shape.point_bytes, 4) / grid.columns;
  // A block has the columns that any of its rows needs, so with a mask it has fewer rows.
  const int64_t least = shape.is_masked ? least_masked_rows : least_rows;
  grid.rows = even_length(shape.rows, std::clamp(fitting, least, most_rows), row_step);
  // Rows this far apart share no cache set with their neighbours.
  grid.stride = grid.columns <= 32 ? grid.columns : round_up(grid.columns, 16) | 16;

  const int64_t matrices = shape.batch * divide_up(shape.columns, grid.columns);
  const int64_t most_parts =
      std::max<int64_t>(shape.rows / std::max(least_part_rows, grid.rows), 1);
  if (matrices * most_parts < least_units) return {};
  // Sums over the rows are cut more finely only where that costs next to nothing.
  const int64_t wanted =
      shape.sums_rows
          ? std::max(divide_up(8, matrices), std::min(divide_up(32, matrices), shape.rows / 2048))
          : divide_up(int64_t{16} * likely_thread_count(), matrices);
  grid.parts = std::min(wanted, most_parts);
  return grid;
}

}  // namespace frit::cpu
