#include "runtime/reference/scalars.h"

#include <algorithm>
#include <cmath>

#include "support/fail.h"

namespace frit::reference {
namespace {

using enum ScalarOp;

Number convert_scalar(Number x, DType from, DType to) {
  const bool narrows = is_floating(from) && size_of(to) <= size_of(from);
  return is_floating(to) && !narrows ? to_double(x) : convert(x, to);
}

double on_reals(ScalarOp op, double a, double b) {
  switch (op) {
    case neg: return -a;
    case abs: return std::abs(a);
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case fmod: return std::fmod(a, b);
    case minimum: return std::isnan(a) || a < b ? a : b;
    case maximum: return std::isnan(a) || a > b ? a : b;
    case div: return a / b;
    case pow: return std::pow(a, b);
    case copysign: return std::copysign(a, b);
    case sqrt: return std::sqrt(a);
    case exp: return std::exp(a);
    case expm1: return std::expm1(a);
    case log: return std::log(a);
    case log1p: return std::log1p(a);
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    case tanh: return std::tanh(a);
    case erf: return std::erf(a);
    case floor: return std::floor(a);
    case ceil: return std::ceil(a);
    case round: return std::nearbyint(a);
    case trunc: return std::trunc(a);
    default: broken(fmt::format("{} takes no floats", name_of(op)));
  }
}

// Wraps at 64 bits.
uint64_t on_integers(ScalarOp op, int64_t a, int64_t b, DType dtype) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  if ((op == fmod || op == trunc_div) && b == 0) fail("integer division by zero");
  const auto shifts_out = [&] { return y >= 8 * size_of(dtype); };
  switch (op) {
    case neg: return -x;
    case abs: return a < 0 ? -x : x;
    case add: return x + y;
    case sub: return x - y;
    case mul: return x * y;
    case fmod: return b == -1 ? 0 : a % b;
    case minimum: return std::min(a, b);
    case maximum: return std::max(a, b);
    case trunc_div: return b == -1 ? -x : a / b;
    case shift_left: return shifts_out() ? 0 : x << y;
    case shift_right: return a >> (shifts_out() ? 63 : b);
    case bit_not: return dtype == boolean ? x ^ 1 : ~x;
    case bit_and: return x & y;
    case bit_or: return x | y;
    case bit_xor: return x ^ y;
    default: broken(fmt::format("{} takes no integers", name_of(op)));
  }
}

}  // namespace

Number apply(ScalarOp op, const Scalars& operands, DType from, DType to) {
  const auto& [a, b, c] = operands;
  switch (op) {
    case cast: return convert_scalar(a, from, to);
    case select: return std::get<int64_t>(a) != 0 ? b : c;
    case eq: return int64_t{a == b};
    case ne: return int64_t{a != b};
    case lt: return int64_t{a < b};
    case le: return int64_t{a <= b};
    default: break;
  }
  if (const auto* real = std::get_if<double>(&a)) {
    return on_reals(op, *real, b.index() == a.index() ? std::get<double>(b) : 0);
  }
  return convert(
      static_cast<int64_t>(on_integers(op, std::get<int64_t>(a), std::get<int64_t>(b), to)), to);
}

}  // namespace frit::reference
