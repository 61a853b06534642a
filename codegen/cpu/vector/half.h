#pragma once

// f16 and bf16, which registers hold as f32. None of this calls a library, on any target.

#include "codegen/cpu/vector/builder.h"

namespace frit::cpu {

/// The f16 or bf16 nearest to an f32, with ties going to even.
Reg round_to_half(Reg x, DType dtype);
/// The 16 bits that memory holds, as an i32.
Reg encode_half(Reg x);
Reg decode_half(Reg bits, DType dtype);

/// `round_to_half` for bf16 in fewer instructions, if `x` is *plain*: where it is NaN, its low 16
/// bits are 0.
Reg round_plain_to_bf16(Reg x);

}  // namespace frit::cpu
