#pragma once

// CUDA expressions for single values. A half value is a float that is rounded after each op.

#include <span>
#include <string>

#include "frontend/ir/scalar_op.h"

namespace frit::cuda {

std::string register_type(DType dtype);
std::string memory_type(DType dtype);
/// How many 32-bit registers a value takes.
int registers_for(DType dtype);

/// From the memory type to the register type, and back.
std::string decode(DType dtype, const std::string& stored);
std::string encode(DType dtype, const std::string& value);

std::string literal(Number number, DType dtype);

/// `value`, rounded to `dtype` if that is a half type.
std::string rounded(DType dtype, const std::string& value);
/// Whether `apply` gives a result that has yet to be `rounded`.
bool needs_rounding(ScalarOp op, DType to);

/// `op` on operands whose last has the dtype `from`. Each operand is a name, a literal or a call.
std::string apply(ScalarOp op, DType from, DType to, std::span<const std::string> operands);
std::string merged(Combiner combiner, DType dtype, const std::string& a, const std::string& b);

}  // namespace frit::cuda
