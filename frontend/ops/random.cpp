// Random draws. Element i takes draw i of the SplitMix64 generator, which is integer arithmetic on
// i alone. So the draws are the same on every device, and a backward pass makes them again.

#include <cmath>
#include <numbers>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

constexpr auto increment = static_cast<int64_t>(0x9e3779b97f4a7c15);

Value shifted(Value z, int count) {
  return bitwise_right_shift(z, count) & static_cast<int64_t>(~uint64_t{0} >> count);
}

Value xor_shifted(Value z, int count) { return z ^ shifted(z, count); }

// SplitMix64's output function without its last step, which leaves the top 31 bits as they are.
Value mixed(Value z) {
  z = xor_shifted(z, 30) * static_cast<int64_t>(0xbf58476d1ce4e5b9);
  return xor_shifted(z, 27) * static_cast<int64_t>(0x94d049bb133111eb);
}

// The draws of one seed, for the elements of a shape.
class Draws {
 public:
  Draws(Module& module, const Operand& seed, Shape shape)
      : module_(module), shape_(std::move(shape)) {
    const Value given = to_value(module, seed, result_type({seed}));
    if (!is_integer(given.dtype()) || given.rank() != 0)
      fail("the seed must be one integer, got {}", given);
    for (const Dim size : shape_)
      module.require(at_least(size, 0), "{} has a negative size", shape_);
    // The seed is mixed first, so that nearby seeds start far apart in the sequence.
    start_ = xor_shifted(mixed(cast(given, i64) + increment), 31) + increment;
  }

  // An element that takes several draws has them in a row.
  Value bits(int which = 0, int of = 1) const {
    const Value element = viewed(iota(module_, product(shape_)), shape_);
    return mixed(start_ + (of == 1 ? element : element * of + which) * increment);
  }

  // In [0, 1), evenly spaced.
  Value fraction(DType dtype, int which = 0, int of = 1) const {
    const int digits = dtype == f64 ? 53 : dtype == f32 ? 24 : dtype == f16 ? 11 : 8;
    const Value top =
        shifted(dtype == f64 ? xor_shifted(bits(which, of), 31) : bits(which, of), 64 - digits);
    return cast(dtype == f64 ? top : cast(top, i32), compute_dtype(dtype)) * std::ldexp(1, -digits);
  }

  // Of rate 1, and above 0. It is as fine near 0 as rare events need.
  Value exponential(DType dtype, int which = 0, int of = 1) const {
    const Value fine = (cast(shifted(xor_shifted(bits(which, of), 31), 1), dtype) + 0.5) * 0x1p-63;
    return -log1p(-minimum(fine, 1 - (dtype == f64 ? 0x1p-53 : 0x1p-24)));
  }

 private:
  Module& module_;
  Shape shape_;
  Value start_;
};

void check_floating(DType dtype) {
  if (!is_floating(dtype)) fail("expected a floating dtype, got {}", name_of(dtype));
}

struct Uniform {
  static constexpr auto signature = "uniform(shape, seed, low=0, high=1, dtype=f32)";
  static constexpr auto summary = "low + (high - low) * u, for draws u from [0, 1).";
  OneOrMany shape;
  Operand seed, low, high;
  DType dtype;

  Value expand(Module& module) const {
    check_floating(dtype);
    const Value u = Draws(module, seed, shape.list).fraction(dtype);
    const Value from = to_value(module, low, u.dtype());
    return cast(from + (to_value(module, high, u.dtype()) - from) * u, dtype);
  }
};

struct Normal {
  static constexpr auto signature = "normal(shape, seed, mean=0, std=1, dtype=f32)";
  static constexpr auto summary = "Draws from a normal distribution.";
  OneOrMany shape;
  Operand seed, centre, deviation;
  DType dtype;

  // Box and Muller's method.
  Value expand(Module& module) const {
    check_floating(dtype);
    const DType real = compute_dtype(dtype);
    const Draws draws(module, seed, shape.list);
    const Value z = sqrt(2 * draws.exponential(real, 0, 2)) *
                    cos(draws.fraction(real, 1, 2) * std::numbers::pi);
    return cast(to_value(module, centre, real) + to_value(module, deviation, real) * z, dtype);
  }
};

struct Categorical {
  static constexpr auto signature = "categorical(logits, seed, axis=-1)";
  static constexpr auto summary = "Draws a position on an axis, with the odds of softmax(logits).";
  Value logits;
  Operand seed;
  int axis;

  // Each position waits for a time that is exponential at its own rate, and the first wins.
  Value expand(Module& module) const {
    const DType real = compute_dtype(floating(logits).dtype);
    const Value wait = Draws(module, seed, logits.shape()).exponential(real);
    return argmax(widen(logits) - log(wait), checked_axis(axis, logits.type()));
  }
};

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
    const Draws draws(module, seed, x.shape());
    if (!training || p == 0) return x;
    if (p == 1) return x * 0;

    const Value draw = draws.bits();
    const auto share = static_cast<int64_t>(std::floor(std::ldexp(p, 31)));
    const Value kept = draw >= (share - (int64_t{1} << 30)) * (int64_t{1} << 33);
    const Value scale = constant(module, 1 / (1 - p), compute_dtype(dtype));
    return cast(widen(x) * where(kept, scale, 0), dtype);
  }
};

}  // namespace

Value uniform(Graph& graph, const Shape& shape, Operand seed, Operand low, Operand high,
              DType dtype) {
  return build(Module::of(graph), Uniform{{shape}, seed, low, high, dtype});
}

Value normal(Graph& graph, const Shape& shape, Operand seed, Operand mean, Operand std,
             DType dtype) {
  return build(Module::of(graph), Normal{{shape}, seed, mean, std, dtype});
}

Value categorical(Value logits, Operand seed, int axis) {
  return build(Categorical{logits, seed, axis});
}

Value dropout(Value x, Operand seed, double p, bool training) {
  return build(Dropout{x, seed, p, training});
}

}  // namespace frit
