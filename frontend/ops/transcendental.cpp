// Real functions that no back end has an instruction for.

#include <numbers>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;

// 2 to the power of each whole number from 0 to 1023, exactly, as a product of shifts.
Value power_of_two(Value n) {
  Value result = cast(bitwise_left_shift(1, n & 31), f64);
  double factor = 0x1p32;
  for (int bit = 32; bit < 1024; bit *= 2, factor *= bit < 1024 ? factor : 1)
    result = where(ne(n & bit, 0), result * factor, result);
  return result;
}

// x * 2^n, for a whole n within 1023 of 0.
Value scaled(Value x, Value n) {
  const Value factor = power_of_two(cast(abs(n), i64));
  return where(n < 0, x / factor, x * factor);
}

// The nearest such n. It is 0 for NaN.
Value whole_exponent(Value x) { return where(ne(x, x), 0, clamp(round(x), -1023, 1023)); }

// These two are exact at powers of two. For narrower types, working in f64 is enough for that.

struct Log2 {
  static constexpr auto signature = "log2(x)";
  static constexpr auto summary = "The logarithm to base 2.";
  Value x;

  Type type() const { return {floating_or_f32(x.dtype()), x.shape()}; }

  Value decompose() const {
    Value nearly = log(cast(x, f64)) * log2e;
    if (x.dtype() != f64) return nearly;
    const Value n = whole_exponent(nearly);
    return n + log(scaled(x, -n)) * log2e;
  }

  Gradients gradient(Value dy, Value /*y*/) const { return {{x, widen(dy) / (widen(x) * ln2)}}; }
};

struct Exp2 {
  static constexpr auto signature = "exp2(x)";
  static constexpr auto summary = "2 to the power of x.";
  Value x;

  Type type() const { return {floating_or_f32(x.dtype()), x.shape()}; }

  Value decompose() const {
    if (x.dtype() != f64) return exp(cast(x, f64) * ln2);
    const Value n = whole_exponent(x);
    return scaled(exp((x - n) * ln2), n);
  }

  Gradients gradient(Value dy, Value y) const { return {{x, widen(dy) * widen(y) * ln2}}; }
};

struct Angle {
  static constexpr auto signature = "angle_of(y, x)";
  static constexpr auto summary = "atan2, of tensors with one floating dtype.";
  Value y, x;

  Type type(Module& module) const {
    check_same_dtype("tensor", x, y);
    return {floating(y).dtype, module.broadcast(y.shape(), x.shape())};
  }

  // Symmetries bring the tangent within tan(pi / 8) of 0, where its series is short.
  Value decompose() const {
    const Value up = abs(widen(y));
    const Value across = abs(widen(x));
    const Value slope = where(eq(up, across), ne(up, 0), minimum(up, across) / maximum(up, across));
    const Value is_steep = slope > std::numbers::sqrt2 - 1;
    const Value t = where(is_steep, (slope - 1) / (slope + 1), slope);
    const int terms = y.dtype() == f64 ? 20 : 9;
    Value series = constant(module_of(y), 1.0 / (2 * terms - 1), t.dtype());
    for (int k = terms - 2; k >= 0; --k) series = 1.0 / (2 * k + 1) - t * t * series;
    Value angle = where(is_steep, t * series + pi / 4, t * series);
    angle = where(up > across, pi / 2 - angle, angle);
    return copysign(where(copysign(1, widen(x)) < 0, pi - angle, angle), widen(y));
  }

  Gradients gradient(Value dy, Value /*result*/) const {
    const Value square = widen(x) * widen(x) + widen(y) * widen(y);
    const Value g = where(eq(square, 0), 0, widen(dy) / where(eq(square, 0), 1, square));
    return {{y, g * widen(x)}, {x, -g * widen(y)}};
  }
};

struct Atan2 {
  static constexpr auto signature = "atan2(y, x)";
  static constexpr auto summary = "The angle of the point (x, y), from -pi to pi.";
  Operand y, x;

  Value expand(Module& module) const {
    const DType dtype = floating_or_f32(result_type({y, x}));
    return build(module, Angle{to_value(module, y, dtype), to_value(module, x, dtype)});
  }
};

}  // namespace

Value log2(Value x) { return build(Log2{x}); }
Value exp2(Value x) { return build(Exp2{x}); }
Value atan2(Operand y, Operand x) { return build(Atan2{y, x}); }

}  // namespace frit
