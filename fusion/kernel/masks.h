#pragma once

// Finds the columns of a tile kernel that a mask drops, and shows that they add nothing.
//
// At a dropped point, a value is followed as a constant. The program has discarded what it masked,
// so 0 times anything counts as 0, and an infinity plus anything as that infinity. The lowest
// finite numbers, with which masks are often spelled, count as minus infinity.

#include "fusion/kernel/block.h"

namespace frit {

/// That an instruction has this value at a point: a condition's, or minus infinity for an addend.
struct Dropped {
  int at;
  double value;
  friend bool operator==(const Dropped&, const Dropped&) = default;
};

/// The masks in a kernel that vary along its columns, and need none of the `late` parameters.
std::vector<Dropped> masks_in(const Kernel& kernel, const BlockAxes& axes,
                              const std::vector<bool>& late);

/// By parameter: what a buffer holds at the dropped points, if that is known.
using Constants = std::vector<std::optional<double>>;

/// Whether a kernel can pass over the dropped points, if its stores there need not be made. It adds
/// what they would store to `known`.
bool ignores(const Kernel& kernel, const BlockAxes& axes, std::optional<Dropped> mask,
             Constants& known);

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
