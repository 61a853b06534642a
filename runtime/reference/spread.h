#pragma once

// Bounds that stay useful in a loop, in a long program and in half precision.
//
// A running bound takes every error at its worst, so it grows by a factor with each step, even
// where real errors shrink. Then the program is run again several times with noise (see noise.h),
// and an element's bound becomes the furthest that any run lands from it, if that is less.

#include "runtime/reference/interpreter.h"

namespace frit::reference {

struct SpreadOptions {
  int64_t max_iterations = INT64_MAX;
  /// If not, only the outputs' entries are filled.
  bool keeps_all = false;
  /// If not, the running bounds stand however loose they are. Measuring takes 17 more runs.
  bool measures = true;
};

/// The value and error of each node of a lowered graph, by id. An array's entry is empty. `sizes`
/// gains the computed sizes.
std::vector<Estimate> estimate_with_spread(const Module& module, const std::vector<Tensor>& inputs,
                                           SizeValues& sizes, const SpreadOptions& options);

}  // namespace frit::reference
