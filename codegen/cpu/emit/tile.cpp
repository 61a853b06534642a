#include "codegen/cpu/emit/tile.h"

#include <algorithm>
#include <numeric>

#include "codegen/cpu/vector/instructions.h"
#include "support/fail.h"

namespace frit::cpu {

// A lone walk along a row requests memory one page ahead.
constexpr int64_t read_ahead_bytes = 4096;

Tile::Tile(Frame& frame, std::vector<int> kept)
    : frame(frame), base(frame), to_next(frame.kernel.axes.size()), kept_(std::move(kept)) {}

Pointer Tile::row_array(int at) {
  Pointer& array = row_arrays_[at];
  if (array.value == nullptr) {
    array = frame.reserve(frame.kernel.code[at].dtype, frame.loops.most_rows(frame.lanes));
  }
  return array;
}

int64_t Tile::kept_bytes_before(int at) const {
  size_t bytes = 0;
  for (auto other = kept_.begin(); other != kept_.end() && *other != at; ++other)
    bytes += size_of(kept_dtype(frame.kernel.code[*other]));
  return static_cast<int64_t>(bytes);
}

// Kept values lie in the order of the loops, with the vector axis padded.
Pointer Tile::kept_at(const Points& points, int at) {
  const Loops& loops = frame.loops;
  Builder& b = frame.b;
  const Reg start = frame.control(Control::kept_offset) +
                    frame.control(Control::kept_count) * kept_bytes_before(at);
  const Pointer values = b.scratch(start, kept_dtype(frame.kernel.code[at]));

  std::vector<int> axes(loops.last_reduced - loops.first_reduced + 1);
  std::iota(axes.begin(), axes.end(), loops.first_reduced);
  axes.insert(loops.across ? axes.end() : axes.begin(), loops.tile_axis);
  Reg line = b.integer(0);
  for (const int axis : axes) {
    const bool is_row = axis == loops.tile_axis;
    const bool is_first = axis == loops.first_reduced;
    Reg extent = is_row     ? frame.control(Control::tile_rows)
                 : is_first ? frame.control(Control::segment_length)
                            : frame.extent(axis);
    if (axis == axes.back() && !is_row) extent = (extent + 31) & -16;
    line = line * extent - (is_row ? base.index[axis] : is_first ? from : b.integer(0));
    if (axis != axes.back()) line = line + points.index[axis];
  }
  return b.advance(b.advance(values, line), points.index[axes.back()]);
}

void Tile::keep(const Points& points, int at, Reg value) {
  const Pointer to = kept_at(points, at);
  frame.b.store(to, cast(value, to.dtype));
}

Reg Tile::recall(const Points& points, int at) {
  return reinterpret(frame.b.load(kept_at(points, at), points.lanes()),
                     frame.kernel.code[at].dtype);
}

Points Tile::at_row(Points points, Reg row, int lanes) {
  points.fetch = [this, row, lanes](const Points& where, int at) {
    if (frame.kernel.varies_in_row(frame.kernel.code[at])) return recall(where, at);
    ensure(row_arrays_.contains(at), "a row's value is computed before it is read");
    return frame.b.load(frame.b.advance(row_array(at), row), lanes);
  };
  return points;
}

void Tile::for_row_vectors(const Points& outer, const RowBody& body, int wide_lanes) {
  const int axis = frame.loops.tile_axis;
  const Reg end = wide_lanes > 0 ? rows & -wide_lanes : frame.b.integer(0);
  frame.b.loop(frame.b.integer(0), end, frame.b.integer(wide_lanes), [&](Reg row) {
    Points points = at_row(outer, row, wide_lanes);
    points.spread(axis, base.index[axis] + row, wide_lanes, true);
    body(points, row);
  });
  const auto one_vector = [&](Reg row) {
    Points points = at_row(outer, row, frame.lanes);
    points.spread_partly(axis, base.index[axis] + row, rows - row);
    body(points, row);
  };
  if (frame.loops.most_rows(frame.lanes) == frame.lanes) return one_vector(end);
  frame.b.loop(end, rows, frame.b.integer(frame.lanes), one_vector);
}

int Tile::width_of(const TileWalk& walk) const {
  const Loops& loops = frame.loops;
  const auto resists = [&](int at) {
    const Instruction& in = frame.kernel.code[at];
    const std::optional<Dim> step = in.is_access() ? loops.slope(in, loops.vector_axis()) : Dim(0);
    const bool lane_by_lane =
        step != Dim(1) && (in.collides || (step != Dim(0) && step != Dim(-1)));
    return lane_by_lane || in.opcode == Opcode::scan;
  };
  const bool widens = loops.is_long() || loops.is_narrow();
  if (!widens || walk.body.size() > 48 || std::ranges::any_of(walk.body, resists))
    return frame.lanes;
  if (loops.is_narrow()) return narrow_width;

  const auto is_light = [&](int at) {
    const Instruction& in = frame.kernel.code[at];
    return size_of(in.dtype) <= 4 && !in.is_sink() && !in.is_costly() &&
           !(in.is_reduction() && in.reduction->term.is_costly());
  };
  // With little to do for each point, the latency of the accumulators would set the pace.
  if (walk.body.size() <= 8 && !loops.across && std::ranges::all_of(walk.body, is_light))
    return 4 * frame.lanes;
  // A short chain of arithmetic gains from more copies side by side; a long one would spill.
  return frame.lanes == 8 && walk.body.size() <= 28 ? 32 : 16;
}

void Tile::for_rows(const Points& outer, const RowBody& body) {
  const int axis = frame.loops.tile_axis;
  frame.b.loop(frame.b.integer(0), rows, frame.b.integer(1), [&](Reg row) {
    Points points = at_row(outer, row, 1);
    points.index[axis] = base.index[axis] + row;
    body(points, row);
  });
}

void Tile::for_reduced(const Points& outer, int end, const std::function<void(Points&)>& body) {
  Points points = outer;
  const std::function<void(int)> nest = [&](int axis) {
    if (axis == end) return body(points);
    const bool first = axis == frame.loops.first_reduced;
    frame.b.loop(first ? from : frame.b.integer(0), first ? to : frame.extent(axis),
                 frame.b.integer(1), [&](Reg index) {
                   points.index[axis] = index;
                   nest(axis + 1);
                 });
  };
  nest(frame.loops.first_reduced);
}

std::vector<int> Tile::hoist(Points& points, const TileWalk& walk, int axis) {
  const Kernel& kernel = frame.kernel;
  const auto varies = [&](int at) { return (kernel.code[at].axes >> axis & 1) != 0; };
  std::vector<int> rest;
  for (const int at : walk.body) {
    if (!varies(at) && !kernel.code[at].is_reduction()) {
      points.run(at);
      continue;
    }
    rest.push_back(at);
    for (const int input : kernel.code[at].inputs) {
      if (!varies(input) && !std::ranges::binary_search(rest, input)) points.get(input);
    }
  }
  return rest;
}

// Offsets follow from the steps of the load, so that the loop need not compute a second address.
void Tile::request(int at, Points& origin, const std::vector<Reg>& steps, int64_t bytes) {
  Builder& b = frame.b;
  const Instruction& load = frame.kernel.code[at];
  Reg offset = b.integer(0);
  for (size_t axis = 0; axis < steps.size(); ++axis) {
    const std::optional<Dim> slope = frame.loops.slope(load, axis);
    if (steps[axis] && slope) offset = offset + steps[axis] * origin.evaluate(*slope, false);
  }
  const Pointer first = b.advance(origin.address(load), offset);
  const auto element = static_cast<int64_t>(size_of(load.dtype));
  for (int64_t byte = 0; byte < origin.lanes() * element; byte += 64)
    b.prefetch(b.advance(first, b.integer((bytes + byte) / element)), 2);
}

void Tile::keep_and_prefetch(Points& points, const TileWalk& walk) {
  Builder& b = frame.b;
  const Loops& loops = frame.loops;
  for (const int at : walk.keeps) keep(points, at, b.splat(points.get(at), points.lanes()));

  Points origin = points;
  if (walk.halves_prefetches) {
    Reg& column = origin.index[loops.last_reduced];
    column = apply(ScalarOp::shift_right, i64,
                   std::array{column, frame.control(Control::prefetch_shift)});
  }
  for (const int at : walk.prefetches) request(at, origin, to_next, 0);

  std::vector<Reg> further(to_next.size());
  if (loops.across) further[loops.last_reduced] = frame.control(Control::lines_ahead);
  for (const int at : walk.read_aheads)
    request(at, points, further, loops.across ? 0 : read_ahead_bytes);
}

Reg Tile::points_between(Reg first, Reg last, DType dtype) {
  const AxisSet others = frame.kernel.reduced_axes() & ~(AxisSet{1} << frame.loops.first_reduced);
  return cast((last - first) * frame.size(frame.kernel.extent(others)), dtype);
}

Reg Tile::spell(int reduction, Formula Reduction::* formula,
                const std::function<Reg(Formula::Kind, int at)>& leaf) {
  const Speller<Reg> speller{
      leaf, [&](Number number, DType dtype) { return frame.b.constant(dtype, number); },
      [](ScalarOp op, DType dtype, std::span<const Reg> x) {
        return op == ScalarOp::exp ? exp_nonpositive(x[0]) : apply(op, dtype, x);
      },
      /*has_empty_parts=*/false};
  return speller(frame.kernel, reduction, frame.kernel.code[reduction].reduction->*formula);
}

Reg Tile::term(Points& points, int reduction) {
  return spell(reduction, &Reduction::term, [&](Formula::Kind /*kind*/, int at) {
    return at != none ? points.get(at)
                      : points_between(from, to, frame.kernel.code[reduction].dtype);
  });
}

}  // namespace frit::cpu
