#pragma once

// How a kernel's loops are nested on the CPU, and the arguments that steer them.
//
// Rows are taken in *tiles* of neighbours along the last kept axis. What a row does once is done
// for a whole tile at a time, one row to a lane. A pass puts its vectors either *along* each row or
// *across* the tile. The first reduced axis may be cut into *segments*. An *item* is one segment of
// one tile, and a compiled function runs a range of items.

#include <algorithm>
#include <vector>

#include "fusion/kernel/layout.h"

namespace frit::cpu {

enum class Strategy : uint8_t {
  tall,    ///< As `tiny`, where the last kept axis is short too. Vectors lie along the one before.
  tiny,    ///< The contiguous axis is shorter than a vector, so vectors lie along the other.
  narrow,  ///< Rows of two or three vectors: the rows of a tile are the inner loop.
  short_rows,  ///< Rows of a few vectors: one plain loop.
  resident,    ///< All passes run while the tile is in cache, and costly values are kept.
  split,       ///< Long rows, in segments, with one phase for each pass.
};

/// A contiguous axis shorter than this, one AVX2 vector of f32, is tiny.
constexpr int shortest_line = 8;
/// Up to here a row is too short to repay unrolling, aligning its stores or summing in blocks.
constexpr int64_t longest_short_row = 128;
/// The columns that `narrow` takes at once: a cache line of f32, so that it can stream its stores.
constexpr int narrow_width = 16;
/// The most points in a tile whose stores can be staged.
constexpr int64_t most_staged = 4096;

/// A kernel laid out for one variant.
struct Loops {
  Loops(const Kernel& logical, Strategy strategy, Layout layout);

  Strategy strategy;
  Layout layout;
  /// It has a kept and a reduced axis: a pointwise kernel's last axis counts as reduced.
  Kernel kernel;
  Schedule order;
  int tile_axis;
  int first_reduced, last_reduced;
  bool across;
  /// Whether a row's work is tied together by a reduction, a scan or a column accumulator.
  bool accumulates;
  /// Whether several points may store to one element.
  bool collides;
  /// Whether those points may be in different rows, so that the tiles must run in order.
  bool serial;
  /// Whether a row that is tied together can be reduced in parts.
  bool can_share_rows;
  /// Whether tiles write to the same memory while segments do not. A range of items then steps
  /// through the tiles of one segment.
  bool strips;

  /// Whether the tiles that must run in order only merge values into one dense buffer. Groups of
  /// them can then each have *bins* of their own, which are merged at the end.
  bool has_bins = false;

  /// The loads that are contiguous across a tile, and go through scratch in square blocks.
  std::vector<int> transposed;
  /// The stores of a pointwise kernel that lie likewise, as when its results differ in their order.
  std::vector<int> transposed_stores;
  /// The stores of the passes, if each fills one run of memory for a tile. That run can be gathered
  /// in scratch, and so written in whole cache lines whatever the length of a row.
  std::vector<int> staged;

  /// The bytes of each point that come from memory and are not shared with other rows.
  int64_t streamed_bytes = 0;

  bool transposes() const { return !transposed.empty() || !transposed_stores.empty(); }
  bool is_tiny() const { return strategy <= Strategy::tiny; }
  bool is_narrow() const { return strategy == Strategy::narrow; }
  bool is_short() const { return is_narrow() || strategy == Strategy::short_rows; }
  bool is_long() const { return strategy >= Strategy::resident; }
  bool is_split() const { return strategy == Strategy::split; }
  bool is_general() const { return layout == Layout::strided; }
  int vector_axis() const { return across ? tile_axis : last_reduced; }
  /// The step of a size along an axis, if that is fixed.
  std::optional<Dim> slope(const Instruction& in, int axis) const {
    return slope_in(in.size, kernel.axes[axis].index);
  }
  /// Whether a load reads fresh memory at each point.
  bool is_stream(const Instruction& in) const;
  /// Whether it loads one value for each row, and neighbouring rows read neighbours.
  bool is_row_stream(const Instruction& in) const;
  /// The most rows in a tile. Short rows need many, to spread what a tile does once.
  int most_rows(int lanes) const {
    if (across) return is_tiny() ? 512 : 4096;
    if (is_short() || transposes()) return 64;
    return is_tiny() || is_general() ? 16 : std::max(lanes, shortest_line);
  }
  /// Whether costly values are kept between passes, which takes scratch for a whole tile.
  bool keeps_values() const { return is_tiny() ? across : !is_split(); }
  /// Whether a tile is a rectangle that scratch can hold.
  bool holds_lines() const { return keeps_values() && first_reduced == last_reduced; }
  /// Whether threads can share a row that is tied together, by making each pass a phase.
  bool has_phases() const { return !keeps_values() && can_share_rows; }
  /// Short rows have one segment, so only longer ones let threads share the columns of a scatter.
  bool has_segments() const { return has_phases() || (!accumulates && is_long()); }
  /// Whether a launch has at least `shortest_line` points in each line of each segment, with no
  /// order among them. A line's last vector can then overlap the one before it.
  bool may_overlap() const {
    return !across && first_reduced == last_reduced && !is_general() && !collides &&
           !kernel.has(Opcode::scan);
  }
};

/// A function's first arguments. Buffer addresses follow, and then the sizes that it asked for.
enum class Control : uint8_t {
  tile_rows,
  tiles_per_band,  ///< The tiles along the last kept axis.
  length,          ///< The extent of the first reduced axis, or 0 if any reduced axis is empty.
  segments,
  segment_length,
  phase,           ///< The pass to make, or `all_phases` where a row has one segment.
  workspace,       ///< For phases: room for each item's partial results.
  kept_offset,     ///< Where in scratch the values kept between passes begin.
  kept_count,      ///< The elements for each of those: the tile's points, in whole vectors.
  cached,          ///< 1 for ordinary stores, and 0 to let aligned ones bypass the cache.
  staged,          ///< 1 to write `Loops::staged` through scratch, and around the cache.
  peels,           ///< 1 to begin the main loop of a line where its stores are aligned.
  lines_ahead,     ///< How far ahead a lone pass across a tile requests memory.
  prefetch_shift,  ///< 1 to request only the first half of the next row, and otherwise 0.
  count,
};
constexpr int first_buffer_argument = static_cast<int>(Control::count);
constexpr int64_t all_phases = -1;

}  // namespace frit::cpu
