#pragma once

// A *sweep* is a tile kernel as a GPU runs it. Its axes are the batch, an axis that a block *holds*
// part of, and the reduced one that it *sweeps* over. No wide value outlives one step of a pass, so
// each pass computes its scores again.
//
// It has the kernel form, with two additions:
//
// - A parameter with a `line_step` is a matrix, and an access to it moves a whole *line*, as long
//   as its last axis. `mul` of two lines is their dot product. Other ops act on each element.
// - `scan max(x)` is a number that never falls, and is at most `most_lag` below the largest x so
// far. A sum
//   whose term reads it is proportional to `exp(-scan)`, and is rescaled when that rises.

#include "fusion/kernel/kernel.h"

namespace frit {

constexpr int most_lag = 5;

/// The index symbols of a tile kernel's domain.
struct Domain {
  Dim item = index_symbol("item"), row = index_symbol("row"), column = index_symbol("column");
};

inline bool is_sweep(const Kernel& kernel) {
  return kernel.axes.size() == 3 && kernel.axes[0].index == Domain().item;
}
inline bool holds_rows(const Kernel& sweep) { return sweep.axes[1].index == Domain().row; }

/// By instruction: the parameter whose lines are as long as its value, or `none` for a number.
std::vector<int> lines_in(const Kernel& sweep);

/// Lets each sum that is linear in `exp(x - m)`, where m follows from the largest x, share the pass
/// that finds m. Factors that are constant along the row are applied after the sum.
Kernel with_running_maxima(const Kernel& sweep);

}  // namespace frit
