// Ops that merge elements along axes.

#include <cmath>

#include "frontend/ir/op.h"
#include "frontend/ops/moments.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

using AxisList = std::vector<int>;

Shape reduced_shape(const Value& x, const AxisList& axes, bool keep) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = std::ranges::binary_search(axes, axis);
    if (keep || !reduced) shape.push_back(reduced ? 1 : x.size(axis));
  }
  return shape;
}

// The dtype that PyTorch adds and multiplies in.
Value accumulable(Value x) { return is_floating(x.dtype()) ? x : cast(x, i64); }

// Each of these keeps the reduced axes, at size 1.

Value sum_of(Value x, const AxisList& axes) { return reduce(accumulable(x), axes, Combiner::sum); }

Value prod_of(Value x, const AxisList& axes) {
  return reduce(accumulable(x), axes, Combiner::prod);
}

Value mean_of(Value x, const AxisList& axes) {
  const DType dtype = floating(x).dtype;
  return cast(sum_of(widen(x), axes) / count_along(x, axes), dtype);
}

template <Combiner Which>
Value extreme_of(Value x, const AxisList& axes) {
  for (const int axis : axes) {
    module_of(x).require(at_least(x.size(axis), 1), "axis {} of {} is empty", axis, x);
  }
  return reduce(x, axes, Which);
}

template <Combiner Which>
Value position_of_extreme(Value x, const AxisList& axes) {
  Value wins = eq(x, extreme_of<Which>(x, axes));
  // With a NaN among the elements the extreme is NaN, which equals nothing.
  if (is_floating(x.dtype())) wins = wins | ne(x, x);
  Shape along(x.rank(), 1);
  for (const int axis : axes) along[axis] = x.size(axis);
  const Dim count = count_along(x, axes);
  const Value position = viewed(iota(module_of(x), count), along);
  return reduce(where(wins, position, count), axes, Combiner::min);
}

template <Combiner Which>
Value truth_of(Value x, const AxisList& axes) {
  // PyTorch answers in u8 for u8.
  return cast(reduce(cast(x, boolean), axes, Which), x.dtype() == u8 ? u8 : boolean);
}

template <Value (*Rule)(Value, const AxisList&), Text Signature, Text Summary>
struct Reduction {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x;
  Axes axis;
  bool keep;

  Value expand() const {
    const AxisList axes = reduced_axes(axis, x.type());
    return viewed(Rule(x, axes), reduced_shape(x, axes, keep));
  }
};

struct Var {
  static constexpr auto signature = "var(x, axis=none, keepdims=false, correction=1)";
  static constexpr auto summary =
      "The variance: squared deviations, over their count - correction.";
  Value x;
  Axes axis;
  bool keep;
  double correction;

  AxisList axes() const { return reduced_axes(axis, x.type()); }
  Value freedom() const {
    const Value count = to_value(module_of(x), count_along(x, axes()), compute_dtype(x.dtype()));
    return maximum(count - correction, 0);
  }

  Type type() const { return {floating(x).dtype, reduced_shape(x, axes(), keep)}; }

  Value decompose() const { return viewed(moments(x, axes()).squares / freedom(), type().shape); }

  // The deviations sum to zero, so nothing flows through the mean.
  Gradients gradient(Value dy, Value /*y*/) const {
    const Value g = viewed(widen(dy), reduced_shape(x, axes(), true));
    return {{x, (widen(x) - moments(x, axes()).mean) * (g * (2 / freedom()))}};
  }
};

struct LogSumExp {
  static constexpr auto signature = "logsumexp(x, axis=none, keepdims=false)";
  static constexpr auto summary = "log(sum(exp(x))), computed without overflow.";
  Value x;
  Axes axis;
  bool keep;

  AxisList axes() const { return reduced_axes(axis, x.type()); }
  Value real() const { return cast(x, compute_dtype(floating_or_f32(x.dtype()))); }
  Value shift() const {
    const Value top = stop_gradient(reduce(real(), axes(), Combiner::max));
    return where(eq(abs(top), to_double(highest(f64))), 0, top);
  }
  Value log_sum() const { return log(sum_of(exp(real() - shift()), axes())); }

  Type type() const { return {floating_or_f32(x.dtype()), reduced_shape(x, axes(), keep)}; }
  Value decompose() const { return viewed(log_sum() + shift(), type().shape); }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value g = viewed(widen(dy), reduced_shape(x, axes(), true));
    return {{x, g * exp(real() - shift() - log_sum())}};
  }
};

// Its slope at 0 counts as 0, as in PyTorch.
Value root_of(const Value& x, double degree) {
  const Value safe = where(eq(x, 0), 1, x);
  const Value root = degree == 2 ? sqrt(safe) : pow(safe, 1 / degree);
  return where(eq(x, 0), degree > 0 ? 0 : to_double(highest(f64)), root);
}

struct Deviation {
  static constexpr auto signature = "std(x, axis=none, keepdims=false, correction=1)";
  static constexpr auto summary = "The square root of var.";
  Value x;
  Axes axis;
  bool keep;
  double correction;

  Value expand() const {
    return cast(root_of(var(widen(x), axis, keep, correction), 2), x.dtype());
  }
};

struct Norm {
  static constexpr auto signature = "norm(x, p=2.0, axis=none, keepdims=false)";
  static constexpr auto summary =
      "The p-norm of the elements, as one vector; p may be 0 or infinite.";
  Value x;
  double p;
  Axes axis;
  bool keep;

  Value measure(const Value& v) const {
    if (p == 2) return root_of(sum(v * v, axis, keep), 2);
    if (p == 1) return sum(abs(v), axis, keep);
    if (p == 0) return sum(ne(v, 0), axis, keep);
    if (std::isinf(p)) return p > 0 ? max(abs(v), axis, keep) : min(abs(v), axis, keep);
    return root_of(sum(root_of(abs(v), 1 / p), axis, keep), p);
  }

  Value expand() const { return cast(measure(widen(x)), floating(x).dtype); }
};

template <Combiner Which, Text Signature, Text Summary>
struct Running {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x;
  int axis;

  auto expand() const {
    const bool is_scalar = reduced_axes(axis, x.type()).empty();
    if constexpr (Which == Combiner::sum || Which == Combiner::prod) {
      return is_scalar ? accumulable(x) : scan(accumulable(x), axis, Which);
    } else {
      if (is_scalar) return std::vector{x, zeros_like(x, i64)};
      const Value y = scan(accumulable(x), axis, Which);
      return std::vector{cast(y, x.dtype()),
                         positions_of_running(accumulable(x), y, checked_axis(axis, x.type()))};
    }
  }
};

using C = Combiner;

}  // namespace

// clang-format off
Value sum(Value x, const Axes& axis, bool keepdims) { return build(Reduction<sum_of, "sum(x, axis=none, keepdims=false)", "The sum; i64 for integers and bool.">{x, axis, keepdims}); }
Value prod(Value x, const Axes& axis, bool keepdims) { return build(Reduction<prod_of, "prod(x, axis=none, keepdims=false)", "The product; i64 for integers and bool.">{x, axis, keepdims}); }
Value mean(Value x, const Axes& axis, bool keepdims) { return build(Reduction<mean_of, "mean(x, axis=none, keepdims=false)", "The mean; NaN of nothing.">{x, axis, keepdims}); }
Value max(Value x, const Axes& axis, bool keepdims) { return build(Reduction<extreme_of<C::max>, "max(x, axis=none, keepdims=false)", "The largest element, or NaN if any is.">{x, axis, keepdims}); }
Value min(Value x, const Axes& axis, bool keepdims) { return build(Reduction<extreme_of<C::min>, "min(x, axis=none, keepdims=false)", "The smallest element, or NaN if any is.">{x, axis, keepdims}); }
Value argmax(Value x, const Axes& axis, bool keepdims) { return build(Reduction<position_of_extreme<C::max>, "argmax(x, axis=none, keepdims=false)", "The position of the first NaN, else of the first maximum.">{x, axis, keepdims}); }
Value argmin(Value x, const Axes& axis, bool keepdims) { return build(Reduction<position_of_extreme<C::min>, "argmin(x, axis=none, keepdims=false)", "The position of the first NaN, else of the first minimum.">{x, axis, keepdims}); }
Value any(Value x, const Axes& axis, bool keepdims) { return build(Reduction<truth_of<C::max>, "any(x, axis=none, keepdims=false)", "Whether some element is not zero.">{x, axis, keepdims}); }
Value all(Value x, const Axes& axis, bool keepdims) { return build(Reduction<truth_of<C::min>, "all(x, axis=none, keepdims=false)", "Whether no element is zero.">{x, axis, keepdims}); }
Value cumsum(Value x, int axis) { return build(Running<C::sum, "cumsum(x, axis)", "The running sum along an axis; i64 for integers and bool.">{x, axis}); }
Value cumprod(Value x, int axis) { return build(Running<C::prod, "cumprod(x, axis)", "The running product along an axis; i64 for integers and bool.">{x, axis}); }
std::vector<Value> cummax(Value x, int axis) { return build<std::vector<Value>>(Running<C::max, "cummax(x, axis)", "The running maximum along an axis, and the last position that has it.">{x, axis}); }
std::vector<Value> cummin(Value x, int axis) { return build<std::vector<Value>>(Running<C::min, "cummin(x, axis)", "The running minimum along an axis, and the last position that has it.">{x, axis}); }
// clang-format on

Value var(Value x, const Axes& axis, bool keepdims, double correction) {
  return build(Var{x, axis, keepdims, correction});
}

Value logsumexp(Value x, const Axes& axis, bool keepdims) {
  return build(LogSumExp{x, axis, keepdims});
}

Value std(Value x, const Axes& axis, bool keepdims, double correction) {
  return build(Deviation{x, axis, keepdims, correction});
}

Value norm(Value x, double p, const Axes& axis, bool keepdims) {
  return build(Norm{x, p, axis, keepdims});
}

}  // namespace frit
