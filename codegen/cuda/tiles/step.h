#pragma once

// One step of a sweep's pass: its products, and the work on each point between them.
//
// Instruction 7 is `v7` at one point, `h7[i]` for a thread's held rows, `w7[i][j]` for its points,
// and `a7[i]` while it accumulates.

#include "codegen/cuda/emit/body.h"
#include "codegen/cuda/tiles/tiling.h"

namespace frit::cuda {

/// It may use `first`, where the step begins, and the tiles `tile0`, `tile1` and so on.
void emit_step(Unit& unit, Body& body, const Tiling& tiling, const Tiling::Pass& pass);

/// What a value is before it is rounded to `dtype` and widened again, or else the value.
int before_rounding(const Kernel& kernel, int at, DType dtype);

/// The running maximum that an accumulator is rescaled for, or `none`.
int running_maximum_of(const Kernel& kernel, int at);

/// An accumulator's element [i] or [i][j], and the loop over j if there is one.
std::string element_of(const Tiling& tiling, int at);
std::string each_element_of(const Tiling& tiling, int at);

}  // namespace frit::cuda
