#include "codegen/cpu/tiling.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "support/rounding.h"

namespace frit::cpu {
namespace {

using namespace comparisons;
using Sizes = Extents<int64_t>;

// Work is cut into this many items if that is free, so that a large machine's threads all have
// some.
constexpr int64_t many_items = 64;
// From this many tiles up, a kernel of several passes shares out whole rows, since splitting them
// costs a second trip through memory.
constexpr int64_t few_items = 8;
// With fewer parts of a column accumulator than this, threads share the columns.
constexpr int64_t few_parts = 4;
// Below this many vector instructions' worth of points, waking threads costs more than it saves.
constexpr int64_t least_parallel_work = 1 << 17;

// What a tile reads. Memory is busiest when passes take turns this often.
constexpr int64_t along_tile_bytes = 8192;
// The rest count elements. These are the points of a tile whose vectors lie across its rows: a tiny
// one fits L1, and for the others long contiguous runs matter more than fitting L2.
constexpr int64_t tiny_tile = 1024;
constexpr int64_t across_tile = 1 << 18;
// No such tile is made narrower than these just to have more, in a small tensor and a large one.
constexpr int64_t cached_points = 1 << 21;
constexpr int64_t cached_run = 256;
constexpr int64_t memory_run = 1024;
// A tile that is read across memory must keep its cache lines until it has used all of each.
constexpr int64_t transposed_tile = 1 << 15;
constexpr int64_t transposed_segment = 256;
constexpr int64_t strided_segment = 64;
constexpr int64_t pointwise_segment = 4096;

// A longer tile has left the cache by its next pass, and a shorter one does not repay the phases.
constexpr int64_t longest_resident_row = 1 << 19;
constexpr int64_t least_split_tile = 1 << 16;
// A segment is walked twice in cache, and each later phase merges all the segments of its row.
constexpr int64_t shortest_segment = 1 << 12;
constexpr int64_t longest_segment = 1 << 15;
constexpr int64_t most_segments = 256;

// Private bins cost a pass to clear and one to merge, so each must take several values.
constexpr int64_t values_per_bin = 16;
constexpr int64_t least_binned_points = 1 << 15;
constexpr int64_t most_bin_groups = 32;

// In shorter lines, the odd elements at the two ends cost more than aligning the rest gains.
constexpr int64_t least_peeled_line = 512;
// How far ahead memory is requested, and the longest row that is requested whole.
constexpr int64_t prefetch_reach = 1024;

// Whether the outputs would have left the cache before the next kernel reads them. A kernel can
// expect three quarters of the last cache. A large processor reports the sum of its caches, of
// which a core reaches one, so no more than 32 MiB count.
bool overflows_cache(int64_t written, int64_t read) {
  static const int64_t cache =
      std::clamp<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 8 << 20, 32 << 20) / 4 * 3;
  return written >= cache / 4 && read >= cache - written;
}

// Whether neighbours along the last axis of some buffer lie in different cache lines.
bool has_far_neighbours(const Kernel& kernel, const Arguments& arguments) {
  for (size_t i = 0; i < arguments.buffers.size() && !arguments.dense; ++i) {
    const Parameter& buffer = kernel.buffers[i];
    if (buffer.external && !buffer.shape.empty() &&
        std::abs(arguments.buffers[i].strides[buffer.shape.size() - 1]) >= 16)
      return true;
  }
  return false;
}

std::vector<Dim> listed(const Extents<Dim>& x) {
  return {x.bands, x.band, x.columns, x.length, x.line, x.parts};
}
Sizes unlisted(const SizeList::Values& x) { return {x[0], x[1], x[2], x[3], x[4], x[5]}; }

bool revisits(const Loops& loops) { return loops.order.passes.size() > 1; }

int64_t across_rows(const Loops& loops, const Sizes& extents) {
  const int64_t columns = std::max<int64_t>(extents.columns, 1);
  const int64_t all_rows = extents.bands * extents.band;
  // A single pass is better cut into segments.
  const bool narrows = revisits(loops) && all_rows * columns <= cached_points;
  int64_t rows = std::max(all_rows / many_items, narrows ? cached_run : memory_run);
  if (loops.is_tiny()) {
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

// Whether threads should share the rows of a kernel whose tiles have this many: a Precondition for
// sizes, and a bool for one launch.
template <class Size>
auto is_worth_splitting(const Loops& loops, const Extents<Size>& extents, Size rows) {
  if (loops.kernel.parts != 0) {
    return extents.columns >= 2 * shortest_segment && extents.parts < few_parts &&
           extents.columns <= extents.length;
  }
  const Size tile = rows * extents.columns;
  const Size tiles = extents.bands * divide_up(extents.band, rows);
  const auto is_large = extents.length >= 2 && tile >= least_split_tile;
  if (!revisits(loops)) return is_large && tiles < many_items;
  // Reading memory twice in long runs is quicker than reading it once in short ones.
  const auto cuts_runs = loops.across && rows < extents.band && rows < cached_run;
  return is_large && (tiles < few_items || tile > longest_resident_row || cuts_runs);
}

int64_t split_segment(const Loops& loops, const Sizes& extents, int64_t rows) {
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

struct Cuts {
  int64_t tile_rows;
  int64_t segment_length;
  int64_t segments = 1;
};

// `transposing` says that some buffer's strides put each point of a line in a cache line of its
// own.
Cuts choose_cuts(const Loops& loops, const Sizes& extents, int lanes, bool transposing,
                 int (*threads)()) {
  const bool pointwise = !loops.accumulates && loops.has_segments();
  const int64_t columns = std::max<int64_t>(extents.columns, 1);
  int64_t rows = loops.across ? across_rows(loops, extents) : along_rows(loops, columns, lanes);
  int64_t length = extents.length;
  if (extents.parts > 0)
    rows = std::min(rows, round_up(divide_up(extents.band, extents.parts), loops.across ? 16 : 1));
  if (pointwise && columns > pointwise_segment && (!loops.collides || loops.has_bins))
    length = pointwise_segment;
  // Each element takes its terms in the order of the rows, however the columns are dealt out.
  if (loops.serial && loops.strips)
    length = std::max<int64_t>(round_up(divide_up(columns, threads()), 32), 64);
  if (loops.transposes() || (transposing && pointwise && !loops.collides)) {
    rows = loops.most_rows(lanes);
    // It holds whole rows in scratch, so a tile has no more of them than there are.
    const int64_t fitting = std::max<int64_t>(transposed_tile / columns / 16 * 16, 16);
    if (loops.accumulates) rows = std::min({rows, fitting, extents.band});
    if (pointwise) length = std::min(columns, transposing ? strided_segment : transposed_segment);
  }
  // Rows that are neighbours in memory stay together, or each would read all of it.
  if (loops.is_tiny() && !loops.across && loops.has_phases()) rows = extents.band;
  const int64_t present = std::min(rows, extents.band);
  // A part is cleared strip by strip, so a strip must be a run of its columns.
  if (loops.is_split() ? extents.parts == 0 || extents.length == extents.columns
                       : loops.has_phases() && is_worth_splitting(loops, extents, present))
    length = split_segment(loops, extents, present);
  if (length >= extents.length) return {rows, length};
  if (!loops.across && extents.length == columns) {
    length = round_up(length, 32);
    // The last segment needs a whole vector too.
    while ((extents.length - 1) % length + 1 < shortest_line) length += 32;
  }
  return {rows, length, divide_up(extents.length, length)};
}

// `streams` says that stores should bypass the cache.
void choose_traffic(Tiling& tiling, const Loops& loops, const Sizes& extents, const Cuts& cuts,
                    int lanes, bool streams) {
  // Only whole cache lines may be streamed, and only by the main loop.
  const int step = loops.is_narrow() ? narrow_width : loops.is_short() ? lanes : 32;
  const bool ragged = streams && (loops.across ? loops.is_tiny() || extents.band % 16 != 0
                                               : extents.line % step != 0);
  const bool staged = ragged && !loops.staged.empty() && extents.line < least_peeled_line &&
                      cuts.segments == 1 && cuts.tile_rows * extents.columns <= most_staged;
  const bool peels = !loops.across && !loops.is_short() && !staged &&
                     extents.line >= least_peeled_line / (streams ? 2 : 1);
  tiling[Control::staged] = static_cast<int64_t>(staged);
  tiling[Control::peels] = static_cast<int64_t>(peels);
  tiling[Control::cached] = static_cast<int64_t>(!streams || staged || (ragged && !peels));
  tiling[Control::lines_ahead] = loops.across ? divide_up(prefetch_reach, cuts.tile_rows) : 0;
  tiling[Control::prefetch_shift] = static_cast<int64_t>(extents.line > prefetch_reach);
}

// The elements that a kept value takes for one row, with each line padded as Tile lays it out.
int64_t kept_row(const Loops& loops, const Sizes& extents, const Cuts& cuts) {
  if (loops.across) return extents.columns;
  const bool one_axis = loops.first_reduced == loops.last_reduced;
  const int64_t padded_line = ((one_axis ? cuts.segment_length : extents.line) + 31) & -16;
  return extents.columns / std::max<int64_t>(extents.line, 1) * padded_line;
}

}  // namespace

Extents<Dim> extents_of(const Loops& loops) {
  const Kernel& kernel = loops.kernel;
  return {kernel.extent(kernel.kept_axes() & ~(AxisSet{1} << loops.tile_axis)),
          kernel.axes[loops.tile_axis].extent,
          kernel.extent(kernel.reduced_axes()),
          kernel.axes[loops.first_reduced].extent,
          kernel.axes[loops.last_reduced].extent,
          kernel.parts};
}

Precondition should_split(const Loops& resident, Chooser& chooser, const std::string& name) {
  if (!resident.can_share_rows) return false;
  const Extents<Dim> extents = extents_of(resident);
  if (!resident.across) return is_worth_splitting<Dim>(resident, extents, 1);
  const auto tile_rows =
      [resident, list = SizeList(resident.kernel, listed(extents))](const Arguments& arguments) {
        const Sizes sizes = unlisted(list.evaluate(arguments));
        return std::min(across_rows(resident, sizes), sizes.band);
      };
  // The first comparison follows from the others, and spares a small launch the probe.
  return extents.band * extents.columns >= least_split_tile &&
         is_worth_splitting(resident, extents, chooser.measure(name, tile_rows));
}

Tiler::Tiler(Loops loops, const Emitted& function, const Target& target)
    : loops_(std::move(loops)), footprint_(function.footprint), lanes_(target.lanes()) {
  Dim written = 0;
  Dim read = 0;
  for (const Parameter& buffer : loops_.kernel.buffers) {
    Dim& bytes = buffer.written ? written : read;
    if (buffer.written || !buffer.in_place)
      bytes = bytes + product(buffer.shape) * size_of(buffer.dtype);
  }
  std::vector<Dim> sizes = listed(extents_of(loops_));
  sizes.insert(sizes.end(), {written, read});
  sizes.insert(sizes.end(), function.sizes.begin(), function.sizes.end());
  sizes_ = SizeList(loops_.kernel, sizes);
  for (const Instruction& in : loops_.kernel.code) work_per_point_ += in.is_costly() ? 8 : 1;
}

Tiling Tiler::tile(const Arguments& arguments, int (*threads)()) const {
  const SizeList::Values values = sizes_.evaluate(arguments);
  const Sizes extents = unlisted(values);
  const Cuts cuts =
      choose_cuts(loops_, extents, lanes_, has_far_neighbours(loops_.kernel, arguments), threads);
  Tiling tiling;
  tiling.arguments.resize_for_overwrite(first_buffer_argument);
  tiling[Control::tile_rows] = cuts.tile_rows;
  tiling[Control::tiles_per_band] = divide_up(extents.band, cuts.tile_rows);
  tiling[Control::length] = extents.columns > 0 ? extents.length : 0;
  tiling[Control::segments] = cuts.segments;
  tiling[Control::segment_length] = cuts.segment_length;
  tiling[Control::kept_offset] = footprint_.scratch_bytes;
  tiling[Control::kept_count] = footprint_.kept_bytes > 0
                                    ? round_up(kept_row(loops_, extents, cuts) * cuts.tile_rows, 64)
                                    : 0;
  choose_traffic(tiling, loops_, extents, cuts, lanes_,
                 !arguments.is_block && overflows_cache(values[6], values[7]));
  for (const BufferArgument& buffer : arguments.buffers)
    tiling.arguments.push_back(reinterpret_cast<int64_t>(buffer.data));
  tiling.arguments.append(values.begin() + 8, values.end());

  tiling.scratch_bytes =
      footprint_.scratch_bytes + footprint_.kept_bytes * tiling[Control::kept_count];
  tiling.items = extents.bands * tiling[Control::tiles_per_band] * cuts.segments;
  if (loops_.has_phases() && (cuts.segments > 1 || loops_.is_split())) {
    tiling.phases = footprint_.phases;
    tiling.workspace_bytes =
        footprint_.workspace_bytes * tiling.items * round_up(cuts.tile_rows, lanes_);
  }
  tiling.groups = extents.parts > 0 ? extents.parts : loops_.serial ? 1 : 0;
  if (loops_.has_bins) {
    const int64_t points = extents.bands * extents.band * extents.columns;
    const auto element = static_cast<int64_t>(size_of(loops_.kernel.code.back().dtype));
    tiling.bins = values[6] / element;
    tiling.groups = std::clamp<int64_t>(
        points / std::max(values_per_bin * tiling.bins, least_binned_points), 1, most_bin_groups);
    tiling.groups = std::bit_floor<uint64_t>(tiling.groups);
  }
  tiling.strips = loops_.strips ? cuts.segments : 1;
  tiling.units = tiling.groups > 0 ? tiling.groups * tiling.strips : tiling.items;
  tiling.columns = extents.columns;
  tiling.strip_columns = cuts.segments > 1 ? cuts.segment_length : extents.columns;
  const double work = static_cast<double>(extents.bands * extents.band) *
                      static_cast<double>((extents.columns + 8) * work_per_point_);
  tiling.is_parallel = !arguments.is_block && work >= least_parallel_work && tiling.units > 1 &&
                       !(loops_.serial && extents.parts > 0);
  return tiling;
}

}  // namespace frit::cpu
