// A walk with its vectors across the rows of a tile, and its accumulators in scratch.

#include "codegen/cpu/emit/tile.h"

namespace frit::cpu {
namespace {

// Reductions keep their accumulators in registers for this many lines. Each line is a stream of
// memory, of which caches and prefetchers follow only a few.
constexpr int lines_at_once = 8;

class AcrossWalk {
 public:
  AcrossWalk(Tile& tile, const TileWalk& walk)
      : tile_(tile), walk_(walk), frame_(tile.frame), b_(frame_.b), code_(frame_.kernel.code) {
    const int rows = frame_.loops.most_rows(frame_.lanes);
    for (const int at : walk.body) {
      const Instruction& in = code_[at];
      const DType wide = frame_.loops.is_tiny() ? in.dtype : total_dtype(in);
      if (in.opcode == Opcode::scan) accumulators_[at] = frame_.reserve(wide, rows);
      if (!in.is_reduction()) continue;
      accumulators_[at] = tile.row_array(at);
      if (wide != in.dtype) totals_[at] = frame_.reserve(wide, rows);
    }
  }

  void emit() {
    for_each(accumulators_, [&](int at, Pointer slot, Reg /*row*/) { clear(at, slot); });
    const Reg is_long = tile_.points_between(tile_.from, tile_.to, i64) >= block_steps;
    b_.branch(is_long, [&] {
      for_each(totals_, [&](int at, Pointer slot, Reg /*row*/) { clear(at, slot); });
    });
    const Variable count = b_.variable(b_.integer(0));
    const auto after_lines = [&](int lines) {
      if (totals_.empty()) return;
      b_.set(count, b_.get(count) + lines);
      b_.branch(is_long & equal(b_.get(count) & (block_steps - 1), 0), [&] {
        for_each(totals_, [&](int at, Pointer total, Reg row) {
          b_.store(total, sum_so_far(at, total, row));
          clear(at, b_.advance(accumulators_[at], row));
        });
      });
    };
    const int axis = frame_.loops.last_reduced;
    const bool is_first = axis == frame_.loops.first_reduced;
    const Reg end = is_first ? tile_.to : frame_.extent(axis);
    const int lines = only_reduces() ? lines_at_once : 1;
    tile_.for_reduced(tile_.base, axis, [&](Points& outer) {
      b_.loop(is_first ? tile_.from : b_.integer(0), end, b_.integer(lines), [&](Reg first) {
        Points line = outer;
        line.index[axis] = first;
        lines > 1 ? emit_lines(line, minimum(first + lines, end)) : emit_line(line);
        after_lines(lines);
      });
    });
    b_.branch(is_long, [&] {
      for_each(totals_, [&](int at, Pointer total, Reg row) {
        b_.store(b_.advance(accumulators_[at], row),
                 cast(sum_so_far(at, total, row), code_[at].dtype));
      });
    });
  }

 private:
  using Arrays = std::map<int, Pointer>;

  void clear(int at, Pointer slot) {
    b_.store(slot, identity(b_, code_[at], slot.dtype, frame_.lanes));
  }

  void for_each(const Arrays& arrays, const std::function<void(int, Pointer, Reg)>& body) {
    if (arrays.empty()) return;
    tile_.for_row_vectors(tile_.base, [&](Points& /*points*/, Reg row) {
      for (const auto& [at, array] : arrays) body(at, b_.advance(array, row), row);
    });
  }

  Reg sum_so_far(int at, Pointer total, Reg row) {
    return b_.load(total, frame_.lanes) +
           cast(b_.load(b_.advance(accumulators_[at], row), frame_.lanes), total.dtype);
  }

  bool only_reduces() const {
    const auto has_order = [&](int at) {
      return code_[at].is_sink() || code_[at].opcode == Opcode::scan;
    };
    return !accumulators_.empty() && std::ranges::none_of(walk_.body, has_order);
  }

  // From the line of `first` up to `end`.
  void emit_lines(const Points& first, Reg end) {
    const int axis = frame_.loops.last_reduced;
    const auto one_vector = [&](Points& rows, Reg row) {
      const std::vector<int> body = tile_.hoist(rows, walk_, axis);
      std::map<int, Variable> sums;
      for (const auto& [at, array] : accumulators_)
        sums[at] = b_.variable(b_.load(b_.advance(array, row), rows.lanes()));
      b_.loop(first.index[axis], end, b_.integer(1), [&](Reg index) {
        Points points = rows;
        points.index[axis] = index;
        for (const int at : body) {
          if (!sums.contains(at)) {
            points.run(at);
            continue;
          }
          const Reg term = cast(tile_.term(points, at), sums[at].dtype);
          b_.set(sums[at], combine(combiner_of(code_[at]), b_.get(sums[at]), term));
        }
        tile_.keep_and_prefetch(points, walk_);
      });
      for (const auto& [at, array] : accumulators_)
        b_.store(b_.advance(array, row), b_.get(sums[at]));
    };
    tile_.for_row_vectors(first, one_vector, tile_.width_of(walk_));
  }

  void emit_line(Points& line) {
    const std::vector<int> body = tile_.hoist(line, walk_, frame_.loops.tile_axis);
    std::map<int, Variable> column_sums;
    for (const int at : body) {
      if (code_[at].opcode == Opcode::total)
        column_sums[at] = b_.variable(identity(b_, code_[at], code_[at].dtype, frame_.lanes));
    }
    const auto one_vector = [&](Points& points, Reg row) {
      for (const int at : body) {
        if (accumulators_.contains(at)) {
          accumulate(points, at, b_.advance(accumulators_[at], row));
        } else if (column_sums.contains(at)) {
          const Reg term =
              points.or_identity(points.get(code_[at].operands[0]), combiner_of(code_[at]));
          b_.set(column_sums[at], combine(combiner_of(code_[at]), b_.get(column_sums[at]), term));
        } else {
          points.run(at);
        }
      }
      tile_.keep_and_prefetch(points, walk_);
    };
    tile_.for_row_vectors(line, one_vector, tile_.width_of(walk_));
    for (const auto& [at, sum] : column_sums) {
      const Pointer total = line.address(code_[at]);
      b_.store(total, combine(combiner_of(code_[at]), b_.load(total, 1),
                              fold_lanes(combiner_of(code_[at]), b_.get(sum))));
    }
  }

  void accumulate(Points& points, int at, Pointer slot) {
    const bool scans = code_[at].opcode == Opcode::scan;
    const Reg term = scans ? points.get(code_[at].operands[0]) : tile_.term(points, at);
    const Reg sum =
        combine(combiner_of(code_[at]), b_.load(slot, points.lanes()), cast(term, slot.dtype));
    b_.store(slot, sum);
    if (scans) points.set(at, cast(sum, code_[at].dtype));
  }

  Tile& tile_;
  const TileWalk& walk_;
  Frame& frame_;
  Builder& b_;
  const std::vector<Instruction>& code_;
  Arrays accumulators_;
  Arrays totals_;  // For the sums that are blocked.
};

}  // namespace

void emit_across(Tile& tile, const TileWalk& walk) { AcrossWalk(tile, walk).emit(); }

}  // namespace frit::cpu
