#pragma once

// One item of work, and the scratch memory through which its stages and passes talk.

#include <map>

#include "codegen/cpu/emit/points.h"

namespace frit::cpu {

/// The instructions of one walk over a tile's points.
struct Pass {
  std::vector<int> body;
  /// Values that it puts aside for later passes.
  std::vector<int> keeps{};
  /// Loads whose memory it requests for the next item, and for a little further along.
  std::vector<int> prefetches{};
  std::vector<int> read_aheads{};
  /// Whether `Control::prefetch_shift` applies.
  bool halves_prefetches = false;
};

class Tile {
 public:
  /// `kept` are all the values that some pass puts aside.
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

  /// Points for each vector of rows, with the position of its first row in the tile.
  void for_row_vectors(const Points& outer, const std::function<void(Points&, Reg row)>& body);
  /// The same, but whole vectors of `lanes` rows come first, without a mask.
  void for_wide_row_vectors(const Points& outer, int lanes,
                            const std::function<void(Points&, Reg row)>& body);
  /// Points for each single row.
  void for_rows(const Points& outer, const std::function<void(Points&, Reg row)>& body);
  /// Loops over the reduced axes before `end`, within the segment.
  void for_reduced(const Points& outer, int end, const std::function<void(Points&)>& body);

  /// Emits a pass's instructions that do not vary along `axis`, and gives the others.
  std::vector<int> hoist(Points& points, const Pass& pass, int axis);
  /// How many points the main loop of a pass takes at once.
  int width_of(const Pass& pass) const;
  /// Prefetches what a load reads so many steps along each axis, and then bytes, from `origin`.
  void request(int at, Points& origin, const std::vector<Reg>& steps, int64_t bytes);
  /// Emits what a pass does at `points` beyond its own instructions.
  void keep_and_prefetch(Points& points, const Pass& pass);
  /// What a point adds to a reduction.
  Reg term(Points& points, int reduction);
  /// How many points of a row lie in the segment from `first` to `last`.
  Reg points_between(Reg first, Reg last, DType dtype);

  /// `base`, able to read what was put aside for the first row.
  Points first_row();

 private:
  Pointer kept_at(const Points& points, int at);
  void row_vectors_from(Reg first, const Points& outer,
                        const std::function<void(Points&, Reg row)>& body);
  Reg fetch(const Points& points, int at, Reg row, int lanes);

  std::vector<int> kept_;
  std::map<int, Pointer> row_arrays_;
};

/// Each emits one pass, and leaves the result of each of its reductions in that one's row array.
void emit_along(Tile& tile, const Pass& pass);
void emit_across(Tile& tile, const Pass& pass);

/// Emits `body` so that, if the launch asks for it, the `staged` stores go through scratch.
void with_staged_stores(Tile& tile, const Builder::Body& body);

/// Keeps the `transposed` loads of the whole item.
void emit_transposed_loads(Tile& tile);

/// A float accumulator takes this many terms before it is added to an f64 total.
constexpr int block_steps = 32;

/// Halves are kept as they are held in registers, which spares converting them.
inline DType kept_dtype(const Instruction& in) { return is_half(in.dtype) ? f32 : in.dtype; }

/// The dtype in which a long sum is finished.
inline DType total_dtype(const Instruction& in) {
  const bool sums = in.opcode == Opcode::scan || in.combiner == Combiner::sum;
  return sums && is_floating(in.dtype) ? f64 : in.dtype;
}

}  // namespace frit::cpu
