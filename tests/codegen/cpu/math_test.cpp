#include <fmt/core.h>
#include <gtest/gtest.h>

#include <numbers>

#include "tests/codegen/cpu/ulp.h"

namespace frit::cpu::harness {
namespace {

void expect_within(double limit, Worst worst, const Target& target, ScalarOp op) {
  EXPECT_LE(worst.ulp, limit) << fmt::format("{}({}, {}) on {}", name_of(op), worst.x, worst.y,
                                             target.name);
}

TEST(CpuMath, StaysWithinFourUlp) {
  for (const Target& target : runnable_targets()) {
    for (const ScalarOp op : unary_math) {
      expect_within(4, sweep_f32(target, op, 32'749), target, op);
      expect_within(4, sample_f64(target, op, 2), target, op);
    }
    expect_within(4, sample_pow<float>(target, 8), target, ScalarOp::pow);
    expect_within(4, sample_pow<double>(target, 4), target, ScalarOp::pow);
  }
}

template <class Real>
void check_beside_zeros(size_t step) {
  std::vector<Real> x(4 * batch);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<Real>(i * step * std::numbers::pi / 2);
  for (const Target& target : runnable_targets()) {
    for (const ScalarOp op : {ScalarOp::sin, ScalarOp::cos}) {
      ErrorMeter<Real> meter(target, op);
      meter.measure(x, x);
      expect_within(4, meter.worst(), target, op);
    }
  }
}

TEST(CpuMath, SineAndCosineKeepTheirDigitsBesideTheirZeros) {
  check_beside_zeros<float>(1);
  check_beside_zeros<double>(1);
  check_beside_zeros<double>(11);
}

template <class Real>
void check_whole_powers(int most_exponent) {
  std::vector<Real> x;
  std::vector<Real> y;
  for (int base = -48; base < 48; ++base) {
    for (int exponent = 1; exponent <= most_exponent; ++exponent) {
      x.push_back(base);
      y.push_back(exponent);
    }
  }
  for (const Target& target : runnable_targets()) {
    ErrorMeter<Real> meter(target, ScalarOp::pow);
    meter.measure(x, y);
    expect_within(0, meter.worst(), target, ScalarOp::pow);
  }
}

TEST(CpuMath, PowersThatTheDtypeCanHoldAreExact) {
  check_whole_powers<float>(4);
  check_whole_powers<double>(9);
}

TEST(CpuMath, FmodIsExact) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::vector<float> x(batch);
  std::vector<float> y(batch);
  for (size_t i = 0; i < batch; ++i) {
    x[i] = std::bit_cast<float>(static_cast<uint32_t>(random()));
    y[i] = std::ldexp(x[i], -static_cast<int>(i % 40)) * (random() * 0x1p-30F);
  }
  for (const Target& target : runnable_targets()) {
    ErrorMeter<float> meter(target, ScalarOp::fmod);
    meter.measure(x, y);
    expect_within(0, meter.worst(), target, ScalarOp::fmod);
  }
}

template <class Real>
std::vector<Real> run(const Target& target, int lanes, const Elementwise& function,
                      const std::vector<Real>& x) {
  std::vector<Real> result(x.size());
  Function(target, map({ErrorMeter<Real>::dtype}, lanes, function))({x.data(), result.data()}, 0,
                                                                    x.size());
  return result;
}

template <class Real>
void expect_same_exp(const Target& target, Real lowest) {
  std::vector<Real> x(batch);
  for (size_t i = 0; i < batch; ++i) x[i] = lowest * i / batch;
  x[1] = -std::numeric_limits<Real>::infinity();
  x[2] = std::numeric_limits<Real>::lowest();
  const Elementwise shorter = [](std::span<const Reg> v) { return exp_nonpositive(v[0]); };
  EXPECT_EQ(run(target, 8, shorter, x), run(target, 8, applying(ScalarOp::exp, f32), x));
  x[0] = std::numeric_limits<Real>::quiet_NaN();
  EXPECT_TRUE(std::isnan(run(target, 8, shorter, x)[0]));
}

TEST(CpuMath, ExpOfNonpositiveNumbersHasTheBitsOfExp) {
  for (const Target& target : runnable_targets()) {
    expect_same_exp<float>(target, -120);
    expect_same_exp<double>(target, -800);
  }
}

TEST(CpuMath, ExpOfANumberDoesNotDependOnItsNeighbours) {
  // Ordinary arguments, in vectors with and without one whose result is not a normal number.
  std::vector<float> x(batch);
  for (size_t i = 0; i < batch; ++i) x[i] = std::lerp(-110.0F, 95.0F, 1.0F * i / batch);
  for (size_t i = 0; i < batch; i += 67) x[i] = i % 2 == 0 ? -INFINITY : 1e30F;
  const Elementwise exp = applying(ScalarOp::exp, f32);
  for (const Target& target : runnable_targets())
    EXPECT_EQ(run(target, 32, exp, x), run(target, 1, exp, x)) << target.name;
}

TEST(CpuMath, BoundedFunctionsReachOneAndNeverPassIt) {
  struct Peak {
    ScalarOp op;
    float from, to;
  };
  // The first range holds every f32 at which the sine is within a few ULP of 1.
  for (const Peak peak : {Peak{ScalarOp::sin, 1.5699F, 1.5717F}, Peak{ScalarOp::cos, 0, 0.001F},
                          Peak{ScalarOp::tanh, 7, 11}, Peak{ScalarOp::erf, 3, 5}}) {
    std::vector<float> x(batch);
    for (size_t i = 0; i < batch; ++i) x[i] = std::lerp(peak.from, peak.to, 1.0F * i / batch);
    for (const Target& target : runnable_targets()) {
      const std::vector<float> y = run(target, 8, applying(peak.op, f32), x);
      EXPECT_EQ(std::ranges::max(y), 1) << name_of(peak.op) << ' ' << target.name;
      if (peak.op == ScalarOp::cos) {
        EXPECT_EQ(y[0], 1) << target.name;
      }
    }
  }
}

TEST(CpuMath, BitsDoNotDependOnTheLaneCount) {
  std::vector<float> x(batch);
  // Huge arguments share vectors with ordinary ones.
  for (size_t i = 0; i < batch; ++i) x[i] = i % 37 == 0 ? i * 1e5F : i * 0.001F;
  for (const ScalarOp op : unary_math) {
    const auto scalar = run(Target::host(), 1, applying(op, f32), x);
    for (const int lanes : {2, 16}) {
      EXPECT_EQ(run(Target::host(), lanes, applying(op, f32), x), scalar) << name_of(op);
    }
  }
}

}  // namespace
}  // namespace frit::cpu::harness
