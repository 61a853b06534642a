#pragma once

// Properties of dtypes, and numbers as each dtype holds them.

#include <span>
#include <variant>

#include "frit/type.h"

namespace frit {

constexpr bool is_half(DType dtype) { return dtype == f16 || dtype == bf16; }
constexpr bool is_integer(DType dtype) { return dtype != boolean && !is_floating(dtype); }
constexpr bool is_signed(DType dtype) { return dtype != boolean && dtype != u8; }
/// The dtype that arithmetic on `dtype` is done in.
constexpr DType compute_dtype(DType dtype) { return is_half(dtype) ? f32 : dtype; }

/// PyTorch's `promote_types`.
DType promote_types(DType a, DType b);

/// A floating number as a double, or an integer or bool as an int64.
using Number = std::variant<int64_t, double>;

double to_double(Number number);
/// What a cast to `dtype` gives. Floats round to nearest even. Integers wrap. A float becomes an
/// integer by truncating to i64, saturating and with NaN as 0, and then wrapping.
Number convert(Number number, DType dtype);
Number lowest(DType dtype);   ///< Minus infinity for floats.
Number highest(DType dtype);  ///< Infinity for floats.
/// The shortest text that reads back as the same number; a float always shows that it is one.
std::string to_string(Number number);
/// "f32[4, 8]".
std::string to_string(DType dtype, std::span<const int64_t> shape);

/// One element in host memory.
Number read_number(const void* address, DType dtype);
void write_number(void* address, DType dtype, Number number);

}  // namespace frit
