#pragma once

// For integers and for sizes alike. `a` is not negative, and `b` is positive.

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

}  // namespace frit
