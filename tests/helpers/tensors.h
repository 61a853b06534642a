#pragma once

// Making and comparing tensors in tests. All of these work on the host, without the compiler.

#include <gtest/gtest.h>

#include <array>
#include <optional>
#include <random>
#include <vector>

#include "frit/tensor.h"
#include "frontend/ir/dtype.h"

namespace frit::test {

using Random = std::mt19937_64;

inline constexpr std::array all_dtypes = {f32, f64, bf16, f16, i64, i32, i8, u8, boolean};

/// From `low` up to, but for rounding not including, `high`.
struct Interval {
  double low, high;
};

/// The element of a CPU tensor at a row-major position.
Number element_of(const Tensor& tensor, int64_t position);

/// By default, floats are in [-3, 3), signed integers in [-9, 10) and unsigned ones in [0, 10).
/// A bool is true where the integer drawn is odd.
Tensor random_tensor(Random& random, DType dtype, const Tensor::Sizes& shape,
                     std::optional<Interval> interval = {});
/// Few distinct values, so that there are ties, zeros of both signs and exact halves.
Tensor coarse_tensor(Random& random, DType dtype, const Tensor::Sizes& shape);
/// A copy in which about `share` of the elements are NaN, an infinity or a zero of either sign;
/// for integers, the dtype's extremes.
Tensor with_special_values(Random& random, const Tensor& tensor, double share = 0.25);
/// The same elements in other memory: axes in a random order, with gaps, some reversed, and not
/// aligned to a vector.
Tensor strided_copy(Random& random, const Tensor& tensor);
/// The tensor on `device`, with its strides kept.
Tensor placed_on(Device device, const Tensor& tensor);

/// Whether `got` has the shape and values of `want`. Integers must be equal. A float may be off by
/// `tolerance` times the largest finite magnitude in `want`, or `least_scale` if that is larger;
/// NaN and infinities must match.
testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance = 0,
                                  double least_scale = 0);

}  // namespace frit::test
