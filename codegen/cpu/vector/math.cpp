#include "codegen/cpu/vector/math.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <ranges>

#include "codegen/cpu/vector/instructions.h"
#include "codegen/cpu/vector/math_coefficients.h"

namespace frit::cpu::math {
namespace {

using std::numbers::ln2;
using Polynomial = std::span<const double>;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// What differs between f32 and f64.
struct Format {
  DType integer;
  int fraction_bits;
  int bias;
  int64_t sqrt_half_bits;
  /// Their sum is log(2). The first is short, so that its product with an exponent is exact.
  double ln2_high, ln2_low;
  /// From here on the function rounds to 1.
  double tanh_limit, erf_limit;
  Polynomial exp, expm1, log, erf;

  /// Adding this to a small number rounds it, and leaves the integer in the low bits.
  double rounder() const { return std::ldexp(1.5, fraction_bits); }
  /// Just past where exp overflows.
  double exp_limit() const { return (bias + 1.25) * ln2; }
};

const Format& format_of(Reg x) {
  namespace c = coefficients;
  static constexpr Format narrow{.integer = i32,
                                 .fraction_bits = 23,
                                 .bias = 127,
                                 .sqrt_half_bits = std::bit_cast<int32_t>(0.70710678F),
                                 .ln2_high = 0x1.62e4p-1,
                                 .ln2_low = ln2 - 0x1.62e4p-1,
                                 .tanh_limit = 10,
                                 .erf_limit = 4,
                                 .exp = c::exp_f32,
                                 .expm1 = c::expm1_f32,
                                 .log = c::log_f32,
                                 .erf = c::erf_f32};
  static constexpr Format wide{.integer = i64,
                               .fraction_bits = 52,
                               .bias = 1023,
                               .sqrt_half_bits = std::bit_cast<int64_t>(std::numbers::sqrt2 / 2),
                               .ln2_high = 0x1.62e42fefp-1,
                               .ln2_low = 0x1.473de6af278edp-34,
                               .tanh_limit = 20,
                               .erf_limit = 6,
                               .exp = c::exp_f64,
                               .expm1 = c::expm1_f64,
                               .log = c::log_f64,
                               .erf = c::erf_f64};
  return x.dtype == f32 ? narrow : wide;
}

Reg number(Reg like, double value) { return like.builder->constant(like.dtype, value); }
Reg bits_of(Reg x) { return reinterpret(x, format_of(x).integer); }
Reg from_bits(Reg bits) { return reinterpret(bits, bits.dtype == i32 ? f32 : f64); }
Reg sign_bit(Reg x) { return bits_of(x) & bits_of(number(x, -0.0)); }
Reg clamp(Reg x, double low, double high) { return minimum(maximum(x, low), high); }
Reg truncate(Reg x) { return apply(ScalarOp::trunc, x.dtype, std::array{x}); }

// `factor * P(x)`, where the factor is a power of two and so changes no rounding.
Reg evaluate(Polynomial coefficients, Reg x, double factor = 1) {
  Reg sum;
  for (const double c : std::views::reverse(coefficients)) {
    sum = sum ? multiply_add(sum, x, c * factor) : number(x, c * factor);
  }
  return sum;
}

// x = n log(2) + r, with n whole and |r| <= log(2) / 2.
struct Reduced {
  Reg n;
  Reg r;
  /// An integer whose low bits are n plus the offset that was asked for.
  Reg biased;
};

// `is_tolerant` says that r may carry an error that grows with |n|.
Reduced reduce(Reg x, int offset, bool is_tolerant = false) {
  const Format& format = format_of(x);
  const Reg shifted = multiply_add(x, std::numbers::log2e, format.rounder() + offset);
  const Reg n = shifted - (format.rounder() + offset);
  if (is_tolerant && has_fma(x.builder->target())) {
    return {n, multiply_add(n, -ln2, x), bits_of(shifted)};
  }
  const Reg rough = multiply_add(n, -format.ln2_high, x);
  return {n, multiply_add(n, -format.ln2_low, rough), bits_of(shifted)};
}

// The float whose biased exponent is the low bits of `exponent`.
Reg power_of_two(Reg exponent) {
  return from_bits(exponent << format_of(from_bits(exponent)).fraction_bits);
}

// In two steps, since 2^n may be out of range where the result is not. `n` has no offset.
Reg times_power_of_two(Reg fraction, Reg n) {
  const Reg biased = n + 2 * format_of(fraction).bias;
  const Reg half = shift_right_logical(biased, 1);
  return fraction * power_of_two(half) * power_of_two(biased - half);
}

Reg exp_reduced(Reg r, double factor = 1) {
  return multiply_add(evaluate(format_of(r).exp, r, factor), r, factor);
}

Reg expm1_reduced(Reg r) { return multiply_add(evaluate(format_of(r).expm1, r), r * r, r); }

// Where exp clamps its argument. Its power of two is exactly 0, so that the minus
// infinities of a masked softmax make no subnormals, which are slow.
double exp_floor(const Format& format) { return -2 * format.bias * ln2; }

Reg scaled_exp(Reg x) {
  const auto [n, r, biased] = reduce(x, 0);
  return scale(exp_reduced(r), n);
}

// Whether any lane may be NaN, or as large as `limit`. The pieces of a wide vector share one test.
Reg may_reach(Reg x, double limit) {
  const int piece = x.builder->target().vector_bytes / static_cast<int>(size_of(x.dtype));
  std::vector<int> lanes(std::min(piece, x.lanes));
  Reg squares;
  for (int first = 0; first < x.lanes; first += piece) {
    std::iota(lanes.begin(), lanes.end(), first);
    const Reg part = x.builder->shuffle(x, {}, lanes);
    squares = squares ? multiply_add(part, part, squares) : part * part;
  }
  return x.builder->any(~(squares < limit * limit));
}

Reg rarely(Reg condition, Reg like, const std::function<Reg()>& then,
           const std::function<Reg()>& otherwise) {
  Builder& builder = *like.builder;
  const Variable result = builder.variable(like);
  builder.branch(
      condition, [&] { builder.set(result, then()); }, [&] { builder.set(result, otherwise()); },
      Builder::Odds::unlikely);
  return builder.get(result);
}

// expm1 for the callers that saturate, which keeps 2^n in range and damps any error in r.
Reg expm1_damped(Reg x) {
  const Reduced parts = reduce(x, format_of(x).bias, /*is_tolerant=*/true);
  const Reg power = power_of_two(parts.biased);
  return multiply_add(expm1_reduced(parts.r), power, power - 1);
}

// x = mantissa * 2^exponent, with a mantissa in [sqrt(1/2), sqrt(2)). For positive, finite x.
struct Split {
  Reg mantissa;
  Reg exponent;
};

Split split(Reg x, bool may_be_subnormal) {
  const Format& format = format_of(x);
  const int64_t unit = int64_t{1} << format.fraction_bits;
  if (has_exponent_instructions(x)) {
    const Reg mantissa = mantissa_of(x);
    const Reg exponent = exponent_of(x);
    const Reg is_high = bits_of(mantissa) >= format.sqrt_half_bits + unit;
    return {select(is_high, mantissa * 0.5, mantissa), select(is_high, exponent + 1, exponent)};
  }
  const double zero_point = format.rounder() + format.bias;
  Reg offset = number(x, zero_point);
  if (may_be_subnormal) {
    const Reg is_tiny = x < std::ldexp(1.0, 1 - format.bias);
    x = select(is_tiny, x * unit, x);
    offset = select(is_tiny, number(x, zero_point + format.fraction_bits), offset);
  }
  // The addition carries into the exponent just when the mantissa reaches sqrt(2).
  const Reg moved = bits_of(x) + (format.bias * unit - format.sqrt_half_bits);
  const Reg exponent =
      shift_right_logical(moved, format.fraction_bits) | bits_of(number(x, format.rounder()));
  return {from_bits((moved & (unit - 1)) + format.sqrt_half_bits), from_bits(exponent) - offset};
}

// log(x) + correction, for positive, finite x.
Reg log_ordinary(Split x, Reg correction = {}) {
  const Reg f = x.mantissa - 1;
  const Reg rest = multiply_add(evaluate(format_of(f).log, f), f * f, f);
  return multiply_add(x.exponent, ln2, correction ? rest + correction : rest);
}

Reg with_log_special_cases(Reg x, Reg ordinary) {
  const Reg at_edge = select(equal(x, 0), number(x, -infinity), number(x, not_a_number));
  return select(x > 0, select(x < infinity, ordinary, x), at_edge);
}

// `usual`, but for the lanes that are `rare`, which the C library computes.
Reg with_fallback(Reg usual, Reg rare, const std::string& name, std::span<const Reg> operands) {
  return rarely(
      usual.builder->any(rare), usual,
      [&] { return select(rare, call_libm(name, operands), usual); }, [&] { return usual; });
}

// Up to here three f32 parts of pi leave enough bits after cancellation.
constexpr double trigonometry_limit = 0x1p16;

// sin(x - n pi) for f32, with its sign flipped where the top bit of `flip` is set.
Reg sine_after_turns(Reg x, Reg n, Reg flip) {
  constexpr std::array pi = {0x1.921fb6p+1, -0x1.777a5cp-24, -0x1.ee59dap-49};
  // The products must be exact, as without FMA they are only in f64.
  const DType exact = has_fma(x.builder->target()) ? f32 : f64;
  Reg r = cast(x, exact);
  for (const double part : pi) r = multiply_add(cast(n, exact), -part, r);
  r = cast(r, f32);
  const Reg square = r * r;
  const Reg sine = multiply_add(evaluate(coefficients::sin_f32, square) * square, r, r);
  return from_bits(bits_of(sine) ^ flip);
}

// The sine of an f64, or its cosine, which is the sine a quarter turn later.
Reg wide_sine(Reg x, bool is_cosine) {
  // The first three have 33 bits, so up to the limit their products are exact.
  constexpr std::array half_pi = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                  0x1.b839a252049c1p-104};
  constexpr double limit = 0x1p20;
  const double rounder = format_of(x).rounder();
  const Reg size = abs(x);
  const Reg shifted = multiply_add(size, 2 * std::numbers::inv_pi, rounder);
  Reg r = size;
  for (const double part : half_pi) r = multiply_add(shifted - rounder, -part, r);
  const Reg z = r * r;
  const Reg sine = multiply_add(evaluate(coefficients::sin_f64, z) * z, r, r);
  const Reg cosine = multiply_add(multiply_add(evaluate(coefficients::cos_f64, z), z, -0.5), z, 1);
  const Reg quarters = bits_of(shifted) + int64_t{is_cosine};
  const Reg flip = (quarters & 2) << 62;
  const Reg usual = from_bits(bits_of(select(equal(quarters & 1, 0), sine, cosine)) ^
                              (is_cosine ? flip : flip ^ sign_bit(x)));
  return with_fallback(usual, size > limit, is_cosine ? "cos" : "sin", std::array{x});
}

// A number as the sum of two f64s, with some 100 bits between them. Its arithmetic needs FMA.
struct Doubled {
  Reg high, low;
};

// `a` is 0, or no smaller than `b`.
Doubled exact_sum(Reg a, Reg b) {
  const Reg sum = a + b;
  return {sum, (a - sum) + b};
}

Doubled times(Doubled a, Doubled b) {
  const Reg high = a.high * b.high;
  const Reg lost = multiply_add(a.high, b.high, -high);
  return {high, multiply_add(a.low, b.high, multiply_add(a.high, b.low, lost))};
}

// To 64 bits, by the series in s = (m - 1) / (m + 1).
Doubled doubled_log(Split x) {
  const Format& format = format_of(x.mantissa);
  const Reg above = x.mantissa - 1;
  const Doubled below = exact_sum(number(above, 1), x.mantissa);
  const Reg inverse = 1 / below.high;
  const Reg rough = above * inverse;
  const Reg remainder = multiply_add(-rough, below.low, multiply_add(-rough, below.high, above));
  const Doubled s{rough, remainder * inverse};
  const Doubled z = times(s, s);
  const Doubled series =
      exact_sum(number(above, 2.0 / 3), z.high * evaluate(coefficients::atanh_tail_f64, z.high));
  constexpr double two_thirds_low = 0x1.5555555555555p-55;
  const Doubled tail = times(times(z, s), {series.high, series.low + two_thirds_low});
  const Doubled head = exact_sum(x.exponent * format.ln2_high, s.high + s.high);
  const Doubled both = exact_sum(head.high, tail.high);
  const Reg rest = multiply_add(s.low, 2, head.low + both.low + tail.low);
  return exact_sum(both.high, multiply_add(x.exponent, format.ln2_low, rest));
}

// |x|^y for f64, in doubled arithmetic for the reasons that f32 works in f64.
Reg wide_pow_of_size(Reg size, Reg y) {
  const Format& format = format_of(size);
  const Doubled logarithm = doubled_log(split(size, /*may_be_subnormal=*/true));
  const Reg at_edge = select(equal(size, 0), number(size, -infinity), size);
  const Reg high = select((size > 0) & (size < infinity), logarithm.high, at_edge);
  const Reg product = high * y;
  const Reg lost = multiply_add(logarithm.low, y, multiply_add(high, y, -product));
  const Reg bounded = clamp(product, exp_floor(format), format.exp_limit());
  const Reduced z = reduce(bounded, 0);
  const Doubled r = exact_sum(
      multiply_add(z.n, -format.ln2_high, bounded),
      multiply_add(z.n, -format.ln2_low, select(equal(bounded, product), lost, number(y, 0))));
  const Doubled head = exact_sum(number(y, 1), r.high);
  const Reg tail = multiply_add(evaluate(format.expm1, r.high), r.high * r.high,
                                multiply_add(r.low, head.high, head.low));
  return times_power_of_two(head.high + tail, z.biased);
}

// |x|^y for f32. It works in f64, because exp magnifies the logarithm's error a hundredfold, and so
// that a power which f32 can hold, such as 10^2, comes out exact.
Reg pow_of_size(Reg size, Reg y) {
  const Split parts = split(size, /*may_be_subnormal=*/true);
  const Reg at_edge = select(equal(size, 0), number(size, -infinity), size);
  const Reg exponent = select((size > 0) & (size < infinity), parts.exponent, at_edge);
  const Reg mantissa = cast(parts.mantissa, f64);
  const Reg s = (mantissa - 1) / (mantissa + 1);
  const Reg logarithm =
      multiply_add(evaluate(coefficients::atanh_f64, s * s), s, cast(exponent, f64) * ln2);
  const Format& format = format_of(size);
  const Reg product = clamp(logarithm * cast(y, f64), exp_floor(format), format.exp_limit());
  const Reduced z = reduce(product, format_of(product).bias, /*is_tolerant=*/true);
  const Reg fraction = multiply_add(evaluate(coefficients::short_exp_f64, z.r), z.r, 1);
  return cast(fraction * power_of_two(z.biased), f32);
}

}  // namespace

Reg exp(Reg x) {
  const Format& format = format_of(x);
  const auto clamped = [&] { return clamp(x, exp_floor(format), format.exp_limit()); };
  if (has_exponent_instructions(x)) return scaled_exp(clamped());
  // Where the result is sure to be normal, n can simply be added to its exponent.
  const Reg extreme = may_reach(x, (format.bias - 3) * ln2);
  const Reduced parts = reduce(rarely(extreme, x, clamped, [&] { return x; }), 0);
  const Reg fraction = exp_reduced(parts.r);
  const auto in_halves = [&] { return times_power_of_two(fraction, parts.biased); };
  return rarely(extreme, x, in_halves, [&] {
    return from_bits(bits_of(fraction) + (parts.biased << format.fraction_bits));
  });
}

Reg exp_nonpositive(Reg x) {
  const Format& format = format_of(x);
  if (has_exponent_instructions(x)) return scaled_exp(maximum(x, exp_floor(format)));
  // With no overflow to fear, 2^n is raised out of the subnormals and the polynomial lowered to
  // match. The offset is even, as exp's is, so that ties in n round alike.
  const int lift = (format.fraction_bits + 4) | 1;
  const int offset = format.bias + lift;
  const Reduced parts = reduce(maximum(x, -offset * ln2), offset);
  return exp_reduced(parts.r, std::ldexp(1.0, -lift)) * power_of_two(parts.biased);
}

Reg expm1(Reg x) {
  const Format& format = format_of(x);
  const int digits = format.fraction_bits + 1;
  // Half the result is computed, since 2^n overflows just before the result does.
  const Reduced parts = reduce(clamp(x, -digits, format.exp_limit()), format.bias - 1);
  const Reg power = power_of_two(parts.biased);
  const Reg half = multiply_add(expm1_reduced(parts.r), power, power - 0.5);
  return select(abs(x) < std::ldexp(1.0, -digits), x, half + half);
}

Reg log(Reg x) {
  return with_log_special_cases(x, log_ordinary(split(x, /*may_be_subnormal=*/true)));
}

Reg log1p(Reg x) {
  const Reg sum = x + 1;
  const Reg lost_in_sum = x - (sum - 1);
  const Reg result = log_ordinary(split(sum, /*may_be_subnormal=*/false), lost_in_sum / sum);
  return select(equal(x, 0), x, with_log_special_cases(sum, result));
}

Reg tanh(Reg x) {
  const Reg size = minimum(abs(x), format_of(x).tanh_limit);
  const Reg grown = expm1_damped(size + size);
  return from_bits(bits_of(grown / (grown + 2)) | sign_bit(x));
}

Reg erf(Reg x) {
  // One formula serves the whole range: erf(x) = -expm1(log(erfc(x))).
  const Format& format = format_of(x);
  const Reg size = minimum(abs(x), format.erf_limit);
  const Reg log_erfc = multiply_add(evaluate(format.erf, size, -1), size, -size);
  return copysign(expm1_damped(log_erfc), x);
}

Reg sin(Reg x) {
  if (x.dtype == f64) return wide_sine(x, false);
  const double rounder = format_of(x).rounder();
  const Reg size = abs(x);
  const Reg turns = multiply_add(size, std::numbers::inv_pi, rounder);
  const Reg usual = sine_after_turns(size, turns - rounder, (bits_of(turns) << 31) ^ sign_bit(x));
  return with_fallback(usual, size > trigonometry_limit, "sin", std::array{x});
}

Reg cos(Reg x) {
  if (x.dtype == f64) return wide_sine(x, true);
  const double rounder = format_of(x).rounder();
  const Reg size = abs(x);
  const Reg turns = multiply_add(size, std::numbers::inv_pi, 0.5) + rounder;
  const Reg usual = sine_after_turns(size, turns - rounder - 0.5, bits_of(turns) << 31);
  // cos(0) must be exactly 1, and the polynomial falls just short of that.
  const Reg bounded = select(size < 0x1p-12, number(x, 1), usual);
  return with_fallback(bounded, size > trigonometry_limit, "cos", std::array{x});
}

Reg pow(Reg x, Reg y) {
  if (x.dtype == f64 && !has_fma(x.builder->target())) return call_libm("pow", std::array{x, y});
  const Reg size = abs(x);
  const Reg is_whole = equal(truncate(y), y);
  const Reg is_odd = is_whole & ~equal(truncate(y * 0.5), y * 0.5);
  // These are 1 even where y log|x| is NaN.
  const Reg is_one = equal(y, 0) | equal(x, 1) | (equal(x, -1) & is_whole);
  const Reg magnitude = select(is_one, number(x, 1),
                               x.dtype == f64 ? wide_pow_of_size(size, y) : pow_of_size(size, y));
  const Reg is_complex = (x < 0) & (x > -infinity) & ~is_whole;
  return select(is_complex, number(x, not_a_number),
                select(is_odd, copysign(magnitude, x), magnitude));
}

Reg fmod(Reg x, Reg y) {
  if (x.dtype == f64) return call_libm("fmod", std::array{x, y});
  // In f64 a quotient below 2^28 truncates correctly, and its product with y is exact.
  const Reg a = cast(abs(x), f64);
  const Reg b = cast(abs(y), f64);
  const Reg quotient = truncate(a / b);
  const Reg rest = copysign(cast(multiply_add(-quotient, b, a), f32), x);
  return with_fallback(select(abs(x) < abs(y), x, rest), quotient >= 0x1p28, "fmod",
                       std::array{x, y});
}

}  // namespace frit::cpu::math
