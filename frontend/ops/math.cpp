// Elementwise ops that take several steps of arithmetic.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Value real(Value x) { return cast(x, compute_dtype(floating_or_f32(x.dtype()))); }

Value sign_of(Value x) {
  if (x.dtype() == boolean) return x;
  return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
}

Value is_nan(Value x) { return ne(x, x); }
Value is_inf(Value x) { return eq(abs(real(x)), to_double(highest(f64))); }
Value is_zero(Value x) { return ~cast(x, boolean); }
Value itself(Value x) { return x; }

template <Value (*Rule)(Value), Text Signature, Text Summary>
struct Derived {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x;

  Value expand() const { return Rule(x); }
};

template <ScalarOp Op, Text Signature, Text Summary>
struct Logical {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Operand a, b;

  Value expand(Module& module) const {
    return map(Op, {to_value(module, a, boolean), to_value(module, b, boolean)});
  }
};

struct Reciprocal {
  static constexpr auto signature = "reciprocal(x)";
  static constexpr auto summary = "1 / x.";
  Value x;

  Type type() const { return {floating_or_f32(x.dtype()), x.shape()}; }
  Value decompose() const { return 1 / real(x); }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value r = reciprocal(widen(x));
    return {{x, -widen(dy) * (r * r)}};
  }
};

struct Rsqrt {
  static constexpr auto signature = "rsqrt(x)";
  static constexpr auto summary = "1 / sqrt(x).";
  Value x;

  Type type() const { return {floating_or_f32(x.dtype()), x.shape()}; }
  Value decompose() const { return 1 / sqrt(real(x)); }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value r = rsqrt(widen(x));
    return {{x, -0.5 * widen(dy) * (r * r * r)}};
  }
};

// Truncating division, and where rounding down instead takes it one step further.
struct Division {
  DType dtype;
  Value a, b, rest, overshoots;

  Division(Module& module, const Operand& dividend, const Operand& divisor)
      : dtype(result_type({dividend, divisor})),
        a(to_value(module, dividend, compute_dtype(dtype))),
        b(to_value(module, divisor, compute_dtype(dtype))),
        rest(fmod(a, b)),
        overshoots(ne(rest, 0) & ne(rest < 0, b < 0)) {}
};

struct Remainder {
  static constexpr auto signature = "remainder(a, b)";
  static constexpr auto summary = "The remainder with b's sign, as Python's %.";
  Operand a, b;

  Value expand(Module& module) const {
    const DType dtype = result_type({a, b});
    const Division d(module, to_value(module, a, dtype), to_value(module, b, dtype));
    return cast(where(d.overshoots, d.rest + d.b, d.rest), d.dtype);
  }
};

struct FloorDivide {
  static constexpr auto signature = "floor_divide(a, b)";
  static constexpr auto summary = "a / b, rounded down, as Python's //.";
  Operand a, b;

  Value expand(Module& module) const {
    const Division d(module, a, b);
    if (!is_floating(d.dtype)) return trunc_divide(d.a, d.b) - cast(d.overshoots, d.dtype);
    // floor(a / b) would be one too large where the quotient rounds up to a whole number.
    const Value nearly = (d.a - d.rest) / d.b - d.overshoots;
    const Value whole = floor(nearly) + (nearly - floor(nearly) > 0.5);
    const Value quotient = d.a / d.b;
    const Value result =
        where(eq(d.b, 0), quotient, where(eq(nearly, 0), copysign(0, quotient), whole));
    return stop_gradient(cast(result, d.dtype));
  }
};

struct Div {
  static constexpr auto signature = "div(a, b, rounding_mode=none)";
  static constexpr auto summary = "a / b, or that rounded by the mode \"floor\" or \"trunc\".";
  Operand a, b;
  std::optional<std::string> rounding_mode;

  Value expand(Module& module) const {
    // Two numbers have no graph for the ops below to join.
    const bool numbers = !pack(a).is<Value>() && !pack(b).is<Value>();
    const Operand dividend = numbers ? to_value(module, a, result_type({a})) : a;
    if (!rounding_mode) return true_divide(dividend, b);
    check_choice("rounding_mode", *rounding_mode, {"floor", "trunc"});
    return *rounding_mode == "floor" ? floor_divide(dividend, b) : trunc_divide(dividend, b);
  }
};

struct Clamp {
  static constexpr auto signature = "clamp(x, min=none, max=none)";
  static constexpr auto summary = "x, raised to min and then lowered to max.";
  Value x;
  std::optional<Operand> low, high;

  DType dtype() const { return result_type({x, low.value_or(x), high.value_or(x)}); }

  // A bound beyond an integer dtype's range stands for the end of that range.
  Value rounded(const Operand& operand) const {
    Module& module = module_of(x);
    if (!is_integer(dtype()) || result_type({operand}) == dtype())
      return to_value(module, operand, dtype());
    const auto least = std::get<int64_t>(lowest(dtype()));
    const auto most = std::get<int64_t>(highest(dtype()));
    if (const auto* number = std::get_if<int64_t>(&Module::held_by(operand)))
      return to_value(module, std::clamp(*number, least, most), dtype());
    return cast(clamp(to_value(module, operand, i64), least, most), dtype());
  }

  Type type(Module& module) const {
    if (!low && !high) fail("needs a min or a max");
    Shape shape = x.shape();
    for (const auto& bound : {low, high}) {
      if (bound) shape = module.broadcast(shape, rounded(*bound).shape());
    }
    return {dtype(), shape};
  }

  Value decompose() const {
    const Value raised = low ? maximum(rounded(x), rounded(*low)) : rounded(x);
    return high ? minimum(raised, rounded(*high)) : raised;
  }

  // As in PyTorch, an x that equals a bound gets nothing of the gradient if the bounds are numbers.
  // If one is a tensor it gets half, or all if both bounds are equal.
  Gradients gradient(Value dy, Value /*y*/) const {
    const Value v = rounded(x);
    const Value lo = rounded(low.value_or(to_double(lowest(f64))));
    const Value hi = rounded(high.value_or(to_double(highest(f64))));
    const Value* low_tensor = low ? std::get_if<Value>(&Module::held_by(*low)) : nullptr;
    const Value* high_tensor = high ? std::get_if<Value>(&Module::held_by(*high)) : nullptr;
    if (low_tensor == nullptr && high_tensor == nullptr) {
      return {{x, where(low && high ? (v > lo) & (v < hi) : low ? v > lo : v < hi, dy, 0)}};
    }
    const Value outside = (v < lo) | (v > hi);
    const Value tie = low && high ? eq(v, lo) ^ eq(v, hi) : eq(v, low ? lo : hi);
    const Value to_bounds = where(outside, dy, where(tie, dy * 0.5, 0));
    Gradients result{{x, where(outside, 0, where(tie, dy * 0.5, dy))}};
    if (low_tensor != nullptr)
      result.push_back({*low_tensor, where((v <= lo) & (lo <= hi), to_bounds, 0)});
    if (high_tensor != nullptr)
      result.push_back({*high_tensor, where((v >= hi) | (lo > hi), to_bounds, 0)});
    return result;
  }
};

using S = ScalarOp;

}  // namespace

// clang-format off
Value sign(Value x) { return build(Derived<sign_of, "sign(x)", "-1, 0 or 1; 0 for NaN.">{x}); }
Value isnan(Value x) { return build(Derived<is_nan, "isnan(x)", "Whether x is NaN.">{x}); }
Value isinf(Value x) { return build(Derived<is_inf, "isinf(x)", "Whether x is infinite.">{x}); }
Value clone(Value x) { return build(Derived<itself, "clone(x)", "x itself: no output ever aliases an input.">{x}); }
Value logical_not(Value x) { return build(Derived<is_zero, "logical_not(x)", "Whether x is zero.">{x}); }
Value logical_and(Operand a, Operand b) { return build(Logical<S::bit_and, "logical_and(a, b)", "Whether neither is zero.">{a, b}); }
Value logical_or(Operand a, Operand b) { return build(Logical<S::bit_or, "logical_or(a, b)", "Whether either is not zero.">{a, b}); }
Value logical_xor(Operand a, Operand b) { return build(Logical<S::bit_xor, "logical_xor(a, b)", "Whether exactly one is zero.">{a, b}); }
// clang-format on

Value reciprocal(Value x) { return build(Reciprocal{x}); }
Value rsqrt(Value x) { return build(Rsqrt{x}); }
Value remainder(Operand a, Operand b) { return build(Remainder{a, b}); }
Value floor_divide(Operand a, Operand b) { return build(FloorDivide{a, b}); }

Value div(Operand a, Operand b, const std::optional<std::string>& rounding_mode) {
  return build(Div{a, b, rounding_mode});
}

Value clamp(Value x, std::optional<Operand> min, std::optional<Operand> max) {
  return build(Clamp{x, std::move(min), std::move(max)});
}

}  // namespace frit
