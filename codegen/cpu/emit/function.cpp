#include "codegen/cpu/emit/function.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "codegen/cpu/emit/tile.h"

namespace frit::cpu {
namespace {

std::vector<int> kept_by(const Loops& loops, const std::vector<TileWalk>& walks) {
  std::vector<int> kept = loops.transposed;
  kept.insert(kept.end(), loops.transposed_stores.begin(), loops.transposed_stores.end());
  for (const Walk& walk : walks) kept.insert(kept.end(), walk.keeps.begin(), walk.keeps.end());
  return kept;
}

class Emitter {
 public:
  Emitter(const Loops& loops, const Target& target, const std::string& name)
      : loops_(loops),
        code_(loops.kernel.code),
        name_(name),
        b_(target, name),
        frame_(b_, loops),
        walks_(walks_of(loops)),
        tile_(frame_, kept_by(loops, walks_)),
        reductions_(loops.kernel.find_all(&Instruction::is_reduction)) {}

  Emitted run() {
    const Reg step = loops_.strips ? frame_.control(Control::segments) : b_.integer(1);
    b_.loop(b_.begin(), b_.end(), step, [&](Reg item) {
      locate(item);
      with_staged_stores(tile_, [&] { emit_from(0); });
      emit_transposed_stores(tile_);
    });
    b_.branch(equal(frame_.control(Control::cached), frame_.control(Control::staged)),
              [&] { b_.fence(); });

    const size_t phases = loops_.order.passes.size() + (loops_.order.rows.back().empty() ? 0 : 1);
    return {b_.finish(),
            name_,
            frame_.sizes(),
            {.scratch_bytes = frame_.reserved_bytes(),
             .kept_bytes = tile_.kept_bytes_before(none),
             .phases = static_cast<int>(phases),
             .workspace_bytes = static_cast<int64_t>(8 * reductions_.size())}};
  }

 private:
  // One digit of an item's number, which counts steps along an axis.
  struct Digit {
    int axis;
    Reg radix;
    Reg step;
  };

  // The fastest first. Neighbours in number are neighbours in memory, so that threads are not.
  std::vector<Digit> digits() {
    std::vector<Digit> digits = {{loops_.tile_axis, frame_.control(Control::tiles_per_band),
                                  frame_.control(Control::tile_rows)}};
    if (loops_.has_segments()) {
      digits.insert(loops_.across ? digits.end() : digits.begin(),
                    {loops_.first_reduced, frame_.control(Control::segments),
                     frame_.control(Control::segment_length)});
    }
    for (int axis = loops_.tile_axis - 1; axis >= 0; --axis) {
      if (loops_.kernel.axes[axis].reduced) continue;
      const auto place = continues_stores(axis) || (loops_.strategy == Strategy::tall && axis == 0)
                             ? std::ranges::find(digits, loops_.tile_axis, &Digit::axis)
                             : digits.end();
      digits.insert(place, {axis, frame_.extent(axis), b_.integer(1)});
    }
    return digits;
  }

  // Whether a pointwise kernel's rows are written side by side along this axis. A tile's scattered
  // rows are then continued by the next item, while their pages are still open.
  bool continues_stores(int axis) const {
    if (loops_.accumulates || loops_.collides) return false;
    return std::ranges::any_of(code_, [&](const Instruction& in) {
      return in.is_sink() &&
             loops_.slope(in, axis) == loops_.kernel.axes[loops_.last_reduced].extent;
    });
  }

  void locate(Reg item) {
    item_ = item;
    tile_.from = segment_ = b_.integer(0);
    tile_.to = frame_.control(Control::length);
    Reg rest = item;
    Reg carry = b_.constant(boolean, int64_t{1});  // Of adding 1 to the item.
    const std::vector<Digit> all = digits();
    for (const Digit& digit : all) {
      const Reg above =
          &digit == &all.back() ? b_.integer(0) : floor_divide(rest, digit.radix, true);
      const Reg value = std::exchange(rest, above) - above * digit.radix;
      if (digit.axis == loops_.first_reduced) {
        segment_ = value;
        std::tie(tile_.from, tile_.to) = bounds_of(segment_);
        if (loops_.strips) continue;
      } else {
        tile_.base.index[digit.axis] = value * digit.step;
      }
      const Reg wraps = equal(value + 1, digit.radix);
      tile_.to_next[digit.axis] =
          select(carry, select(wraps, 0 - value, b_.integer(1)), b_.integer(0)) * digit.step;
      carry = carry & wraps;
    }
    tile_.rows = minimum(frame_.control(Control::tile_rows),
                         frame_.extent(loops_.tile_axis) - tile_.base.index[loops_.tile_axis]);
  }

  std::pair<Reg, Reg> bounds_of(Reg segment) {
    const Reg from = segment * frame_.control(Control::segment_length);
    return {from, minimum(from + frame_.control(Control::segment_length),
                          frame_.control(Control::length))};
  }

  // A stage and all that follows it. A phase picks one pass, and the earlier ones are replaced by
  // merging what their phases left.
  void emit_from(size_t stage) {
    const Reg phase = frame_.control(Control::phase);
    const Reg whole = !loops_.has_phases() || loops_.is_split()
                          ? b_.constant(boolean, int64_t{!loops_.has_phases()})
                          : equal(phase, all_phases);
    const Reg its_turn = whole | equal(phase, stage);
    emit_stage(stage, its_turn & equal(segment_, 0));
    if (stage == 0) emit_transposed_loads(tile_);
    if (stage == loops_.order.passes.size()) return;
    const std::vector<int> results =
        loops_.kernel.find_all(loops_.order.goals[stage], &Instruction::is_reduction);
    b_.branch(its_turn, [&] {
      for (const TileWalk& walk : walks_) {
        if (walk.pass == stage) loops_.across ? emit_across(tile_, walk) : emit_along(tile_, walk);
      }
      b_.branch(~whole, [&] { leave_partials(results); });
    });
    // After the last pass there is only the rows' own work, which one segment does.
    const Reg concerned = stage + 1 < loops_.order.passes.size() ? Reg{} : equal(segment_, 0);
    b_.branch(whole | (~its_turn & concerned), [&] {
      b_.branch(~whole, [&] { merge_partials(results); });
      emit_from(stage + 1);
    });
  }

  void emit_stage(size_t stage, Reg may_store) {
    std::vector<int> by_row;
    for (const int at : loops_.order.rows[stage]) {
      if ((code_[at].axes >> loops_.tile_axis & 1) != 0) {
        by_row.push_back(at);
      } else {
        tile_.base.run(at);
      }
    }
    if (by_row.empty()) return;
    tile_.for_row_vectors(tile_.base, [&](Points& points, Reg row) {
      for (const int at : by_row) {
        if (code_[at].is_sink()) {
          points.get(code_[at].operands[0]);
          b_.branch(may_store, [&] { points.run(at); });
          continue;
        }
        points.run(at);
        // The processor's own prefetcher does not keep up with a stream that is read so seldom.
        if (loops_.is_row_stream(code_[at])) tile_.request(at, points, tile_.to_next, 0);
        if (is_read_outside(at, by_row))
          b_.store(b_.advance(tile_.row_array(at), row), b_.splat(points.get(at), frame_.lanes));
      }
    });
  }

  bool is_read_outside(int value, const std::vector<int>& block) const {
    for (int at = value + 1; at < code_.size(); ++at) {
      if (!std::ranges::binary_search(block, at) && std::ranges::count(code_[at].inputs, value) > 0)
        return true;
    }
    return false;
  }

  // The workspace has, for each item and reduction, 8 bytes for each row of a tile, in whole
  // vectors.
  Pointer partial(int reduction, Reg segment, Reg row) {
    const Reg apart = loops_.across ? frame_.control(Control::tiles_per_band) : b_.integer(1);
    const Reg item = item_ + (segment - segment_) * apart;
    const DType dtype = code_[reduction].dtype;
    const Reg rows = (frame_.control(Control::tile_rows) + (frame_.lanes - 1)) & -frame_.lanes;
    const Reg slot = rows * (8 / static_cast<int64_t>(size_of(dtype)));
    const auto which = std::ranges::find(reductions_, reduction) - reductions_.begin();
    return b_.advance(frame_.workspace(dtype), (item * reductions_.size() + which) * slot + row);
  }

  void leave_partials(const std::vector<int>& results) {
    if (results.empty()) return;
    tile_.for_row_vectors(tile_.base, [&](Points& points, Reg row) {
      for (const int at : results) b_.store(partial(at, segment_, row), points.get(at));
    });
  }

  void merge_partials(const std::vector<int>& results) {
    if (results.empty()) return;
    tile_.for_row_vectors(tile_.base, [&](Points& points, Reg row) {
      for (const int at : results) {
        const Instruction& in = code_[at];
        const DType wide = total_dtype(in);
        const Variable total = b_.variable(identity(b_, in, wide, frame_.lanes));
        b_.loop(b_.integer(0), frame_.control(Control::segments), b_.integer(1), [&](Reg segment) {
          b_.set(total,
                 combine(*in.combiner, b_.get(total), cast(moved(points, at, segment, row), wide)));
        });
        points.set(at, cast(b_.get(total), in.dtype));
        b_.store(b_.advance(tile_.row_array(at), row), points.get(at));
      }
    });
  }

  // A segment's partial result, about the partners of the whole row.
  Reg moved(Points& points, int reduction, Reg segment, Reg row) {
    const auto leaf = [&](Formula::Kind kind, int at) {
      const bool whole = kind == Formula::Kind::whole;
      if (at != none)
        return whole ? points.get(at) : b_.load(partial(at, segment, row), frame_.lanes);
      const auto [from, to] =
          whole ? std::pair(b_.integer(0), frame_.control(Control::length)) : bounds_of(segment);
      return tile_.points_between(from, to, code_[reduction].dtype);
    };
    return tile_.spell(reduction, &Reduction::moved, leaf);
  }

  const Loops& loops_;
  const std::vector<Instruction>& code_;
  std::string name_;
  Builder b_;
  Frame frame_;
  std::vector<TileWalk> walks_;
  Tile tile_;
  std::vector<int> reductions_;
  Reg segment_;
  Reg item_;
};

}  // namespace

Emitted emit(const Loops& loops, const Target& target, const std::string& name) {
  return Emitter(loops, target, name).run();
}

}  // namespace frit::cpu
