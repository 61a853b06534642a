// Each expression is compiled twice, by NVRTC and by the host compiler, and the results compared.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "tests/standin/self_test/harness.h"

namespace standin_test {
namespace {

using std::abs, std::ceil, std::copysign, std::cos, std::erf, std::exp, std::expm1, std::floor,
    std::fma, std::fmod, std::isinf, std::isnan, std::log, std::log1p, std::max, std::min, std::pow,
    std::rint, std::round, std::signbit, std::sin, std::sqrt, std::tanh, std::trunc;

template <class T>
struct Case {
  std::string device;
  T (*host)(T a, T b, T c);
  int ulps = 0;
  int rounding = FE_TONEAREST;
};

#define HOST(...) \
  []([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) { return T(__VA_ARGS__); }
#define BOTH(...) #__VA_ARGS__, HOST(__VA_ARGS__)

constexpr size_t count = 2048;

// Every pair of edge values, then random ones of all magnitudes.
template <class T>
std::vector<T> inputs() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> edges = {0, 1, T(-1), 2, T(-3), 7, 31, 32, 64, Limits::max(), Limits::lowest()};
  if constexpr (std::is_floating_point_v<T>) {
    edges.insert(edges.end(),
                 {-T(0), 0.5, -2.5, 1e6, 3e9, 1e19, Limits::min(), Limits::denorm_min(),
                  Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()});
  }
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::vector<T> values(3 * count);
  for (T& value : values) {
    if constexpr (std::is_floating_point_v<T>) {
      int spread = random() % 4 ? 4 : Limits::max_exponent;
      value = std::ldexp(std::uniform_real_distribution<T>(-1, 1)(random),
                         std::uniform_int_distribution(-spread, spread)(random));
    } else {
      value = T(static_cast<int64_t>(random()) >> random() % 64);
    }
  }
  for (size_t i = 0; i < edges.size() * edges.size(); ++i) {
    values[3 * i] = edges[i / edges.size()];
    values[3 * i + 1] = edges[i % edges.size()];
  }
  return values;
}

template <class T>
bool agrees(T actual, T expected, int ulps) {
  if constexpr (std::is_floating_point_v<T>) {
    if (isnan(actual) || isnan(expected)) return isnan(actual) && isnan(expected);
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    return signbit(actual) == signbit(expected) &&
           abs(std::bit_cast<Bits>(actual) - std::bit_cast<Bits>(expected)) <= ulps;
  }
  return actual == expected;
}

template <class T>
void check(const char* type, int architecture, const std::vector<Case<T>>& cases,
           const std::string& helpers = "", const std::vector<std::string>& options = {}) {
  std::string source = fmt::format(
      "using T = {}; using U = unsigned long long; using S = long long; {}\n"
      "KERNEL f(const T* in, T* out) {{ T a = in[3 * gid], b = in[3 * gid + 1], c = in[3 * gid + "
      "2];\n",
      type, helpers);
  for (size_t i = 0; i < cases.size(); ++i) {
    source += fmt::format("out[{} + gid] = T({});\n", i * count, cases[i].device);
  }
  std::vector<T> in = inputs<T>();
  Buffer<T> out(cases.size() * count);
  ok(Program(compile(source + "}", architecture, options))
         .run("f", {count / 128, 128}, Buffer(in), out));
  std::vector<T> actual = out.read();
  for (size_t i = 0; i < cases.size(); ++i) {
    for (size_t j = 0; j < count; ++j) {
      std::fesetround(cases[i].rounding);
      volatile T expected = cases[i].host(in[3 * j], in[3 * j + 1], in[3 * j + 2]);
      std::fesetround(FE_TONEAREST);
      if (agrees<T>(actual[i * count + j], expected, cases[i].ulps)) continue;
      ADD_FAILURE() << fmt::format("{} {} of {}, {}, {} is {}, not {}", type, cases[i].device,
                                   in[3 * j], in[3 * j + 1], in[3 * j + 2], actual[i * count + j],
                                   T{expected});
      break;
    }
  }
}

using U = uint64_t;
using S = int64_t;
__extension__ using Int128 = __int128;

template <class T>
void check_integers(const char* type, int architecture) {
  check<T>(type, architecture,
           {
               {BOTH(U(a) + U(b) - U(c))},
               {BOTH(U(a) * U(b) + U(c))},
               {BOTH(0 - U(a))},
               {BOTH(b == 0 || b == T(-1) ? 0 : a / b)},
               {BOTH(c == 0 || c == T(-1) ? 0 : a % c)},
               {BOTH(a / 7)},
               {BOTH(a % 10)},
               {BOTH((a & b) | (~a ^ c))},
               {BOTH(U(a) << (b & 63))},
               {BOTH(a >> (b & (sizeof(T) * 8 - 1)))},
               {BOTH(a >> 3 & 0x1f)},
               {BOTH(S(U(a) << 53) >> 57)},
               {BOTH(U(a) << 13 | U(b) >> 51)},
               {BOTH(a < b ? a : b)},
               {BOTH(a > c ? a : c)},
               {BOTH(S(a) < 0 ? 0 - U(a) : U(a))},
               {BOTH((a <= b) + 2 * (a == c) + 4 * ((b >= c) != (a > 0)))},
               {BOTH((signed char)a + (unsigned short)b)},
               {BOTH(S(int(a)) * int(b) >> 20)},
               {"__popcll(a)", HOST(std::popcount(U(a)))},
               {"__clzll(a) + 100 * __clz(b)",
                HOST(std::countl_zero(U(a)) + 100 * std::countl_zero(unsigned(b)))},
               {"__ffs(a)", HOST(__builtin_ffs(a))},
               {"__mul64hi(a, b)", HOST(Int128(S(a)) * S(b) >> 64)},
               {"__umulhi(a, b)", HOST(U(unsigned(a)) * unsigned(b) >> 32)},
               {"__brev(__brev(a) << 1)", HOST(unsigned(a) >> 1)},
               {"__byte_perm(a, 0, 0x0123)", HOST(__builtin_bswap32(a))},
               {"__dp2a_lo(unsigned(a), unsigned(b), unsigned(c))",
                HOST(unsigned(c) +
                     unsigned(uint16_t(a) * uint8_t(b) + uint16_t(a >> 16) * uint8_t(b >> 8)))},
               {"unsigned(__dp2a_hi(int(a), int(b), int(c)))",
                HOST(unsigned(c) +
                     unsigned(int16_t(a) * int8_t(b >> 16) + int16_t(a >> 16) * int8_t(b >> 24)))},
               {"__funnelshift_r(a, b, c)", HOST(unsigned((U(b) << 32 | unsigned(a)) >> (c & 31)))},
               {"__float_as_uint(float(a))", HOST(std::bit_cast<unsigned>(float(a)))},
               {"__double_as_longlong(double(a))", HOST(std::bit_cast<S>(double(a)))},
           });
}

TEST_P(KernelTest, IntegersOfEveryWidth) {
  check_integers<int8_t>("signed char", GetParam());
  check_integers<uint8_t>("unsigned char", GetParam());
  check_integers<int16_t>("short", GetParam());
  check_integers<uint16_t>("unsigned short", GetParam());
  check_integers<int32_t>("int", GetParam());
  check_integers<uint32_t>("unsigned", GetParam());
  check_integers<int64_t>("long long", GetParam());
  check_integers<uint64_t>("unsigned long long", GetParam());
}

// The bounds are the CUDA Programming Guide's, from the correctly rounded result.
template <class T>
void check_library(const char* type, int architecture) {
  using L = long double;
  constexpr bool single = sizeof(T) == 4;
  check<T>(type, architecture,
           {
               {BOTH(a + b)},
               {BOTH(a - b)},
               {BOTH(a * b)},
               {BOTH(a / b)},
               {BOTH(1 / a)},
               {BOTH(fma(a, b, c))},
               {BOTH(sqrt(a))},
               {BOTH(fmod(a, b))},
               {BOTH(-abs(a))},
               {BOTH(copysign(a, b))},
               {BOTH(floor(a))},
               {BOTH(ceil(a))},
               {BOTH(trunc(a))},
               {BOTH(rint(a))},
               {BOTH(round(a))},
               {BOTH(float(a))},
               {BOTH((a < b) + 2 * (a >= c) + 4 * (a != b) + 8 * !(a > c) + 16 * isnan(a) +
                     32 * isinf(b))},
               {BOTH(abs(a) < 2e9 ? int(a) : 0)},
               {BOTH(abs(a) < 9e18 ? S(a) : 0)},
               {"fmax(a, b) + 0", HOST(std::fmax(a, b) + 0)},
               {"fmin(a, b) + 0", HOST(std::fmin(a, b) + 0)},
               {"exp(a)", HOST(exp(L{a})), single ? 2 : 1},
               {"expm1(a)", HOST(expm1(L{a})), 1},
               {"log(a)", HOST(log(L{a})), 1},
               {"log1p(a)", HOST(log1p(L{a})), 1},
               {"sin(a)", HOST(sin(L{a})), 2},
               {"cos(a)", HOST(cos(L{a})), 2},
               {"tanh(a)", HOST(tanh(L{a})), single ? 2 : 1},
               {"erf(a)", HOST(erf(L{a})), 2},
               {"pow(a, b)", HOST(pow(L{a}, L{b})), single ? 4 : 2},
               {"rsqrt(a)", HOST(1 / sqrt(L{a})), single ? 2 : 1},
           },
           "", {"--fmad=false"});
}

TEST_P(KernelTest, FloatLibrary) { check_library<float>("float", GetParam()); }

TEST_P(KernelTest, DoubleLibrary) { check_library<double>("double", GetParam()); }

TEST_P(KernelTest, RoundingModesAndModifiers) {
  using T = float;
  std::vector<Case<T>> cases = {
      {"__saturatef(a)", HOST(a > 0 ? min(a, 1.f) : 0)},
      {"__float2int_rn(a)",
       HOST(isnan(a) ? 0 : S(std::clamp<double>(rint(a), INT32_MIN, INT32_MAX)))},
      {"__float2uint_ru(a)", HOST(isnan(a) ? 0 : S(std::clamp<double>(ceil(a), 0, UINT32_MAX)))},
      {"max_nan(a, b)", HOST(std::isunordered(a, b) ? NAN
                             : a == b && signbit(a) ? b
                                                    : max(a, b))},
      {"mul_ftz(a, 0.5f)", HOST(abs(a) < 0x1p-125f ? copysign(0.f, a) : a / 2)},
  };
  for (auto [suffix, mode] :
       {std::pair{"rz", FE_TOWARDZERO}, {"rd", FE_DOWNWARD}, {"ru", FE_UPWARD}}) {
    auto add = [&](const char* name, const char* arguments, T (*host)(T, T, T)) {
      cases.push_back({fmt::format("__{}_{}({})", name, suffix, arguments), host, 0, mode});
    };
    add("fadd", "a, b", HOST(a + b));
    add("fmul", "a, b", HOST(a * b));
    add("fdiv", "a, b", HOST(a / b));
    add("fsqrt", "a", HOST(sqrt(a)));
    add("fmaf", "a, b, c", HOST(fma(a, b, c)));
    add("double2float", "double(a) * c", HOST(double{a} * c));
    add("int2float", "__float_as_int(c)", HOST(std::bit_cast<int>(c)));
  }
  check<T>("float", GetParam(), cases, R"(
    __device__ T max_nan(T a, T b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
    __device__ T mul_ftz(T a, T b) { asm("mul.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; })");
}

// The nearest value with this many fraction bits and this exponent range, by way of libm.
float nearest(double x, int fraction, int bias) {
  if (!std::isfinite(x) || x == 0) return x;
  int exponent = max(std::ilogb(x), 1 - bias) - fraction;
  double rounded = std::ldexp(rint(std::ldexp(x, -exponent)), exponent);
  return abs(rounded) >= std::ldexp(2, bias) ? copysign(INFINITY, x) : rounded;
}

float f16(double x) { return nearest(x, 10, 15); }
float bf16(double x) { return nearest(x, 7, 127); }

TEST_P(KernelTest, HalfFormatsThroughNvidiasHeaders) {
  using T = float;
  check<T>("float", GetParam(),
           {
               {"__half(a)", HOST(f16(a))},
               {"__half(a * 1e-5f)", HOST(f16(a * 1e-5f))},
               {"__half(c * 1e4f)", HOST(f16(c * 1e4f))},
               {"__half(rintf(c * 512) + 2048)", HOST(f16(rint(c * 512) + 2048))},
               {"__double2half(double(a) * c)", HOST(f16(double{a} * c))},
               {"__low2float(__floats2half2_rn(a, b))", HOST(f16(a))},
               {"__high2float(__floats2half2_rn(a, b))", HOST(f16(b))},
               {"__half(a) + __half(b)", HOST(f16(double{f16(a)} + f16(b)))},
               {"__half(a) < __half(b)", HOST(f16(a) < f16(b))},
               {"__high2float(__floats2half2_rn(a, b) * __floats2half2_rn(b, c))",
                HOST(f16(double{f16(b)} * f16(c)))},
               {"__nv_bfloat16(a)", HOST(bf16(a))},
               {"__float2bfloat16_rz(c)",
                HOST(std::bit_cast<float>(std::bit_cast<unsigned>(c) & 0xffff0000))},
               {"__low2float(__floats2bfloat162_rn(a, b))", HOST(bf16(a))},
               {"__high2float(__floats2bfloat162_rn(a, b))", HOST(bf16(b))},
               {"__nv_bfloat16(a) * __nv_bfloat16(b)", HOST(bf16(double{bf16(a)} * bf16(b)))},
           },
           "\n#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n");
}

}  // namespace
}  // namespace standin_test
