#pragma once

// Finds the columns of a tile kernel that a mask drops, and shows that they add nothing.
//
// At a dropped point, a value is followed as a constant. The program has discarded what it masked,
// so 0 times what is unknown counts as 0, and an infinity plus what is unknown as that infinity.
//
// A finite number such as -1e9 vanishes in a softmax only if the row holds a far larger one. So a
// proof may rest on *limits* for values that are the same along a row, which each block checks.

#include <map>

#include "fusion/kernel/block.h"

namespace frit {

/// What a value is at the dropped points.
struct Known {
  double value;
  /// Whether it may also be any number of that sign that is further from 0.
  bool is_bound = false;
  friend bool operator==(const Known&, const Known&) = default;
};

/// What an instruction is where it drops a point: a condition's value, or a bound for an addend.
struct Dropped {
  int at;
  Known known;
  friend bool operator==(const Dropped&, const Dropped&) = default;
};

/// The masks in a kernel that vary along its columns, and need none of the `late` parameters.
std::vector<Dropped> masks_in(const Kernel& kernel, const BlockAxes& axes,
                              const std::vector<bool>& late);

/// By parameter: what a buffer holds at the dropped points, if that is known.
using Constants = std::vector<std::optional<Known>>;
/// By instruction: what its magnitude must stay below.
using Limits = std::map<int, double>;

/// Whether a kernel can pass over the dropped points, if its stores there need not be made. It adds
/// what they would store to `known`, and what that rests on to `limits`.
bool ignores(const Kernel& kernel, const BlockAxes& axes, std::optional<Dropped> mask,
             Constants& known, Limits& limits);

/// The kernel with one more parameter, bool[batch, rows], which gets whether a row is in `limits`.
Kernel with_limits_checked(const Kernel& kernel, const BlockAxes& axes, const Limits& limits);

/// A kernel with one more parameter, i64[..., 2]. For each row, that gets the first column which
/// none of the masks drops, and the one after the last.
struct Probe {
  Kernel kernel;
  /// Its steps along each of the batch's axes, and along the rows.
  Shape steps;
  Dim row_step;
};
Probe probe_of(const Kernel& kernel, const BlockAxes& axes, const std::vector<Dropped>& masks);

}  // namespace frit
