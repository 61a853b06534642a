#pragma once

// The mean and the spread of rows, which the variance and the norms share.

#include "frontend/ir/module.h"

namespace frit {

/// Both keep the reduced axes, at size 1, and have the dtype that arithmetic on x is done in.
struct Moments {
  /// Of equal elements, exactly their value.
  Value mean;
  /// The sum of squared deviations from the mean. Of equal elements, exactly 0.
  Value squares;
};

Moments moments(Value x, const std::vector<int>& axes);

}  // namespace frit
