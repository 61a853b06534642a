#pragma once

#include <array>

#include "frontend/ir/scalar_op.h"

namespace frit::reference {

/// As many as the op takes are read.
using Scalars = std::array<Number, 3>;

/// One scalar op on operands of dtype `from`. A floating result is not rounded to `to`, except by a
/// cast to a narrower float.
Number apply(ScalarOp op, const Scalars& operands, DType from, DType to);

}  // namespace frit::reference
