#include "codegen/cuda/emit/scalar.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "support/fail.h"

namespace frit::cuda {
namespace {

std::string real_literal(double x, DType dtype) {
  const std::string type = register_type(dtype);
  if (std::isnan(x)) return fmt::format("({})NOT_A_NUMBER", type);
  if (std::isinf(x)) return fmt::format("({}){}INFINITE", type, x < 0 ? "-" : "");
  std::string text = dtype == f64 ? fmt::format("{}", x) : fmt::format("{}", static_cast<float>(x));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  if (dtype != f64) text += "f";
  return std::signbit(x) ? "(" + text + ")" : text;
}

std::string cast(DType from, DType to, const std::string& x) {
  if (to == boolean) return x + " != 0";
  if (is_floating(from) && is_integer(to))
    return fmt::format("({})to_integer({})", register_type(to), x);
  if (register_type(from) == register_type(to)) return x;
  return fmt::format("({}){}", register_type(to), x);
}

}  // namespace

std::string register_type(DType dtype) {
  switch (dtype) {
    case boolean:
    case u8:
    case i8:
    case i64: return std::string(name_of(dtype));
    case i32: return "int";
    case f16:
    case bf16:
    case f32: return "float";
    case f64: return "double";
  }
  broken("unknown dtype");
}

std::string memory_type(DType dtype) {
  if (is_half(dtype)) return "u16";
  return register_type(dtype == boolean ? u8 : dtype);
}

int registers_for(DType dtype) { return size_of(dtype) == 8 ? 2 : 1; }

std::string decode(DType dtype, const std::string& stored) {
  if (is_half(dtype)) return fmt::format("from_{}({})", name_of(dtype), stored);
  return size_of(dtype) == 1 ? fmt::format("{}({})", register_type(dtype), stored) : stored;
}

std::string encode(DType dtype, const std::string& value) {
  return is_half(dtype) ? fmt::format("to_{}({})", name_of(dtype), value) : value;
}

std::string literal(Number number, DType dtype) {
  if (is_floating(dtype)) return real_literal(to_double(number), dtype);
  const int64_t x = std::get<int64_t>(number);
  if (dtype == boolean) return x != 0 ? "true" : "false";
  if (x == std::numeric_limits<int64_t>::min()) return fmt::format("({}LL - 1)", x + 1);
  if (dtype == i32 && x >= 0) return std::to_string(x);
  return fmt::format("{}({})", register_type(dtype), x);
}

std::string rounded(DType dtype, const std::string& value) {
  return is_half(dtype) ? fmt::format("round_{}({})", name_of(dtype), value) : value;
}

bool needs_rounding(ScalarOp op, DType to) {
  using enum ScalarOp;
  constexpr std::array exact{neg,   abs,  fmod,  minimum, maximum, copysign,
                             floor, ceil, round, trunc,   select};
  return is_half(to) && std::ranges::count(exact, op) == 0;
}

std::string apply(ScalarOp op, DType from, DType to, std::span<const std::string> operands) {
  const bool real = is_floating(from);
  const auto call = [&](std::string_view function) {
    return fmt::format("{}({})", function, fmt::join(operands, ", "));
  };
  const auto infix = [&](std::string_view sign) {
    return fmt::format("{} {} {}", operands[0], sign, operands[1]);
  };
  const auto library = [&](std::string_view function) {
    return call(fmt::format("{}{}", function, from == f64 ? "" : "f"));
  };
  switch (op) {
    case ScalarOp::cast: return cast(from, to, operands[0]);
    case ScalarOp::neg: return real ? "-" + operands[0] : call("wrap_neg");
    case ScalarOp::abs: return real ? library("fabs") : call("wrap_abs");
    case ScalarOp::add: return real ? infix("+") : call("wrap_add");
    case ScalarOp::sub: return real ? infix("-") : call("wrap_sub");
    case ScalarOp::mul: return real ? infix("*") : call("wrap_mul");
    case ScalarOp::fmod: return real ? library("fmod") : call("trunc_mod");
    case ScalarOp::minimum: return call("minimum");
    case ScalarOp::maximum: return call("maximum");
    case ScalarOp::div: return infix("/");
    case ScalarOp::exp: return is_half(to) ? call("half_exp") : library("exp");
    case ScalarOp::pow:
    case ScalarOp::sqrt:
    case ScalarOp::expm1:
    case ScalarOp::log:
    case ScalarOp::log1p:
    case ScalarOp::sin:
    case ScalarOp::cos:
    case ScalarOp::tanh:
    case ScalarOp::erf:
    case ScalarOp::copysign:
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::trunc: return library(name_of(op));
    case ScalarOp::round: return library("rint");
    case ScalarOp::trunc_div: return call("trunc_div");
    case ScalarOp::shift_left: return call("shift_left");
    case ScalarOp::shift_right: return call("shift_right");
    case ScalarOp::bit_not: return (from == boolean ? "!" : "~") + operands[0];
    case ScalarOp::bit_and: return infix("&");
    case ScalarOp::bit_or: return infix("|");
    case ScalarOp::bit_xor: return infix("^");
    case ScalarOp::eq: return infix("==");
    case ScalarOp::ne: return infix("!=");
    case ScalarOp::lt: return infix("<");
    case ScalarOp::le: return infix("<=");
    case ScalarOp::select:
      return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  }
  broken("unknown scalar op");
}

std::string merged(Combiner combiner, DType dtype, const std::string& a, const std::string& b) {
  const ScalarOp op = scalar_op_of(combiner, dtype);
  const std::string value = cuda::apply(op, dtype, dtype, std::array{a, b});
  return needs_rounding(op, dtype) ? rounded(dtype, value) : value;
}

}  // namespace frit::cuda
