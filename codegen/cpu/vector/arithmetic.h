#pragma once

// Arithmetic on scalars and vectors. The math functions are inline polynomials, and each gives the
// same bits at every lane count. Only these call the C library, lane by lane: sin, cos, pow and
// fmod of f64; sin, cos and fmod of huge f32s, on a rare branch; and rounding before SSE4.1.

#include <array>

#include "codegen/cpu/vector/builder.h"

namespace frit::cpu {

/// Follows scalar_op.h. `result` is the dtype to cast to, and is otherwise implied. On f16 and
/// bf16 the op is done in f32 and rounded. Integer division by zero gives some value and no trap.
Reg apply(ScalarOp op, DType result, std::span<const Reg> operands);
Reg cast(Reg x, DType dtype);
Reg select(Reg condition, Reg a, Reg b);

/// `exp(x)` with the same bits as `apply` gives, for `x <= 0` or NaN, in fewer instructions.
Reg exp_nonpositive(Reg x);

Reg combine(Combiner combiner, Reg a, Reg b);
/// Merges the lanes of `x` into fewer, as a balanced tree.
Reg fold_lanes(Combiner combiner, Reg x, int lanes = 1);
/// Lane i of the result merges the lanes of `rows[i]`. There are as many rows as lanes.
Reg fold_rows(Combiner combiner, std::span<const Reg> rows);
/// Lane j of result i is lane i of `rows[j]`. There are as many rows as lanes.
std::vector<Reg> transpose(std::span<const Reg> rows);
/// Lane i of the result merges lanes 0 to i.
Reg scan_lanes(Combiner combiner, Reg x);

/// Integer division as Dim defines it: rounding down, with `a / 0 == 0` and `a % 0 == a`.
/// `nonnegative` promises that of both operands, which makes the code shorter.
Reg floor_divide(Reg a, Reg b, bool nonnegative = false);
Reg floor_modulo(Reg a, Reg b, bool nonnegative = false);

/// A register, or a literal that takes the dtype of the register beside it.
struct Input {
  Input(Reg reg) : reg(reg) {}
  template <std::integral Integer>
  Input(Integer literal) : literal(static_cast<int64_t>(literal)) {}
  Input(double literal) : literal(literal) {}

  /// The register, or the literal in the dtype of `other`.
  Reg beside(Reg other) const;

  Reg reg;
  std::optional<Number> literal;
};

/// Integer identities such as `x * 1` and `x + 0` are folded.
Reg binary(ScalarOp op, const Input& a, const Input& b);

inline Reg operator+(Input a, Input b) { return binary(ScalarOp::add, a, b); }
inline Reg operator-(Input a, Input b) { return binary(ScalarOp::sub, a, b); }
inline Reg operator*(Input a, Input b) { return binary(ScalarOp::mul, a, b); }
inline Reg operator/(Input a, Input b) { return binary(ScalarOp::div, a, b); }
inline Reg operator^(Input a, Input b) { return binary(ScalarOp::bit_xor, a, b); }
inline Reg operator<<(Input a, Input b) { return binary(ScalarOp::shift_left, a, b); }
inline Reg operator<(Input a, Input b) { return binary(ScalarOp::lt, a, b); }
inline Reg operator<=(Input a, Input b) { return binary(ScalarOp::le, a, b); }
inline Reg operator>(Input a, Input b) { return binary(ScalarOp::lt, b, a); }
inline Reg operator>=(Input a, Input b) { return binary(ScalarOp::le, b, a); }
inline Reg operator-(Reg x) { return apply(ScalarOp::neg, x.dtype, std::array{x}); }
inline Reg operator~(Reg x) { return apply(ScalarOp::bit_not, x.dtype, std::array{x}); }
inline Reg equal(Input a, Input b) { return binary(ScalarOp::eq, a, b); }
inline Reg minimum(Input a, Input b) { return binary(ScalarOp::minimum, a, b); }
inline Reg maximum(Input a, Input b) { return binary(ScalarOp::maximum, a, b); }
inline Reg abs(Reg x) { return apply(ScalarOp::abs, x.dtype, std::array{x}); }
inline Reg copysign(Reg size, Reg sign) { return binary(ScalarOp::copysign, size, sign); }
// An absent mask is all true.
Reg operator&(Input a, Input b);
Reg operator|(Input a, Input b);

}  // namespace frit::cpu
