// The ops that are one Map after type promotion.

#include <cmath>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Value unary(ScalarOp op, Value x) {
  const bool rounds = op >= ScalarOp::floor && op <= ScalarOp::trunc;
  if (rounds && is_integer(x.dtype())) return x;
  const bool real = op >= ScalarOp::sqrt && op <= ScalarOp::erf;
  return map(op, {real ? cast(x, floating_or_f32(x.dtype())) : x});
}

// Whether x is a number or a 0-d tensor that a result of `dtype` need not be able to hold.
bool is_outranked(const Operand& x, DType dtype) {
  const auto* tensor = std::get_if<Value>(&Module::held_by(x));
  return tensor == nullptr || (tensor->rank() == 0 && tensor->dtype() != dtype);
}

// The dtype that an op with a result of `dtype` works in. A scalar is neither rounded to a half
// type before arithmetic, nor wrapped before a comparison.
DType working_dtype(ScalarOp op, DType dtype, const Operand& a, const Operand& b) {
  if (!is_outranked(a, dtype) && !is_outranked(b, dtype)) return dtype;
  if (is_comparison(op)) return is_integer(dtype) ? i64 : dtype;
  // A remainder magnifies what its divisor is off by, so this must be PyTorch's divisor.
  return op == ScalarOp::fmod ? dtype : compute_dtype(dtype);
}

Value binary(Module& module, ScalarOp op, const Operand& a, const Operand& b) {
  DType dtype = result_type({a, b});
  if (op == ScalarOp::div || op == ScalarOp::copysign) dtype = floating_or_f32(dtype);
  if (dtype == boolean && (op == ScalarOp::add || op == ScalarOp::maximum)) op = ScalarOp::bit_or;
  if (dtype == boolean && (op == ScalarOp::mul || op == ScalarOp::minimum)) op = ScalarOp::bit_and;

  // These are clamps, whose bounds do not wrap.
  if (is_integer(dtype) && is_outranked(a, dtype) != is_outranked(b, dtype)) {
    const auto [bound, x] = is_outranked(a, dtype) ? std::pair(a, b) : std::pair(b, a);
    if (op == ScalarOp::minimum) return clamp(to_value(module, x, dtype), {}, bound);
    if (op == ScalarOp::maximum) return clamp(to_value(module, x, dtype), bound, {});
  }

  const DType working = working_dtype(op, dtype, a, b);
  const Value x = to_value(module, a, working);
  const Value y = to_value(module, b, working);
  if (op == ScalarOp::trunc_div && is_floating(dtype)) return cast(trunc(x / y), dtype);
  return is_comparison(op) ? map(op, {x, y}) : cast(map(op, {x, y}), dtype);
}

template <ScalarOp Op, Text Signature, Text Summary>
struct Unary {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x;

  Value expand() const { return unary(Op, x); }
};

template <ScalarOp Op, Text Signature, Text Summary, bool Swapped = false>
struct Binary {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Operand a, b;

  Value expand(Module& module) const {
    return binary(module, Op, Swapped ? b : a, Swapped ? a : b);
  }
};

struct Pow {
  static constexpr auto signature = "pow(a, b)";
  static constexpr auto summary = "a to the power b.";
  Operand a, b;

  Value expand(Module& module) const {
    const DType dtype = result_type({a, b});
    const Value x = to_value(module, a, compute_dtype(dtype));
    const Argument given = pack(b);
    std::optional<double> exponent;
    if (given.is<int64_t>() || given.is<double>()) exponent = unpacked<double>(given);

    // PyTorch takes the same short cuts.
    if (exponent == 1) return cast(x, dtype);
    if (exponent == 2) return cast(x * x, dtype);
    if (exponent == 3) return cast(x * x * x, dtype);
    if (!is_floating(dtype)) {
      if (exponent && *exponent < 0)
        fail("an integer cannot be raised to the negative power {}", *exponent);
      return integer_power(x, to_value(module, b, dtype));
    }
    if (exponent == 0.5) return cast(sqrt(x), dtype);
    if (exponent == -0.5) return cast(1 / sqrt(x), dtype);
    if (exponent == -1) return cast(1 / x, dtype);
    if (exponent == -2) return cast(1 / (x * x), dtype);
    return cast(map(ScalarOp::pow, {x, to_value(module, b, x.dtype())}), dtype);
  }

  // By repeated squaring. A negative power truncates: only those of 1 and -1 are not 0.
  static Value integer_power(Value x, Value n) {
    if (x.dtype() == boolean) fail("the dtype bool is not supported");
    const auto* known = as<Constant>(n);
    const int bits = known != nullptr ? std::bit_width<uint64_t>(std::get<int64_t>(known->value))
                                      : static_cast<int>(8 * size_of(n.dtype()));
    Value result = filled(module_of(x), int64_t{1}, x.type());
    Value square = x;
    for (int bit = 0; bit < bits; ++bit, square = square * square) {
      result = where(ne(bitwise_right_shift(n, bit) & 1, 0), result * square, result);
    }
    return where((n < 0) & ne(abs(x), 1), 0, result);
  }
};

struct Where {
  static constexpr auto signature = "where(condition, a, b)";
  static constexpr auto summary = "a where the bool condition holds, and b elsewhere.";
  Value condition;
  Operand a, b;

  Value expand(Module& module) const {
    check_bool("condition", condition);
    const DType dtype = result_type({a, b});
    return map(ScalarOp::select,
               {condition, to_value(module, a, dtype), to_value(module, b, dtype)});
  }
};

struct MaskedFill {
  static constexpr auto signature = "masked_fill(x, mask, value)";
  static constexpr auto summary = "value, in x's dtype, where the mask holds, and x elsewhere.";
  Value x, mask;
  Operand value;

  Value expand(Module& module) const {
    check_bool("mask", mask);
    return where(mask, to_value(module, value, x.dtype()), x);
  }
};

struct Cast {
  static constexpr auto signature = "cast(x, dtype)";
  static constexpr auto summary = "x in another dtype. Floats round; to an integer they truncate.";
  Value x;
  DType dtype;

  Value expand(Module& module) const {
    return x.dtype() == dtype ? x : add_primitive(module, Map{ScalarOp::cast, {x}, dtype});
  }
};

using S = ScalarOp;

}  // namespace

// clang-format off
Value neg(Value x) { return build(Unary<S::neg, "neg(x)", "-x.">{x}); }
Value abs(Value x) { return build(Unary<S::abs, "abs(x)", "The absolute value.">{x}); }
Value sqrt(Value x) { return build(Unary<S::sqrt, "sqrt(x)", "The square root.">{x}); }
Value exp(Value x) { return build(Unary<S::exp, "exp(x)", "e to the power x.">{x}); }
Value expm1(Value x) { return build(Unary<S::expm1, "expm1(x)", "exp(x) - 1, accurate near 0.">{x}); }
Value log(Value x) { return build(Unary<S::log, "log(x)", "The natural logarithm.">{x}); }
Value log1p(Value x) { return build(Unary<S::log1p, "log1p(x)", "log(1 + x), accurate near 0.">{x}); }
Value sin(Value x) { return build(Unary<S::sin, "sin(x)", "The sine.">{x}); }
Value cos(Value x) { return build(Unary<S::cos, "cos(x)", "The cosine.">{x}); }
Value tanh(Value x) { return build(Unary<S::tanh, "tanh(x)", "The hyperbolic tangent.">{x}); }
Value erf(Value x) { return build(Unary<S::erf, "erf(x)", "The error function.">{x}); }
Value floor(Value x) { return build(Unary<S::floor, "floor(x)", "Rounds down.">{x}); }
Value ceil(Value x) { return build(Unary<S::ceil, "ceil(x)", "Rounds up.">{x}); }
Value round(Value x) { return build(Unary<S::round, "round(x)", "Rounds to nearest, halves to even.">{x}); }
Value trunc(Value x) { return build(Unary<S::trunc, "trunc(x)", "Rounds toward zero.">{x}); }
Value bitwise_not(Value x) { return build(Unary<S::bit_not, "bitwise_not(x)", "~x.">{x}); }

Value add(Operand a, Operand b) { return build(Binary<S::add, "add(a, b)", "a + b.">{a, b}); }
Value sub(Operand a, Operand b) { return build(Binary<S::sub, "sub(a, b)", "a - b.">{a, b}); }
Value mul(Operand a, Operand b) { return build(Binary<S::mul, "mul(a, b)", "a * b.">{a, b}); }
Value true_divide(Operand a, Operand b) { return build(Binary<S::div, "true_divide(a, b)", "a / b, always floating.">{a, b}); }
Value trunc_divide(Operand a, Operand b) { return build(Binary<S::trunc_div, "trunc_divide(a, b)", "a / b, rounded toward zero.">{a, b}); }
Value fmod(Operand a, Operand b) { return build(Binary<S::fmod, "fmod(a, b)", "The remainder with a's sign.">{a, b}); }
Value minimum(Operand a, Operand b) { return build(Binary<S::minimum, "minimum(a, b)", "The smaller, or NaN if either is.">{a, b}); }
Value maximum(Operand a, Operand b) { return build(Binary<S::maximum, "maximum(a, b)", "The larger, or NaN if either is.">{a, b}); }
Value copysign(Operand a, Operand b) { return build(Binary<S::copysign, "copysign(a, b)", "a with b's sign.">{a, b}); }
Value eq(Operand a, Operand b) { return build(Binary<S::eq, "eq(a, b)", "a == b.">{a, b}); }
Value ne(Operand a, Operand b) { return build(Binary<S::ne, "ne(a, b)", "a != b.">{a, b}); }
Value lt(Operand a, Operand b) { return build(Binary<S::lt, "lt(a, b)", "a < b.">{a, b}); }
Value le(Operand a, Operand b) { return build(Binary<S::le, "le(a, b)", "a <= b.">{a, b}); }
Value gt(Operand a, Operand b) { return build(Binary<S::lt, "gt(a, b)", "a > b.", true>{a, b}); }
Value ge(Operand a, Operand b) { return build(Binary<S::le, "ge(a, b)", "a >= b.", true>{a, b}); }
Value bitwise_and(Operand a, Operand b) { return build(Binary<S::bit_and, "bitwise_and(a, b)", "a & b.">{a, b}); }
Value bitwise_or(Operand a, Operand b) { return build(Binary<S::bit_or, "bitwise_or(a, b)", "a | b.">{a, b}); }
Value bitwise_xor(Operand a, Operand b) { return build(Binary<S::bit_xor, "bitwise_xor(a, b)", "a ^ b.">{a, b}); }
Value bitwise_left_shift(Operand a, Operand b) { return build(Binary<S::shift_left, "bitwise_left_shift(a, b)", "a << b.">{a, b}); }
Value bitwise_right_shift(Operand a, Operand b) { return build(Binary<S::shift_right, "bitwise_right_shift(a, b)", "a >> b, keeping the sign.">{a, b}); }
// clang-format on

Value pow(Operand a, Operand b) { return build(Pow{a, b}); }
Value where(Value condition, Operand a, Operand b) { return build(Where{condition, a, b}); }
Value masked_fill(Value x, Value mask, Operand value) { return build(MaskedFill{x, mask, value}); }
Value cast(Value x, DType dtype) { return build(Cast{x, dtype}); }

}  // namespace frit
