// A walk with its vectors along each row, and its accumulators in registers.

#include <algorithm>

#include "codegen/cpu/emit/tile.h"

namespace frit::cpu {
namespace {

class AlongWalk {
 public:
  AlongWalk(Tile& tile, const TileWalk& walk)
      : tile_(tile),
        walk_(walk),
        frame_(tile.frame),
        b_(frame_.b),
        code_(frame_.kernel.code),
        axis_(frame_.loops.last_reduced),
        lanes_(frame_.lanes),
        is_short_(frame_.loops.is_short()),
        reductions_(frame_.kernel.find_all(walk.body, &Instruction::is_reduction)) {}

  void emit() {
    // Each row leaves a vector, and the vectors of all the rows are folded together.
    std::vector<Pointer> unfolded;
    unfolded.reserve(reductions_.size());
    for (const int at : reductions_)
      unfolded.push_back(
          frame_.reserve(code_[at].dtype, int64_t{frame_.loops.most_rows(lanes_)} * lanes_));

    if (frame_.loops.is_narrow()) {
      emit_by_columns(unfolded);
    } else {
      emit_by_rows(unfolded);
    }
    if (reductions_.empty()) return;
    tile_.for_row_vectors(tile_.base, [&](Points& /*points*/, Reg first) {
      for (size_t i = 0; i < reductions_.size(); ++i) {
        std::vector<Reg> rows;
        rows.reserve(lanes_);
        for (int row = 0; row < lanes_; ++row)
          rows.push_back(b_.load(b_.advance(unfolded[i], (first + row) * lanes_), lanes_));
        b_.store(b_.advance(tile_.row_array(reductions_[i]), first),
                 fold_rows(*code_[reductions_[i]].combiner, rows));
      }
    });
  }

 private:
  using Accumulators = std::vector<Variable>;

  void emit_by_rows(const std::vector<Pointer>& unfolded) {
    tile_.for_rows(tile_.base, [&](Points& row, Reg position) {
      totals_ = accumulators(!is_short_, lanes_);
      // The few vectors at the ends of a single line need no wide total.
      edges_ =
          is_short_ || axis_ != frame_.loops.first_reduced ? totals_ : accumulators(false, lanes_);
      if (frame_.kernel.has(Opcode::scan))
        carry_ = b_.variable(identity(b_, scan(), total_dtype(scan()), 1));
      tile_.for_reduced(row, axis_, [&](Points& line) { emit_line(line); });
      for (size_t i = 0; i < reductions_.size(); ++i) {
        const Instruction& in = code_[reductions_[i]];
        Reg result = cast(b_.get(totals_[i]), in.dtype);
        if (edges_[i].slot != totals_[i].slot)
          result = combine(*in.combiner, result, b_.get(edges_[i]));
        b_.store(b_.advance(unfolded[i], position * lanes_), result);
      }
    });
  }

  // With the rows as the inner loop, column accumulators stay in registers.
  void emit_by_columns(const std::vector<Pointer>& unfolded) {
    const auto slot = [&](size_t i, Reg row) { return b_.advance(unfolded[i], row * lanes_); };
    tile_.for_rows(tile_.base, [&](Points& /*points*/, Reg row) {
      for (size_t i = 0; i < reductions_.size(); ++i)
        b_.store(slot(i, row),
                 identity(b_, code_[reductions_[i]], code_[reductions_[i]].dtype, lanes_));
    });
    const auto all_rows = [&](Points columns) {
      body_ = tile_.hoist(columns, walk_, frame_.loops.tile_axis);
      for (const int at : body_) {
        if (code_[at].opcode == Opcode::total)
          column_sums_[at] = b_.variable(identity(b_, code_[at], code_[at].dtype, columns.lanes()));
      }
      tile_.for_rows(columns, [&](Points& points, Reg row) {
        const Accumulators own = accumulators(false, lanes_);
        for (size_t i = 0; i < own.size(); ++i) b_.set(own[i], b_.load(slot(i, row), lanes_));
        emit_vector(points, own);
        for (size_t i = 0; i < own.size(); ++i) b_.store(slot(i, row), b_.get(own[i]));
      });
      for (const auto& [at, sum] : column_sums_) {
        columns.set(code_[at].operands[0], b_.get(sum));
        columns.run(at);
      }
    };
    const int width = tile_.width_of(walk_);
    const Reg end = tile_.to & -width;
    b_.loop(b_.integer(0), end, b_.integer(width), [&](Reg column) {
      Points columns = tile_.first_row();
      columns.spread(axis_, column, width, width > shortest_line);
      all_rows(columns);
    });
    b_.loop(end, tile_.to, b_.integer(lanes_), [&](Reg column) {
      all_rows(edge(tile_.first_row(), column, tile_.to, may_overlap()));
    });
  }

  bool may_overlap() const {
    const bool overwrites_input = std::ranges::any_of(walk_.body, [&](int at) {
      return code_[at].is_sink() && frame_.kernel.buffers[code_[at].buffer].in_place;
    });
    // Wider vectors come with masks that cost nothing.
    return frame_.loops.may_overlap() && !overwrites_input && lanes_ <= shortest_line;
  }

  Points edge(Points line, Reg column, Reg last, bool overlaps) const {
    if (overlaps) {
      line.spread_overlapping(axis_, column, last);
    } else {
      line.spread_partly(axis_, column, last - column);
    }
    return line;
  }

  const Instruction& scan() const {
    return *std::ranges::find(code_, Opcode::scan, &Instruction::opcode);
  }

  Accumulators accumulators(bool wide, int lanes) {
    Accumulators fresh;
    for (const int at : reductions_) {
      const DType dtype = wide ? total_dtype(code_[at]) : code_[at].dtype;
      fresh.push_back(b_.variable(identity(b_, code_[at], dtype, lanes)));
    }
    return fresh;
  }

  void accumulate(Variable into, int reduction, Reg x) {
    const Combiner combiner = *code_[reduction].combiner;
    b_.set(into,
           combine(combiner, b_.get(into), cast(fold_lanes(combiner, x, into.lanes), into.dtype)));
  }

  // The value of a test's size in one column, if nothing else bears on it.
  std::optional<int64_t> fixed_test(int at, int64_t column) const {
    if (code_[at].opcode != Opcode::test) return {};
    const Dim index = frame_.kernel.axes[axis_].index;
    const std::optional<Dim> slope = slope_in(code_[at].size, index);
    return slope ? (code_[at].size + *slope * (column - index)).constant() : std::nullopt;
  }

  // For a short line of a fixed length, the bounds of the runs of whole vectors in which no fixed
  // test changes, as in the pieces of a concat. Empty unless there are a few.
  std::vector<int64_t> pieces() const {
    constexpr size_t most_pieces = 4;
    const int64_t length = frame_.kernel.axes[axis_].extent.constant().value_or(0);
    const auto is_fixed = [&](int at) { return fixed_test(at, 0).has_value(); };
    if (!is_short_ || length % lanes_ != 0 || length > longest_short_row ||
        frame_.kernel.has(Opcode::scan) || std::ranges::none_of(body_, is_fixed))
      return {};
    std::vector<int64_t> bounds = {0};
    for (int64_t column = 1; column < length; ++column) {
      const auto changes = [&](int at) {
        return (fixed_test(at, column) >= 0) != (fixed_test(at, column - 1) >= 0);
      };
      if (std::ranges::none_of(body_, changes)) continue;
      if (column % lanes_ != 0 || bounds.size() == most_pieces) return {};
      bounds.push_back(column);
    }
    bounds.push_back(length);
    return bounds.size() > 2 ? bounds : std::vector<int64_t>();
  }

  // Each piece is a loop of its own, with no masks.
  void emit_pieces(Points& line, const std::vector<int64_t>& bounds) {
    const std::vector<int> whole = body_;
    std::erase_if(body_, [&](int at) { return fixed_test(at, 0).has_value(); });
    for (size_t piece = 0; piece + 1 < bounds.size(); ++piece) {
      for (const int at : whole) {
        if (const auto size = fixed_test(at, bounds[piece]))
          line.set(at, b_.constant(boolean, int64_t{*size >= 0}));
      }
      const int64_t length = bounds[piece + 1] - bounds[piece];
      emit_whole_vectors(line, b_.integer(bounds[piece]), b_.integer(bounds[piece + 1]),
                         length / lanes_ % 2 == 0 ? 2 * lanes_ : lanes_, totals_);
    }
  }

  // The loop over the last reduced axis.
  void emit_line(Points& line) {
    const bool whole_axis = axis_ != frame_.loops.first_reduced;
    const Reg from = whole_axis ? b_.integer(0) : tile_.from;
    const Reg to = whole_axis ? frame_.extent(axis_) : tile_.to;
    body_ = tile_.hoist(line, walk_, axis_);
    if (const std::vector<int64_t> bounds = pieces(); !bounds.empty())
      return emit_pieces(line, bounds);
    const std::vector<int> tests = frame_.kernel.find_all(body_, [&](const Instruction& in) {
      const Dim slope = frame_.loops.slope(in, axis_).value_or(0);
      return in.opcode == Opcode::test && in.inputs.empty() && (slope == 1 || slope == -1);
    });
    if (tests.empty() || frame_.loops.is_tiny() || frame_.kernel.has(Opcode::scan))
      return emit_run(line, from, to);
    std::erase_if(body_, [&](int at) { return std::ranges::binary_search(tests, at); });
    emit_runs(line, tests, from, to);
  }

  // Cuts a line where any of these tests changes, as between the pieces of a concat. Within a
  // run each is one scalar, and no access needs a mask for it.
  void emit_runs(const Points& line, const std::vector<int>& tests, Reg from, Reg to) {
    in_runs_ = true;
    const Variable next = b_.variable(from);
    b_.loop(b_.integer(0), b_.integer(std::ssize(tests) + 1), b_.integer(1), [&](Reg /*run*/) {
      Points run = line;
      const Reg first = run.index[axis_] = b_.get(next);
      Reg last = to;
      for (const int at : tests) {
        const Reg slack = run.evaluate(code_[at].size, false);
        const bool rises = frame_.loops.slope(code_[at], axis_) == Dim(1);
        const Reg change = rises ? first - slack : first + slack + 1;
        last = select(change > first, minimum(last, change), last);
        run.set(at, slack >= 0);
      }
      b_.set(next, last);
      b_.branch(first < last, [&] { emit_run(run, first, last); });
    });
  }

  void emit_run(const Points& line, Reg from, Reg to) {
    const auto edge_vector = [&](Reg column, Reg last) {
      const auto emit = [&](bool overlaps) {
        Points points = edge(line, column, last, overlaps);
        emit_vector(points, edges_);
      };
      if (!in_runs_ || !may_overlap()) return emit(may_overlap());
      b_.branch(to - from >= lanes_, [&] { emit(true); }, [&] { emit(false); });
    };
    const auto edge_vectors = [&](Reg first, Reg last) {
      b_.loop(first, last, b_.integer(lanes_), [&](Reg column) { edge_vector(column, last); });
    };
    const int width = tile_.width_of(walk_);
    const std::optional<Reg> head = is_short_ ? std::nullopt : columns_to_alignment(line, from);
    if (!head) {
      const Reg end = from + ((to - from) & -width);
      is_short_ ? emit_whole_vectors(line, from, end, width, totals_)
                : emit_bulk(line, from, end, width);
      return width == lanes_ ? b_.branch(end < to, [&] { edge_vector(end, to); })
                             : edge_vectors(end, to);
    }
    // An end that is not empty gets at least a vector, which then overlaps no streamed line.
    const Reg start = minimum(from + *head, to);
    const Reg spare = select(equal((to - start) & (lanes_ - 1), 0), b_.integer(0),
                             (1 - frame_.control(Control::cached)) * lanes_);
    const Reg end = start + (maximum(to - start - spare, 0) & -width);
    // One copy of the loop serves both ends.
    b_.loop(b_.integer(0), b_.integer(2), b_.integer(1), [&](Reg side) {
      const Reg before = equal(side, 0);
      edge_vectors(select(before, from, end), select(before, start, to));
      b_.branch(before, [&] { emit_bulk(line, start, end, width); });
    });
  }

  // How many columns precede the first whole cache line of the pass's first contiguous store.
  std::optional<Reg> columns_to_alignment(const Points& line, Reg from) {
    for (const int at : body_) {
      const Instruction& in = code_[at];
      const bool plain =
          in.opcode == Opcode::store && in.predicate == none && in.inputs.size() == 1;
      if (!plain || frame_.loops.slope(in, axis_) != Dim(1)) continue;
      Points first = line;
      first.index[axis_] = from;
      const Reg element = floor_divide(b_.address(first.address(in)),
                                       b_.integer(static_cast<int64_t>(size_of(in.dtype))), true);
      const int64_t period = std::min<int64_t>(64 / size_of(in.dtype), 32);
      const Reg head = (0 - element) & (period - 1);
      return frame_.control(Control::peels) *
             select((head > 0) & (head < shortest_line), head + period, head);
    }
    return {};
  }

  void emit_whole_vectors(const Points& line, Reg start, Reg end, int width,
                          const Accumulators& into) {
    b_.loop(start, end, b_.integer(width), [&](Reg column) {
      Points points = line;
      points.spread(axis_, column, width, !(in_runs_ && is_short_));
      emit_vector(points, into);
    });
  }

  void emit_bulk(const Points& line, Reg start, Reg end, int width) {
    const auto steps = [&](Reg first, Reg last) {
      const Accumulators block = accumulators(false, width);
      emit_whole_vectors(line, first, last, width, block);
      for (size_t i = 0; i < reductions_.size(); ++i) {
        accumulate(totals_[i], reductions_[i], b_.get(block[i]));
      }
    };
    const auto is_float_sum = [&](int at) {
      return code_[at].combiner == Combiner::sum && is_floating(code_[at].dtype);
    };
    if (std::ranges::none_of(reductions_, is_float_sum)) return steps(start, end);
    const int64_t block = int64_t{block_steps} * width;
    b_.loop(start, end, b_.integer(block),
            [&](Reg first) { steps(first, minimum(first + block, end)); });
  }

  void emit_vector(Points& points, const Accumulators& into) {
    points.by_quotients(body_, [&](Points& known) { emit_body(known, into); });
  }

  void emit_body(Points& points, const Accumulators& into) {
    size_t next = 0;
    for (const int at : body_) {
      const Instruction& in = code_[at];
      if (in.is_reduction()) {
        accumulate(into[next++], at, points.or_identity(tile_.term(points, at), *in.combiner));
      } else if (column_sums_.contains(at)) {
        accumulate(column_sums_[at], at, points.get(in.operands[0]));
      } else if (std::ranges::count(frame_.loops.transposed_stores, at) > 0) {
        tile_.keep(points, at, b_.splat(points.get(in.operands[0]), points.lanes()));
      } else if (in.opcode == Opcode::scan) {
        const Combiner how = combiner_of(in);
        const Reg terms = cast(points.or_identity(points.get(in.operands[0]), how), carry_.dtype);
        const Reg merged = combine(how, b_.splat(b_.get(carry_), lanes_), scan_lanes(how, terms));
        points.set(at, cast(merged, in.dtype));
        b_.set(carry_, b_.extract(merged, b_.integer(lanes_ - 1)));
      } else {
        points.run(at);
      }
    }
    tile_.keep_and_prefetch(points, walk_);
  }

  Tile& tile_;
  const TileWalk& walk_;
  Frame& frame_;
  Builder& b_;
  const std::vector<Instruction>& code_;
  int axis_;
  int lanes_;
  bool is_short_;
  bool in_runs_ = false;  // A run may be shorter than a vector, and start within a cache line.
  std::vector<int> reductions_;
  std::vector<int> body_;  // What is left after hoisting.
  Accumulators totals_, edges_;
  std::map<int, Variable> column_sums_;
  Variable carry_;
};

}  // namespace

void emit_along(Tile& tile, const TileWalk& walk) { AlongWalk(tile, walk).emit(); }

}  // namespace frit::cpu
