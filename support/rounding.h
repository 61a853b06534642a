#pragma once

// For integers and for sizes alike. `a` is not negative, and `b` is positive.

#include <algorithm>
#include <cstdint>

namespace frit {

template <class A, class B>
constexpr auto divide_up(A a, B b) {
  return (a + (b - 1)) / b;
}

/// The least multiple of `b` that is at least `a`.
template <class A, class B>
constexpr auto round_up(A a, B b) {
  return divide_up(a, b) * b;
}

/// The length of even pieces, each a multiple of `step`, and none much longer than `most`.
constexpr int64_t even_length(int64_t extent, int64_t most, int64_t step) {
  if (extent <= most) return extent;
  return std::min(round_up(divide_up(extent, divide_up(extent, most)), step), extent);
}

}  // namespace frit
