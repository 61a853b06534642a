#pragma once

// The arithmetic that back ends implement. All operands of an op have one dtype, except for the
// condition of `select`. Integers wrap. Nothing is contracted into an FMA.

#include <cstdint>
#include <string_view>

#include "frontend/ir/dtype.h"

namespace frit {

enum class ScalarOp : uint8_t {
  cast,  ///< As `convert` in dtype.h.
  // Integer or floating.
  neg,
  abs,
  add,
  sub,
  mul,
  fmod,     ///< The remainder of truncating division. An integer `x % -1` is 0.
  minimum,  ///< NaN if either is NaN. Either zero may come of comparing -0 with +0.
  maximum,
  // Floating.
  div,
  pow,  ///< As C's, special cases included.
  copysign,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  floor,
  ceil,
  round,  ///< Halves go to the even neighbour.
  trunc,
  // Integer.
  trunc_div,    ///< `x / -1` is `-x`, wrapped.
  shift_left,   ///< A count outside [0, bits) gives 0.
  shift_right,  ///< Arithmetic if signed. A count outside [0, bits) shifts everything out.
  // Integer or bool.
  bit_not,
  bit_and,
  bit_or,
  bit_xor,
  // Any dtype. Comparisons give bool.
  eq,
  ne,
  lt,
  le,
  select,
};

/// How values are merged by a reduction or a scatter. On bool only min (all) and max (any) occur.
/// Min and max keep NaN.
enum class Combiner : uint8_t { sum, prod, min, max };

/// The name of the op that stands for it in the text form.
std::string_view name_of(ScalarOp op);
std::string_view name_of(Combiner combiner);

/// The op that merges two values of `dtype`.
ScalarOp scalar_op_of(Combiner combiner, DType dtype);
/// The result of merging no values.
Number identity_of(Combiner combiner, DType dtype);
constexpr bool is_comparison(ScalarOp op) { return op >= ScalarOp::eq && op <= ScalarOp::le; }
/// Whether the op costs many instructions, so that a result is better kept than recomputed.
bool is_expensive(ScalarOp op);

}  // namespace frit
