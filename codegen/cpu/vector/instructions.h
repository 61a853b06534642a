#pragma once

// The machine's own operations, with none of the care for corner cases that arithmetic.h adds.
// Everything else is written over these, and so compiles without LLVM's headers.

#include "codegen/cpu/vector/arithmetic.h"

namespace frit::cpu {

/// An op that LLVM has as one instruction: no math function, no floating minimum or maximum, a
/// divisor that is neither 0 nor -1, and a shift count in range. Halves are not rounded.
Reg instruction(ScalarOp op, std::span<const Reg> operands);
/// A cast between dtypes that are not halves, to anything but bool. A float that becomes an integer
/// must fit it.
Reg convert_in_range(Reg x, DType dtype);
/// The same bits, as another dtype of the same size in registers.
Reg reinterpret(Reg x, DType dtype);
/// Shifts zeros in, whatever the sign.
Reg shift_right_logical(Reg x, int count);
/// Division of integers that are not negative, by one that is positive.
Reg unsigned_divide(Reg a, Reg b);

bool has_fma(const Target& target);
/// `a * b + c`: rounded once if the target has FMA, and otherwise twice.
Reg multiply_add(Reg a, Input b, Input c);
bool has_pair_products(const Target& target);
/// Adds to each lane of `sums` the products of the two bf16s in that lane of `a` and `b`. Subnormal
/// numbers count as 0.
Reg add_pair_products(Reg a, Reg b, Reg sums);
/// Minimum or maximum that keeps NaN, as the target does it best.
Reg float_extremum(ScalarOp op, Reg a, Reg b);

/// Whether the three operations below exist for the dtype and lane count of `x`.
bool has_exponent_instructions(Reg x);
/// `x * 2^n` for a whole float `n`, rounded once.
Reg scale(Reg x, Reg n);
/// A positive, finite `x` is `mantissa_of(x) * 2^exponent_of(x)`, with a mantissa in [1, 2).
Reg mantissa_of(Reg x);
Reg exponent_of(Reg x);

bool has_f16_conversions(const Target& target);
/// Rounds an f32 to f16, and gives its encoding as an i32.
Reg f32_to_f16_bits(Reg x);
Reg f16_bits_to_f32(Reg bits);

/// Calls the C library's function of that name, such as "sin", on each lane of f32s or f64s.
/// The loader in runtime/cpu/jit.cpp lists the names that it can resolve.
Reg call_libm(const std::string& name, std::span<const Reg> operands);

}  // namespace frit::cpu
