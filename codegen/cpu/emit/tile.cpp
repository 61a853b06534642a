#include "codegen/cpu/emit/tile.h"

#include <algorithm>
#include <numeric>

#include "codegen/cpu/vector/instructions.h"
#include "support/fail.h"

namespace frit::cpu {

constexpr int64_t read_ahead_bytes = 4096;
// A cache line of f32, so that a narrow kernel can stream its stores.
constexpr int narrow_width = 16;

Tile::Tile(Frame& frame, std::vector<int> kept)
    : frame(frame), base(frame), to_next(frame.kernel.axes.size()), kept_(std::move(kept)) {}

Pointer Tile::row_array(int at) {
  Pointer& array = row_arrays_[at];
  if (array.value == nullptr) {
    array = frame.reserve(frame.kernel.code[at].dtype, frame.loops.most_rows(frame.lanes));
  }
  return array;
}

// Kept values lie in the order of the loops, with the vector axis padded.
Pointer Tile::kept_at(const Points& points, int at) {
  const Loops& loops = frame.loops;
  Builder& b = frame.b;
  int64_t bytes_before = 0;
  for (auto other = kept_.begin(); *other != at; ++other)
    bytes_before += static_cast<int64_t>(size_of(kept_dtype(frame.kernel.code[*other])));
  const Reg start =
      frame.control(Control::kept_offset) + frame.control(Control::kept_count) * bytes_before;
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

Reg Tile::fetch(const Points& points, int at, Reg row, int lanes) {
  if (frame.kernel.varies_in_row(frame.kernel.code[at]))
    return reinterpret(frame.b.load(kept_at(points, at), points.lanes()),
                       frame.kernel.code[at].dtype);
  ensure(row_arrays_.contains(at), "a row's value is computed before it is read");
  return frame.b.load(frame.b.advance(row_array(at), row), lanes);
}

void Tile::row_vectors_from(Reg first, const Points& outer,
                            const std::function<void(Points&, Reg)>& body) {
  const int axis = frame.loops.tile_axis;
  const auto one_vector = [&](Reg row) {
    Points points = outer;
    points.spread_partly(axis, base.index[axis] + row, rows - row);
    points.fetch = [this, row](const Points& where, int at) {
      return fetch(where, at, row, frame.lanes);
    };
    body(points, row);
  };
  if (frame.loops.most_rows(frame.lanes) == frame.lanes) return one_vector(first);
  frame.b.loop(first, rows, frame.b.integer(frame.lanes), one_vector);
}

void Tile::for_row_vectors(const Points& outer, const std::function<void(Points&, Reg)>& body) {
  row_vectors_from(frame.b.integer(0), outer, body);
}

void Tile::for_wide_row_vectors(const Points& outer, int lanes,
                                const std::function<void(Points&, Reg)>& body) {
  const int axis = frame.loops.tile_axis;
  const Reg end = rows & -lanes;
  frame.b.loop(frame.b.integer(0), end, frame.b.integer(lanes), [&](Reg row) {
    Points points = outer;
    points.spread(axis, base.index[axis] + row, lanes, true);
    points.fetch = [this, row, lanes](const Points& where, int at) {
      return fetch(where, at, row, lanes);
    };
    body(points, row);
  });
  row_vectors_from(end, outer, body);
}

int Tile::width_of(const Pass& pass) const {
  const Loops& loops = frame.loops;
  const Dim axis = frame.kernel.axes[loops.across ? loops.tile_axis : loops.last_reduced].index;
  const auto resists = [&](int at) {
    const Instruction& in = frame.kernel.code[at];
    const std::optional<Dim> step = in.is_access() ? slope_in(in.size, axis) : Dim(0);
    const bool lane_by_lane =
        step != Dim(1) && (in.collides || (step != Dim(0) && step != Dim(-1)));
    return lane_by_lane || in.opcode == Opcode::scan;
  };
  const bool widens = loops.variant != Variant::tiny && loops.variant != Variant::short_rows;
  if (!widens || pass.body.size() > 48 || std::ranges::any_of(pass.body, resists))
    return frame.lanes;
  if (loops.variant == Variant::narrow) return narrow_width;

  const auto is_light = [&](int at) {
    const Instruction& in = frame.kernel.code[at];
    return size_of(in.dtype) <= 4 && in.opcode != Opcode::sum_exp && !in.is_sink() &&
           !(in.opcode == Opcode::map && is_expensive(in.op));
  };
  // With little to do for each point, the latency of the accumulators would set the pace.
  if (pass.body.size() <= 8 && !loops.across && std::ranges::all_of(pass.body, is_light))
    return 4 * frame.lanes;
  // A short chain of arithmetic gains from more copies side by side; a long one would spill.
  return frame.lanes == 8 && pass.body.size() <= 28 ? 32 : 16;
}

Points Tile::first_row() {
  Points points = base;
  points.fetch = [this](const Points& where, int at) {
    return fetch(where, at, frame.b.integer(0), 1);
  };
  return points;
}

void Tile::for_rows(const Points& outer, const std::function<void(Points&, Reg)>& body) {
  const int axis = frame.loops.tile_axis;
  frame.b.loop(frame.b.integer(0), rows, frame.b.integer(1), [&](Reg row) {
    Points points = outer;
    points.index[axis] = base.index[axis] + row;
    points.fetch = [this, row](const Points& where, int at) { return fetch(where, at, row, 1); };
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

std::vector<int> Tile::hoist(Points& points, const Pass& pass, int axis) {
  const Kernel& kernel = frame.kernel;
  const auto varies = [&](int at) { return (kernel.code[at].axes >> axis & 1) != 0; };
  std::vector<int> rest;
  for (const int at : pass.body) {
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
    const std::optional<Dim> slope = slope_in(load.size, frame.kernel.axes[axis].index);
    if (steps[axis] && slope) offset = offset + steps[axis] * origin.evaluate(*slope, false);
  }
  const Pointer first = b.advance(origin.address(load), offset);
  const auto element = static_cast<int64_t>(size_of(load.dtype));
  for (int64_t byte = 0; byte < origin.lanes() * element; byte += 64)
    b.prefetch(b.advance(first, b.integer((bytes + byte) / element)), 2);
}

void Tile::keep_and_prefetch(Points& points, const Pass& pass) {
  Builder& b = frame.b;
  const Loops& loops = frame.loops;
  for (const int at : pass.keeps) keep(points, at, b.splat(points.get(at), points.lanes()));

  Points origin = points;
  if (pass.halves_prefetches) {
    Reg& column = origin.index[loops.last_reduced];
    column = apply(ScalarOp::shift_right, i64,
                   std::array{column, frame.control(Control::prefetch_shift)});
  }
  for (const int at : pass.prefetches) request(at, origin, to_next, 0);

  std::vector<Reg> further(to_next.size());
  if (loops.across) further[loops.last_reduced] = frame.control(Control::lines_ahead);
  for (const int at : pass.read_aheads)
    request(at, points, further, loops.across ? 0 : read_ahead_bytes);
}

Reg Tile::points_between(Reg first, Reg last, DType dtype) {
  const AxisSet others = frame.kernel.reduced_axes() & ~(AxisSet{1} << frame.loops.first_reduced);
  return cast((last - first) * frame.size(frame.kernel.extent(others)), dtype);
}

// A merged reduction is taken about the segment's own max or mean, and corrected when segments
// meet.
Reg Tile::term(Points& points, int reduction) {
  const Instruction& in = frame.kernel.code[reduction];
  const Reg x = points.get(in.operands[0]);
  if (in.opcode == Opcode::reduce) return x;
  const Reg partner = points.get(in.operands[1]);
  if (in.opcode == Opcode::sum_exp) {
    const Reg all_absent = equal(partner, frame.b.constant(in.dtype, lowest(in.dtype)));
    return exp_nonpositive(x - select(all_absent, frame.b.constant(in.dtype, 0.0), partner));
  }
  const Reg deviation = x - partner / points_between(from, to, in.dtype);
  return in.opcode == Opcode::sum_squares ? deviation * deviation : deviation;
}

}  // namespace frit::cpu
