#include "codegen/cpu/tiling.h"

#include <algorithm>

#include "runtime/cpu/threads.h"
#include "support/fail.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

// All in elements.
constexpr int64_t longest_tiny_row = shortest_line - 1;
constexpr int64_t shortest_tiny_line = 16;
constexpr int64_t longest_narrow_row = 31;
constexpr int64_t transposed_segment = 256;
constexpr int64_t transposed_tile = 1 << 15;
constexpr int64_t strided_segment = 64;
constexpr int64_t longest_resident_row = 1 << 19;
constexpr int64_t pointwise_segment = 4096;
constexpr int64_t tiny_tile = 1024;
constexpr int64_t across_tile = 1 << 18;  // Long contiguous runs matter more here than fitting L2.
// No tile is made narrower than these just to have more of them, in a small tensor and a large one.
constexpr int64_t cached_points = 1 << 21;
constexpr int64_t cached_run = 256;
constexpr int64_t memory_run = 1024;
constexpr int64_t least_split_tile = 1 << 16;
constexpr int64_t shortest_segment = 1 << 12;
constexpr int64_t longest_segment = 1 << 15;

// What a tile reads. Memory is busiest when passes take turns this often.
constexpr int64_t along_tile_bytes = 8192;

// Work is cut into this many items if that is free, and otherwise at least into `few_items`.
constexpr int64_t many_items = 64;
constexpr int64_t few_items = 8;
constexpr int64_t few_parts = 4;
constexpr int64_t most_segments = 256;

bool revisits(const Loops& loops) { return loops.order.passes.size() > 1; }

int64_t across_rows(const Loops& loops, const Extents& extents) {
  const int64_t columns = std::max<int64_t>(extents.columns, 1);
  const int64_t all_rows = extents.bands * extents.band;
  // A single pass is better cut into segments.
  const bool narrows = revisits(loops) && all_rows * columns <= cached_points;
  int64_t rows = std::max(all_rows / many_items, narrows ? cached_run : memory_run);
  if (loops.variant == Variant::tiny) {
    rows = tiny_tile / columns;
  } else if (revisits(loops) && !loops.is_split()) {
    rows = std::min(rows, across_tile / columns);
  }
  return std::min(std::clamp<int64_t>(rows / 32 * 32, 64, loops.most_rows(1)),
                  round_up(extents.band, 16));
}

int64_t along_rows(const Loops& loops, int64_t columns, int lanes) {
  const int64_t rows = along_tile_bytes / std::max<int64_t>(loops.streamed_bytes, 4) / columns;
  return std::clamp<int64_t>(2 * rows > lanes ? round_up(rows, lanes) : rows, 1,
                             loops.most_rows(lanes));
}

// Whether threads should share the rows of a kernel whose tiles have this many.
bool is_worth_splitting(const Loops& loops, const Extents& extents, int64_t rows) {
  const int64_t tile = rows * extents.columns;
  if (extents.length < 2) return false;
  if (extents.parts > 0)
    return extents.parts < few_parts && extents.length == extents.columns &&
           extents.columns >= 2 * shortest_segment;
  const int64_t tiles = extents.bands * divide_up(extents.band, rows);
  if (tile < least_split_tile) return false;
  // Reading memory twice in long runs is quicker than reading it once in short ones.
  if (loops.across && revisits(loops) && rows < std::min(extents.band, cached_run)) return true;
  return revisits(loops) ? tiles < few_items || tile > longest_resident_row : tiles < many_items;
}

int64_t split_segment(const Loops& loops, const Extents& extents, int64_t rows) {
  const int64_t total = extents.bands * extents.band * extents.columns;
  const int64_t points = extents.parts > 0
                             ? shortest_segment
                             : std::clamp(total / many_items, shortest_segment, longest_segment);
  const int64_t step = extents.columns / extents.length * rows;
  // Across a tile each segment leaves a whole line of partial results, which a later pass merges
  // again for every segment.
  const int64_t lines =
      revisits(loops) ? 128 : std::clamp<int64_t>(extents.length / many_items, 32, 128);
  return std::max({points / step, divide_up(extents.length, most_segments),
                   loops.across ? divide_up(lines, step / rows) : 1});
}

}  // namespace

bool can_use(const Loops& dense, Variant variant) {
  const Kernel& kernel = dense.kernel;
  const auto columns = kernel.extent(kernel.reduced_axes()).constant();
  const auto may_be = [&](int64_t least, int64_t most) {
    return !columns || (least <= *columns && *columns <= most);
  };
  switch (variant) {
    case Variant::tiny:
      if (dense.across)
        return kernel.axes[dense.tile_axis].extent.constant().value_or(0) <= longest_tiny_row;
      return !dense.collides && may_be(0, longest_tiny_row);
    case Variant::narrow: return dense.may_overlap() && may_be(shortest_line, longest_narrow_row);
    case Variant::short_rows:
      if (dense.may_overlap()) return may_be(longest_narrow_row + 1, longest_short_row);
      return !dense.across && may_be(dense.collides ? 0 : shortest_line, longest_short_row);
    case Variant::resident: return dense.across || !columns || *columns > longest_short_row;
    case Variant::split: return dense.accumulates && !dense.collides && !kernel.has(Opcode::scan);
    case Variant::general: return std::ranges::any_of(kernel.buffers, &Parameter::external);
    case Variant::general_split:
      return can_use(dense, Variant::general) && can_use(dense, Variant::split);
  }
  broken("unknown variant");
}

Variant choose_variant(const Loops& dense, const Extents& extents, bool row_major) {
  const int64_t rows = dense.across ? std::min(across_rows(dense, extents), extents.band) : 1;
  const bool splits = is_worth_splitting(dense, extents, rows) && can_use(dense, Variant::split);
  if (!row_major) return splits ? Variant::general_split : Variant::general;
  if (!dense.across && extents.columns <= longest_short_row) {
    if (extents.columns <= longest_tiny_row && !dense.collides) return Variant::tiny;
    return extents.columns <= longest_narrow_row && dense.may_overlap() ? Variant::narrow
                                                                        : Variant::short_rows;
  }
  if (dense.across && extents.band <= longest_tiny_row && extents.line >= shortest_tiny_line)
    return Variant::tiny;
  return splits ? Variant::split : Variant::resident;
}

std::string condition_of(const Loops& dense, Variant variant) {
  const std::string columns = dense.kernel.extent(dense.kernel.reduced_axes()).str();
  switch (variant) {
    case Variant::tiny:
      if (dense.across)
        return fmt::format("{} <= {} and {} >= {}", dense.kernel.axes[dense.tile_axis].extent.str(),
                           longest_tiny_row, dense.kernel.axes[dense.last_reduced].extent.str(),
                           shortest_tiny_line);
      return fmt::format("{} <= {}", columns, longest_tiny_row);
    case Variant::narrow: return fmt::format("{} <= {}", columns, longest_narrow_row);
    case Variant::short_rows: return fmt::format("{} <= {}", columns, longest_short_row);
    case Variant::resident: return "no other variant applies";
    case Variant::split:
      if (dense.kernel.parts != 0)
        return fmt::format("{} >= {} and {} < {}", columns, 2 * shortest_segment,
                           dense.kernel.parts.str(), few_parts);
      if (!revisits(dense)) {
        return fmt::format("a tile has at least {} elements, and there are fewer than {} tiles",
                           least_split_tile, many_items);
      }
      return fmt::format(
          "a tile has at least {} elements, and there are fewer than {} tiles or it has more than "
          "{}{}",
          least_split_tile, few_items, longest_resident_row,
          dense.across ? fmt::format(" or it cuts rows to fewer than {}", cached_run) : "");
    case Variant::general: return "some buffer is not row-major";
    case Variant::general_split:
      return "some buffer is not row-major, and the sizes are those of split";
  }
  broken("unknown variant");
}

Tiling choose_tiling(const Loops& loops, const Extents& extents, int lanes, bool transposing) {
  Tiling tiling{.segment_length = extents.length};
  const bool pointwise = !loops.accumulates && loops.has_segments();
  const int64_t columns = std::max<int64_t>(extents.columns, 1);
  tiling.tile_rows = loops.across ? across_rows(loops, extents) : along_rows(loops, columns, lanes);
  if (extents.parts > 0)
    tiling.tile_rows = std::min(
        tiling.tile_rows, round_up(divide_up(extents.band, extents.parts), loops.across ? 16 : 1));
  if (pointwise && columns > pointwise_segment && !loops.collides)
    tiling.segment_length = pointwise_segment;
  if (loops.serial && loops.strips) {
    // Each element takes its terms in the order of the rows, however the columns are dealt out.
    tiling.segment_length = std::max<int64_t>(round_up(divide_up(columns, thread_count()), 32), 64);
  }
  if (!loops.transposed.empty() || (transposing && pointwise && !loops.collides)) {
    tiling.tile_rows = loops.most_rows(lanes);
    if (loops.accumulates) {
      // It holds whole rows in scratch, so a tile has no more of them than there are.
      const int64_t fitting = std::max<int64_t>(transposed_tile / columns / 16 * 16, 16);
      tiling.tile_rows = std::min({tiling.tile_rows, fitting, extents.band});
    }
    if (pointwise)
      tiling.segment_length = std::min(columns, transposing ? strided_segment : transposed_segment);
  }
  // Rows that are neighbours in memory stay together, or each would read all of it.
  const bool interleaved = loops.variant == Variant::tiny && !loops.across;
  if (interleaved && loops.has_phases()) tiling.tile_rows = extents.band;
  const int64_t rows = std::min(tiling.tile_rows, extents.band);
  // A part is cleared strip by strip, so a strip must be a run of its columns.
  const bool can_split = extents.parts == 0 || extents.length == extents.columns;
  if (loops.is_split() ? can_split : loops.has_phases() && is_worth_splitting(loops, extents, rows))
    tiling.segment_length = split_segment(loops, extents, rows);
  if (tiling.segment_length < extents.length) {
    if (!loops.across && extents.length == columns) {
      tiling.segment_length = round_up(tiling.segment_length, 32);
      // The last segment needs a whole vector too.
      while ((extents.length - 1) % tiling.segment_length + 1 < shortest_line)
        tiling.segment_length += 32;
    }
    tiling.segments = divide_up(extents.length, tiling.segment_length);
  }
  tiling.tiles_per_band = divide_up(extents.band, tiling.tile_rows);
  tiling.items = extents.bands * tiling.tiles_per_band * tiling.segments;
  return tiling;
}

}  // namespace frit::cpu
