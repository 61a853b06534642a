#pragma once

// The math functions, on f32 and f64. docs/numerics.md gives their methods and worst errors.

#include "codegen/cpu/vector/builder.h"

namespace frit::cpu::math {

Reg exp(Reg x);
/// For `x <= 0` or NaN.
Reg exp_nonpositive(Reg x);
Reg expm1(Reg x);
Reg log(Reg x);
Reg log1p(Reg x);
Reg tanh(Reg x);
Reg erf(Reg x);
Reg sin(Reg x);
Reg cos(Reg x);
Reg pow(Reg x, Reg y);
Reg fmod(Reg x, Reg y);

}  // namespace frit::cpu::math
