// Activations. Their gradients start again from x, in the wide dtype, so that a backward pass needs
// nothing else saved.

#include <numbers>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Value silu_of(Value x) { return x * sigmoid(x); }

Value silu_slope(Value x) {
  const Value s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

struct Sigmoid {
  static constexpr auto signature = "sigmoid(x)";
  static constexpr auto summary = "1 / (1 + exp(-x)).";
  Value x;

  Type type() const { return {floating_or_f32(x.dtype()), x.shape()}; }
  Value decompose() const { return 1 / (1 + exp(-cast(x, compute_dtype(type().dtype)))); }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value s = sigmoid(widen(x));
    return {{x, widen(dy) * (s * (1 - s))}};
  }
};

struct Silu {
  static constexpr auto signature = "silu(x)";
  static constexpr auto summary = "x * sigmoid(x).";
  Value x;

  Type type() const { return floating(x); }
  Value decompose() const { return silu_of(widen(x)); }
  Gradients gradient(Value dy, Value /*y*/) const {
    return {{x, widen(dy) * silu_slope(widen(x))}};
  }
};

struct Relu {
  static constexpr auto signature = "relu(x)";
  static constexpr auto summary = "maximum(x, 0).";
  Value x;

  Type type() const {
    if (x.dtype() == boolean) fail("the dtype bool is not supported");
    return x.type();
  }
  Value decompose() const { return maximum(x, 0); }
  // From y, which the next layer's gradient usually keeps anyway.
  Gradients gradient(Value dy, Value y) const { return {{x, where(y <= 0, 0, dy)}}; }
};

struct LeakyRelu {
  static constexpr auto signature = "leaky_relu(x, negative_slope=0.01)";
  static constexpr auto summary = "x where it is positive, and x * negative_slope elsewhere.";
  Value x;
  double slope;

  Type type() const { return floating(x); }
  Value decompose() const { return where(x > 0, x, x * slope); }
  Gradients gradient(Value dy, Value /*y*/) const { return {{x, where(x > 0, dy, dy * slope)}}; }
};

struct Elu {
  static constexpr auto signature = "elu(x, alpha=1.0)";
  static constexpr auto summary = "x where it is positive, and alpha * expm1(x) elsewhere.";
  Value x;
  double alpha;

  Type type() const { return floating(x); }
  Value decompose() const { return where(x > 0, widen(x), expm1(widen(x)) * alpha); }

  // The unused branch must stay finite, or the second derivative is 0 * infinity.
  Gradients gradient(Value dy, Value /*y*/) const {
    return {{x, widen(dy) * where(x > 0, 1, exp(where(x > 0, 0, widen(x))) * alpha)}};
  }
};

struct Gelu {
  static constexpr auto signature = "gelu(x, approximate=\"none\")";
  static constexpr auto summary = "x times the normal distribution function, or its \"tanh\" form.";
  Value x;
  std::string approximate;

  // (1 + tanh(u)) / 2 is sigmoid(2 u), which costs less and does not cancel for negative x.
  static constexpr double linear_term = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic_term = 0.044715 * linear_term;

  Value distribution(Value v) const {
    if (approximate == "tanh") return sigmoid(v * (linear_term + cubic_term * (v * v)));
    return 0.5 * (1 + erf(v * (std::numbers::sqrt2 / 2)));
  }

  Value density(Value v) const {
    if (approximate == "tanh") {
      const Value s = distribution(v);
      return s * (1 - s) * (linear_term + 3 * cubic_term * (v * v));
    }
    return exp(-0.5 * (v * v)) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  }

  Type type() const {
    check_choice("approximate", approximate, {"none", "tanh"});
    return floating(x);
  }
  Value decompose() const { return widen(x) * distribution(widen(x)); }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value v = widen(x);
    return {{x, widen(dy) * (distribution(v) + v * density(v))}};
  }
};

struct Softplus {
  static constexpr auto signature = "softplus(x, beta=1.0, threshold=20.0)";
  static constexpr auto summary = "log1p(exp(beta * x)) / beta, or x where beta * x > threshold.";
  Value x;
  double beta, threshold;

  Value scaled() const { return beta == 1 ? widen(x) : widen(x) * beta; }

  Type type() const { return floating(x); }

  Value decompose() const {
    const Value curve = log1p(exp(scaled()));
    return where(scaled() > threshold, widen(x), beta == 1 ? curve : curve / beta);
  }

  Gradients gradient(Value dy, Value /*y*/) const {
    return {{x, widen(dy) * where(scaled() > threshold, 1, sigmoid(scaled()))}};
  }
};

struct Hardswish {
  static constexpr auto signature = "hardswish(x)";
  static constexpr auto summary = "x * clamp(x + 3, 0, 6) / 6.";
  Value x;

  Type type() const { return floating(x); }
  Value decompose() const { return widen(x) * clamp(widen(x) + 3, 0, 6) / 6; }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value g = widen(dy);
    return {{x, where(x <= -3, 0, where(x < 3, g * (widen(x) / 3 + 0.5), g))}};
  }
};

struct Swiglu {
  static constexpr auto signature = "swiglu(x, axis=-1)";
  static constexpr auto summary = "silu of the first half of an axis, times the second half.";
  Value x;
  int axis;

  Dim half() const { return facts_of(x).simplify(x.size(axis) / 2); }
  Value gate() const { return widen(window(x, axis, 0, half())); }
  Value up() const { return widen(window(x, axis, half(), half())); }

  void normalize() { axis = checked_axis(axis, x.type()); }

  Type type(Module& module) const {
    module.require(equal(x.size(axis) % 2, 0), "axis {} of {} must have an even size", axis, x);
    return {floating(x).dtype, with_size(x.shape(), axis, half())};
  }

  Value decompose() const { return silu_of(gate()) * up(); }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value g = widen(dy);
    return {{x, concat({g * up() * silu_slope(gate()), g * silu_of(gate())}, axis)}};
  }
};

}  // namespace

Value sigmoid(Value x) { return build(Sigmoid{x}); }
Value silu(Value x) { return build(Silu{x}); }
Value relu(Value x) { return build(Relu{x}); }
Value leaky_relu(Value x, double negative_slope) { return build(LeakyRelu{x, negative_slope}); }
Value elu(Value x, double alpha) { return build(Elu{x, alpha}); }
Value gelu(Value x, const std::string& approximate) { return build(Gelu{x, approximate}); }
Value softplus(Value x, double beta, double threshold) {
  return build(Softplus{x, beta, threshold});
}
Value hardswish(Value x) { return build(Hardswish{x}); }
Value swiglu(Value x, int axis) { return build(Swiglu{x, axis}); }

}  // namespace frit
