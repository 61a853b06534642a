// Dropout. Element i takes draw i of the SplitMix64 generator, which is integer arithmetic on i
// alone. So the mask is the same on every device, and a backward pass makes it again.

#include <cmath>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

constexpr auto increment = static_cast<int64_t>(0x9e3779b97f4a7c15);

Value xor_shifted(Value z, int count) {
  return z ^ (bitwise_right_shift(z, count) & static_cast<int64_t>(~uint64_t{0} >> count));
}

// SplitMix64's output function without its last step, which leaves the top 31 bits as they are.
Value mixed(Value z) {
  z = xor_shifted(z, 30) * static_cast<int64_t>(0xbf58476d1ce4e5b9);
  return xor_shifted(z, 27) * static_cast<int64_t>(0x94d049bb133111eb);
}

struct Dropout {
  static constexpr auto signature = "dropout(x, seed, p=0.5, training=true)";
  static constexpr auto summary = "Zeroes each element with probability p, and scales up the rest.";
  Value x;
  Operand seed;
  double p;
  bool training;

  Value expand(Module& module) const {
    const DType dtype = floating(x).dtype;
    if (!(p >= 0 && p <= 1)) fail("p must be between 0 and 1, got {}", p);
    const Value given = to_value(module, seed, result_type({seed}));
    if (!is_integer(given.dtype()) || given.rank() != 0)
      fail("the seed must be one integer, got {}", given);
    if (!training || p == 0) return x;
    if (p == 1) return x * 0;

    // The seed is mixed first, so that nearby seeds start far apart in the sequence.
    const Value start = xor_shifted(mixed(cast(given, i64) + increment), 31) + increment;
    const Value draw = mixed(start + viewed(iota(module, x.numel()), x.shape()) * increment);
    const auto share = static_cast<int64_t>(std::floor(std::ldexp(p, 31)));
    const Value kept = draw >= (share - (int64_t{1} << 30)) * (int64_t{1} << 33);
    const Value scale = constant(module, 1 / (1 - p), compute_dtype(dtype));
    return cast(widen(x) * where(kept, scale, 0), dtype);
  }
};

}  // namespace

Value dropout(Value x, Operand seed, double p, bool training) {
  return build(Dropout{x, seed, p, training});
}

}  // namespace frit
