// Device functions on single values and on indices.

#include "codegen/cuda/prelude/prelude.h"

namespace frit::cuda {

std::span<const Definition> arithmetic_definitions() {
  static const std::vector<Definition> definitions = {
      {{"Divisor", "divide"}, R"(
// Divides a number from 0 up by multiplying. Dividing by 0 gives 0.
struct Divisor { Index value, multiplier, shift; };
FN int high_product(int a, int b) { return __umulhi(a, b); }
FN i64 high_product(i64 a, i64 b) { return __umul64hi(a, b); }
FN int shifted_sum(int a, int b, int shift) { return (unsigned(a) + b) >> shift; }
FN i64 shifted_sum(i64 a, i64 b, int shift) { return (u64(a) + b) >> shift; }
FN Index divide(Index a, Divisor d) {
  return shifted_sum(high_product(a, d.multiplier), a, d.shift);
})"},
      {{"divide_signed"}, R"(
FN Index divide_signed(Index a, Divisor d) {
  return a >= 0 ? divide(a, d) : d.value == 0 ? 0 : ~divide(~a, d);
})"},
      {{"floor_div"}, R"(
FN Index floor_div(Index a, Index b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
})"},
      {{"wrap_neg"}, "template <class T> FN T wrap_neg(T a) { return T(0 - u64(a)); }"},
      {{"wrap_abs"}, "template <class T> FN T wrap_abs(T a) { return a < 1 ? wrap_neg(a) : a; }"},
      {{"wrap_add"}, "template <class T> FN T wrap_add(T a, T b) { return T(u64(a) + u64(b)); }"},
      {{"wrap_sub"}, "template <class T> FN T wrap_sub(T a, T b) { return T(u64(a) - u64(b)); }"},
      {{"wrap_mul"}, "template <class T> FN T wrap_mul(T a, T b) { return T(u64(a) * u64(b)); }"},
      {{"trunc_div"}, R"(
template <class T> FN T trunc_div(T a, T b) {
  return b == 0 ? T(0) : i64(b) == -1 ? wrap_neg(a) : T(a / b);
})"},
      {{"trunc_mod"}, R"(
template <class T> FN T trunc_mod(T a, T b) { return b == 0 || i64(b) == -1 ? T(0) : T(a % b); })"},
      {{"shift_left"}, R"(
template <class T> FN T shift_left(T a, T n) { return u64(n) < 8 * sizeof a ? T(u64(a) << n) : 0; })"},
      {{"shift_right"}, R"(
template <class T> FN T shift_right(T a, T n) {
  return T(i64(a) >> (u64(n) < 8 * sizeof a ? int(n) : 63));
})"},
      {{"minimum"}, R"(
template <class T> FN T minimum(T a, T b) { return a < b ? a : b; }
FN double minimum(double a, double b) { return a != a || b != b ? a + b : fmin(a, b); }
FN float minimum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
})"},
      {{"maximum"}, R"(
template <class T> FN T maximum(T a, T b) { return a > b ? a : b; }
FN double maximum(double a, double b) { return a != a || b != b ? a + b : fmax(a, b); }
FN float maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
})"},
      {{"to_integer"}, R"(
// The conversions saturate, but do not take NaN to 0.
FN i64 to_integer(float x) { return x != x ? 0 : __float2ll_rz(x); }
FN i64 to_integer(double x) { return x != x ? 0 : __double2ll_rz(x); })"},
      {{"from_f16", "to_f16", "round_f16"}, R"(
FN float from_f16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
FN u16 to_f16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
FN float round_f16(float x) { return from_f16(to_f16(x)); })"},
      {{"to_f16_pair"}, R"(
FN unsigned to_f16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#else
  return to_f16(low) | unsigned(to_f16(high)) << 16;
#endif
})"},
      {{"from_bf16", "to_bf16"}, R"(
FN float from_bf16(u16 bits) { return __uint_as_float(unsigned(bits) << 16); }
FN u16 to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
})"},
      {{"to_bf16_pair", "round_bf16"}, R"(
FN unsigned to_bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#else
  return to_bf16(low) | unsigned(to_bf16(high)) << 16;
#endif
}
FN float round_bf16(float x) { return __uint_as_float(to_bf16_pair(0, x)); })"},
      {{"half_exp"}, R"(
// Within 2^-16, which is far less than the rounding to a half type that follows.
FN float half_exp(float x) {
  asm("ex2.approx.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269502f));
  return x;
})"},
      {{"exp_term"}, R"(
// exp(x) for x <= 0, as a term of a sum that is at least 1: within 4 ULP down to 2^-24, and 0 below
// 2^-126. `power` errs downward, so `rest` is not negative, and saturating only mends the NaN that
// -inf makes of it.
FN float exp_term(float x) {
  const float power = __fmul_rd(x, 1.44269514f);
  float rough, rest;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(power));
  asm("fma.rn.sat.f32 %0, %1, %2, %3;" : "=f"(rest) : "f"(power), "f"(-0.693147182f), "f"(x));
  return fmaf(rough, rest, rough);
}
FN double exp_term(double x) { return exp(x); })"},
      {{"Fault", "check"}, R"(
// In host memory. The first thread to fail claims it.
struct Fault { int claimed, ready; i64 kernel, number, value, size, fatal; };
FN bool check(bool applies, bool holds, Fault* fault, i64 kernel, int number, i64 value, i64 size) {
  if (applies && !holds && atomicCAS(&fault->claimed, 0, 1) == 0) {
    volatile Fault* record = fault;
    record->kernel = kernel;
    record->number = number;
    record->value = value;
    record->size = size;
    __threadfence_system();
    record->ready = 1;
    if (record->fatal) {
      __threadfence_system();
      assert(!"an index is out of range, or an integer is divided by zero");
      // The assertion ends the launch. Saying so spares the code that would keep values across it.
      asm volatile("exit;");
      __builtin_unreachable();
    }
  }
  return applies && holds;
})"},
  };
  return definitions;
}

}  // namespace frit::cuda
