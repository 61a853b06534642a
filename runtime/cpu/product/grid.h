#pragma once

// How a tile kernel's domain is cut into blocks. All that can change a result goes by sizes alone.

#include <cstdint>
#include <optional>

namespace frit::cpu {

struct TileShape {
  int64_t batch, rows, columns;
  int64_t depth = 0;        ///< The greatest among its products.
  int64_t point_bytes = 0;  ///< Of scratch memory, for each point of a block.
  bool has_whole_rows, is_masked;
  bool reduces = false;    ///< Whether a kernel reduces the columns.
  bool sums_rows = false;  ///< Whether a product sums over the rows.
};

struct Grid {
  TileShape shape;
  /// Of a block, and the stride of its rows in scratch memory.
  int64_t rows, columns, stride;
  /// The blocks down a matrix are dealt out among this many parts, each of which has one thread
  /// and sums of its own.
  int64_t parts;
};

/// Gives nothing where the stages do better one after the other, each on all threads.
std::optional<Grid> choose_grid(const TileShape& shape);

}  // namespace frit::cpu
