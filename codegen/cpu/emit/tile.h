#pragma once

// One item of work, and the scratch memory through which its stages and passes talk.

#include <map>

#include "codegen/cpu/emit/points.h"
#include "codegen/cpu/emit/walks.h"
#include "fusion/kernel/reductions.h"

namespace frit::cpu {

class Tile {
 public:
  /// `kept` are all the values that some walk puts aside.
  Tile(Frame& frame, std::vector<int> kept);

  Frame& frame;
  /// The kept indices of the first row, and the values that all the rows share.
  Points base;
  Reg rows;
  Reg from, to;  ///< The segment.
  /// For each axis, how far on the next item begins.
  std::vector<Reg> to_next;

  /// The scratch array with one element of an instruction for each row.
  Pointer row_array(int at);

  /// Puts the value of an instruction at `points` aside for later passes.
  void keep(const Points& points, int at, Reg value);

  /// What was put aside for an instruction at `points`.
  Reg recall(const Points& points, int at);

  /// The bytes for each point of the values that are kept before `at`, or of all for `none`.
  int64_t kept_bytes_before(int at) const;

  /// It takes points, and the position of their first row in the tile.
  using RowBody = std::function<void(Points&, Reg row)>;
  /// Loops over vectors of rows. Any whole vectors of `wide_lanes` come first, without a mask.
  void for_row_vectors(const Points& outer, const RowBody& body, int wide_lanes = 0);
  /// Loops over single rows.
  void for_rows(const Points& outer, const RowBody& body);
  /// Loops over the reduced axes before `end`, within the segment.
  void for_reduced(const Points& outer, int end, const std::function<void(Points&)>& body);

  /// Emits a walk's instructions that do not vary along `axis`, and gives the others.
  std::vector<int> hoist(Points& points, const TileWalk& walk, int axis);
  /// How many points the main loop of a walk takes at once.
  int width_of(const TileWalk& walk) const;
  /// Prefetches what a load reads so many steps along each axis, and then bytes, from `origin`.
  void request(int at, Points& origin, const std::vector<Reg>& steps, int64_t bytes);
  /// Emits what a walk does at `points` beyond its own instructions.
  void keep_and_prefetch(Points& points, const TileWalk& walk);
  /// Emits a formula of a reduction.
  Reg spell(int reduction, Formula Reduction::* formula,
            const std::function<Reg(Formula::Kind, int at)>& leaf);
  /// What a point adds to a reduction, about the partners of its segment.
  Reg term(Points& points, int reduction);
  /// How many points of a row lie in the segment from `first` to `last`.
  Reg points_between(Reg first, Reg last, DType dtype);

  /// `base`, able to read what was put aside for the first row.
  Points first_row() { return at_row(base, frame.b.integer(0), 1); }

 private:
  Pointer kept_at(const Points& points, int at);
  /// `points`, able to read what was put aside for `lanes` rows from `row` on.
  Points at_row(Points points, Reg row, int lanes);

  std::vector<int> kept_;
  std::map<int, Pointer> row_arrays_;
};

/// Each emits one walk, and leaves the result of each of its reductions in that one's row array.
void emit_along(Tile& tile, const TileWalk& walk);
void emit_across(Tile& tile, const TileWalk& walk);

/// Emits `body` so that, if the launch asks for it, the `staged` stores go through scratch.
void with_staged_stores(Tile& tile, const Builder::Body& body);

/// Keeps the `transposed` loads of the whole item.
void emit_transposed_loads(Tile& tile);
/// Makes the `transposed_stores`, whose values the passes have kept.
void emit_transposed_stores(Tile& tile);

/// A float accumulator takes this many terms before it is added to an f64 total.
constexpr int block_steps = 32;

/// Halves are kept as they are held in registers, which spares converting them.
inline DType kept_dtype(const Instruction& in) { return is_half(in.dtype) ? f32 : in.dtype; }

/// A scan is a sum.
inline Combiner combiner_of(const Instruction& in) { return in.combiner.value_or(Combiner::sum); }

/// The initial value of an accumulator.
inline Reg identity(Builder& b, const Instruction& in, DType dtype, int lanes) {
  return b.constant(dtype, identity_of(combiner_of(in), dtype), lanes);
}

/// The dtype in which a long sum is finished.
inline DType total_dtype(const Instruction& in) {
  return combiner_of(in) == Combiner::sum && is_floating(in.dtype) ? f64 : in.dtype;
}

}  // namespace frit::cpu
