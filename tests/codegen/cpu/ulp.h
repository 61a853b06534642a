#pragma once

// Measures the math functions against the C library's, computed in a wider type.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "tests/codegen/cpu/harness.h"

namespace frit::cpu::harness {

inline constexpr std::array unary_math = {ScalarOp::exp,   ScalarOp::expm1, ScalarOp::log,
                                          ScalarOp::log1p, ScalarOp::tanh,  ScalarOp::erf,
                                          ScalarOp::sin,   ScalarOp::cos};

template <class Real>
Real c_library(ScalarOp op, Real x, Real y) {
  switch (op) {
    case ScalarOp::exp: return std::exp(x);
    case ScalarOp::expm1: return std::expm1(x);
    case ScalarOp::log: return std::log(x);
    case ScalarOp::log1p: return std::log1p(x);
    case ScalarOp::tanh: return std::tanh(x);
    case ScalarOp::erf: return std::erf(x);
    case ScalarOp::sin: return std::sin(x);
    case ScalarOp::cos: return std::cos(x);
    case ScalarOp::pow: return std::pow(x, y);
    case ScalarOp::fmod: return std::fmod(x, y);
    default: throw std::invalid_argument("not a math function");
  }
}

/// In units of the last place of `exact`. A wrong NaN, infinity or sign is infinitely far off.
template <class Real, class Wide>
double ulp_error(Real found, Wide exact) {
  using Limits = std::numeric_limits<Real>;
  constexpr double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(exact) || std::isnan(found)) {
    return std::isnan(exact) && std::isnan(found) ? 0 : wrong;
  }
  if (std::signbit(found) != std::signbit(exact)) return wrong;
  const auto rounded = static_cast<Real>(exact);
  if (exact == 0 || std::isinf(rounded)) return found == rounded ? 0 : wrong;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::ldexp(std::abs(found - exact), Limits::digits - 1 - exponent);
}

struct Worst {
  double ulp = 0;
  double x = 0;
  double y = 0;
};

/// Keeps the worst error of one op over batches of arguments.
template <class Real>
class ErrorMeter {
 public:
  static constexpr DType dtype = sizeof(Real) == 4 ? f32 : f64;

  ErrorMeter(const Target& target, ScalarOp op)
      : op_(op),
        function_(target, map({dtype, dtype}, target.vector_bytes / sizeof(Real),
                              [=](std::span<const Reg> x) {
                                const bool is_binary = op == ScalarOp::pow || op == ScalarOp::fmod;
                                return apply(op, dtype, x.first(is_binary ? 2 : 1));
                              })) {}

  /// The count is a multiple of 16. A unary op ignores `y`.
  void measure(const std::vector<Real>& x, const std::vector<Real>& y) {
    using Wide = std::conditional_t<dtype == f32, double, long double>;
    std::vector<Real> found(x.size());
    function_({x.data(), y.data(), found.data()}, 0, x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const double error = ulp_error(found[i], c_library<Wide>(op_, x[i], y[i]));
      if (error > worst_.ulp) worst_ = {error, x[i], y[i]};
    }
  }

  Worst worst() const { return worst_; }

 private:
  ScalarOp op_;
  Function function_;
  Worst worst_;
};

inline constexpr size_t batch = 1 << 14;

/// Over every `stride`th bit pattern.
inline Worst sweep_f32(const Target& target, ScalarOp op, uint32_t stride) {
  ErrorMeter<float> meter(target, op);
  std::vector<float> x(batch);
  for (uint64_t bits = 0; bits >> 32 == 0;) {
    for (float& value : x) {
      value = std::bit_cast<float>(static_cast<uint32_t>(bits));
      bits += stride;
    }
    meter.measure(x, x);
  }
  return meter.worst();
}

/// Over random bit patterns, and as many numbers of the sizes at which the functions do most.
inline Worst sample_f64(const Target& target, ScalarOp op, int batches) {
  ErrorMeter<double> meter(target, op);
  std::mt19937_64 random(batches);
  std::uniform_real_distribution<double> unit(-1, 1);
  std::vector<double> x(batch);
  for (int round = 0; round < batches; ++round) {
    for (size_t i = 0; i < batch; i += 2) {
      x[i] = std::bit_cast<double>(random());
      x[i + 1] = std::ldexp(unit(random), static_cast<int>(random() % 14) - 3);
    }
    meter.measure(x, x);
  }
  return meter.worst();
}

/// Over random bases, with exponents that spread the powers over the whole range and past it.
template <class Real>
Worst sample_pow(const Target& target, int batches) {
  using Limits = std::numeric_limits<Real>;
  using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  ErrorMeter<Real> meter(target, ScalarOp::pow);
  std::mt19937_64 random(batches);
  std::uniform_real_distribution<Real> near_one(0.5, 2);
  std::uniform_real_distribution<Real> binade(Limits::min_exponent - Limits::digits - 6,
                                              Limits::max_exponent + 2);
  std::vector<Real> x(batch);
  std::vector<Real> y(batch);
  for (int round = 0; round < batches; ++round) {
    for (size_t i = 0; i < batch; ++i) {
      x[i] = i % 2 == 0 ? near_one(random) : std::bit_cast<Real>(static_cast<Bits>(random()));
      y[i] = binade(random) / std::log2(std::abs(x[i]));
      if (i % 3 == 0) y[i] = std::round(y[i]);
    }
    meter.measure(x, y);
  }
  return meter.worst();
}

}  // namespace frit::cpu::harness
