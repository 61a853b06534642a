#pragma once

// How a launch's work is cut up, and how it treats the caches. Whatever can change a result depends
// on sizes alone, never on the number of threads.

#include "codegen/cpu/emit/function.h"
#include "codegen/variant_table.h"

namespace frit::cpu {

/// A kernel's domain, as sizes or in one launch.
template <class Size>
struct Extents {
  Size bands;    ///< The product of the kept axes but the last.
  Size band;     ///< The last kept axis.
  Size columns;  ///< The product of the reduced axes.
  Size length;   ///< The first reduced axis.
  Size line;     ///< The last reduced axis.
  Size parts;    ///< Of the column accumulators, or 0.
};

Extents<Dim> extents_of(const Loops& loops);

/// When threads should share the rows of a kernel, whose resident loops these are. If that
/// depends on the rows in a tile, the condition calls their number by `name`.
Precondition should_split(const Loops& resident, Chooser& chooser, const std::string& name);

/// All that a launch does: in each phase, every unit runs once, on any thread. A unit is an item.
/// Where the tiles form *groups* that each run in order, such as the parts of a column accumulator,
/// it is one *strip* of one group.
struct Tiling {
  /// The function's, but for the phase and the workspace.
  SizeList::Values arguments;
  int64_t scratch_bytes;
  /// With no phases, a row's passes all run in one call.
  int phases = 0;
  int64_t workspace_bytes = 0;
  int64_t items, groups, strips, units;
  /// The columns in a row, and in a strip.
  int64_t columns, strip_columns;
  /// The elements of the buffer, where each group but the first merges into a copy of its own.
  int64_t bins = 0;
  bool is_parallel;

  int64_t& operator[](Control which) { return arguments[static_cast<size_t>(which)]; }
};

/// Tiles the launches of one emitted function.
class Tiler {
 public:
  Tiler(Loops loops, const Emitted& function, const Target& target);

  /// The launch must have work. `threads` is asked only where their number cannot change a result.
  Tiling tile(const Arguments& arguments, int (*threads)()) const;
  const Loops& loops() const { return loops_; }

 private:
  Loops loops_;
  Footprint footprint_;
  int lanes_;
  int64_t work_per_point_ = 0;
  SizeList sizes_;  ///< The extents, the bytes written and read, and the function's own sizes.
};

}  // namespace frit::cpu
