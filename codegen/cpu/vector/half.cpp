#include "codegen/cpu/vector/half.h"

#include <limits>

#include "codegen/cpu/vector/instructions.h"

namespace frit::cpu {
namespace {

constexpr int f32_exponent_mask = 0x7f800000;
constexpr int f16_exponent_mask = 0x7c00;
/// How many more bits of fraction an f32 has than an f16.
constexpr int extra_bits = 13;
/// The ratio between an f16 and the f32 that has the same biased exponent.
constexpr double bias_ratio = 0x1p112;

Reg round_to_bf16(Reg x) {
  // The carry could turn a NaN into a number.
  return select(equal(x, x), reinterpret(round_plain_to_bf16(x), f32),
                x.builder->constant(f32, std::numeric_limits<double>::quiet_NaN()));
}

Reg round_to_f16_by_addition(Reg x) {
  // Adding a power of two whose last place is the f16's makes the adder do the rounding.
  const Reg size = minimum(abs(x), 0x1p16);
  const Reg binade = reinterpret(reinterpret(size, i32) & f32_exponent_mask, f32);
  const Reg offset = maximum(binade, 0x1p-14) * (1 << extra_bits);
  const Reg rounded = size + offset - offset;
  // 2^16 overflows on the way, and nothing smaller does.
  return copysign(rounded * bias_ratio * (1 / bias_ratio), x);
}

}  // namespace

Reg round_plain_to_bf16(Reg x) {
  const Reg bits = reinterpret(x, i32);
  return reinterpret((bits + 0x7fff + (shift_right_logical(bits, 16) & 1)) & ~0xffff, bf16);
}

Reg round_to_half(Reg x, DType dtype) {
  if (dtype == bf16) return reinterpret(round_to_bf16(x), bf16);
  const bool is_native = has_f16_conversions(x.builder->target());
  return reinterpret(is_native ? f16_bits_to_f32(f32_to_f16_bits(x)) : round_to_f16_by_addition(x),
                     f16);
}

Reg encode_half(Reg x) {
  const Reg top = shift_right_logical(reinterpret(x, i32), 16);
  if (x.dtype == bf16) return top;
  const Reg wide = reinterpret(x, f32);
  if (has_f16_conversions(x.builder->target())) return f32_to_f16_bits(wide);
  // Infinity and NaN keep an exponent of all ones, of which the mask leaves five.
  const Reg rebiased = reinterpret(wide * (1 / bias_ratio), i32);
  return (shift_right_logical(rebiased, extra_bits) & 0x7fff) | (top & 0x8000);
}

Reg decode_half(Reg bits, DType dtype) {
  if (dtype == bf16) return reinterpret(bits << 16, bf16);
  if (has_f16_conversions(bits.builder->target())) return reinterpret(f16_bits_to_f32(bits), f16);
  const Reg size = bits & 0x7fff;
  const Reg shifted = size << extra_bits;
  const Reg finite = reinterpret(reinterpret(shifted, f32) * bias_ratio, i32);
  const Reg magnitude = select(size < f16_exponent_mask, finite, shifted | f32_exponent_mask);
  return reinterpret(magnitude | ((bits & 0x8000) << 16), f16);
}

}  // namespace frit::cpu
