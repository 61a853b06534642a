// Normalisation layers. Each views its input so that a row, the elements normalised together, is a
// set of axes, and leaves the arithmetic to `Norm`.

#include <limits>
#include <numeric>

#include "frontend/ir/op.h"
#include "frontend/ops/moments.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

std::vector<int> axes_from(int first, int end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

void check_parameter(std::string_view role, const std::optional<Value>& parameter,
                     const Shape& shape, const Value& x) {
  if (!parameter) return;
  floating(*parameter);
  require_shape(role, *parameter, shape, x);
}

// The gradient calls the same functions as the forward pass, and so shares its nodes.
struct Norm {
  Value x;
  Shape view;  ///< Of x.
  std::vector<int> row_axes;
  Shape parameter_view;  ///< Of the weight and the bias. It has the rank of `view`.
  std::optional<Value> weight, bias;
  double eps;
  bool centered = true;

  Value wide(Value like_x) const { return viewed(widen(like_x), view); }
  Value parameter(Value p) const {
    return viewed(cast(p, compute_dtype(x.dtype())), parameter_view);
  }
  Dim count() const { return count_along(wide(x), row_axes); }
  Value row_sum(Value v) const { return reduce(v, row_axes, Combiner::sum); }

  Value row_mean() const { return moments(wide(x), row_axes).mean; }
  Value deviation() const { return centered ? wide(x) - row_mean() : wide(x); }
  Value squares() const {
    return centered ? moments(wide(x), row_axes).squares : row_sum(wide(x) * wide(x));
  }
  Value rstd() const { return rsqrt(squares() / count() + eps); }

  Value affine(Value unit) const {
    const Value scaled = weight ? unit * parameter(*weight) : unit;
    return viewed(bias ? scaled + parameter(*bias) : scaled, x.shape());
  }
  Value forward() const { return affine(deviation() * rstd()); }

  Contribution summed_for(Value p, Value terms) const {
    return {p, viewed(sum_to_shape(terms, parameter_view), p.shape())};
  }

  Gradients backward(Value dy) const {
    // Along some of a row's axes the parameters are constant. They come out of the sums along
    // those, which then also serve for the parameters' gradients.
    std::vector<int> constant;
    std::vector<int> varying;
    for (const int at : row_axes)
      (parameter_view[at] == 1 || !(weight || bias) ? constant : varying).push_back(at);
    const auto sum_along = [](const std::vector<int>& axes, Value v) {
      return axes.empty() ? v : reduce(v, axes, Combiner::sum);
    };
    const auto weighted = [&](Value v) {
      return weight && !varying.empty() ? v * parameter(*weight) : v;
    };
    const Value g = wide(dy);
    const Value unit = deviation() * rstd();
    const Value plain = sum_along(constant, g);
    const Value aligned = sum_along(constant, g * unit);

    const Value along_unit = constant.empty() ? weighted(g) * unit : weighted(aligned);
    Value dx = weighted(g) - unit * (sum_along(varying, along_unit) / count());
    if (centered) dx = dx - sum_along(varying, weighted(plain)) / count();
    dx = dx * (weight && varying.empty() ? rstd() * parameter(*weight) : rstd());

    Gradients result{{x, viewed(dx, x.shape())}};
    if (weight) result.push_back(summed_for(*weight, aligned));
    if (bias) result.push_back(summed_for(*bias, plain));
    return result;
  }
};

// Over the last axes, with a parameter for each element of a row.

Type type_over_last_axes(const Value& x, const Shape& last, const std::optional<Value>& weight,
                         const std::optional<Value>& bias) {
  constexpr std::string_view format = "{} must end in the normalized shape {}";
  if (last.empty() || last.size() > x.rank()) throw Error(Message::of(format, x, last).str());
  for (int back = 1; back <= last.size(); ++back) {
    module_of(x).require(equal(x.size(-back), last[last.size() - back]), format, x, last);
  }
  check_parameter("weight", weight, last, x);
  check_parameter("bias", bias, last, x);
  return floating(x);
}

Norm over_last_axes(const Value& x, int count, const std::optional<Value>& weight,
                    const std::optional<Value>& bias, double eps, bool centered) {
  Shape parameters = x.shape();
  std::fill(parameters.begin(), parameters.end() - count, 1);
  return {x,   x.shape(), axes_from(x.rank() - count, x.rank()), parameters, weight, bias,
          eps, centered};
}

struct LayerNorm {
  static constexpr auto signature =
      "layer_norm(x, normalized_shape, weight=none, bias=none, eps=1e-5)";
  static constexpr auto summary =
      "Gives the last axes mean 0 and variance 1, then weight and bias.";
  Value x;
  Shape last;
  std::optional<Value> weight, bias;
  double eps;

  Norm norm() const { return over_last_axes(x, last.size(), weight, bias, eps, true); }

  Type type() const { return type_over_last_axes(x, last, weight, bias); }
  Value decompose() const { return norm().forward(); }
  Gradients gradient(Value dy, Value /*y*/) const { return norm().backward(dy); }
};

struct RmsNorm {
  static constexpr auto signature = "rms_norm(x, normalized_shape, weight=none, eps=none)";
  static constexpr auto summary = "Gives the last axes a mean square of 1, then applies weight.";
  Value x;
  Shape last;
  std::optional<Value> weight;
  std::optional<double> eps;

  Norm norm() const {
    const double machine = x.dtype() == f64 ? std::numeric_limits<double>::epsilon()
                                            : std::numeric_limits<float>::epsilon();
    return over_last_axes(x, last.size(), weight, {}, eps.value_or(machine), false);
  }

  Type type() const { return type_over_last_axes(x, last, weight, {}); }
  Value decompose() const { return norm().forward(); }
  Gradients gradient(Value dy, Value /*y*/) const { return norm().backward(dy); }
};

// Of x[batch, channels, ...], with a parameter for each channel.

Type type_by_channel(const Value& x, const std::optional<Value>& weight,
                     const std::optional<Value>& bias) {
  if (x.rank() < 2) fail("expected x[batch, channels, ...], got {}", x);
  check_parameter("weight", weight, {x.size(1)}, x);
  check_parameter("bias", bias, {x.size(1)}, x);
  return floating(x);
}

// The channels are seen in the shape `channels`, and a row has these axes and all the places. Those
// keep their own axes, since they may lie in memory in any order.
Norm by_channel(const Value& x, const Shape& channels, std::vector<int> row_axes,
                const std::optional<Value>& weight, const std::optional<Value>& bias, double eps) {
  Shape view = {x.size(0)};
  view.insert(view.end(), channels.begin(), channels.end());
  Shape parameter_view = with_size(view, 0, 1);
  for (int axis = 2; axis < std::max(x.rank(), 3); ++axis) {
    row_axes.push_back(static_cast<int>(view.size()));
    view.push_back(axis < x.rank() ? x.size(axis) : 1);
    parameter_view.emplace_back(1);
  }
  return {x, view, row_axes, parameter_view, weight, bias, eps};
}

struct GroupNorm {
  static constexpr auto signature = "group_norm(x, num_groups, weight=none, bias=none, eps=1e-5)";
  static constexpr auto summary = "Normalises each group of channels (axis 1) of each sample.";
  Value x;
  Dim groups;
  std::optional<Value> weight, bias;
  double eps;

  Norm norm() const {
    const Dim each = facts_of(x).simplify(x.size(1) / groups);
    return by_channel(x, {groups, each}, {2}, weight, bias, eps);
  }

  Type type(Module& module) const {
    Type result = type_by_channel(x, weight, bias);
    for (const Condition& condition : {at_least(groups, 1), equal(x.size(1) % groups, 0)}) {
      module.require(condition, "the {} channels of {} do not divide into {} groups", x.size(1), x,
                     groups);
    }
    return result;
  }
  Value decompose() const { return norm().forward(); }
  Gradients gradient(Value dy, Value /*y*/) const { return norm().backward(dy); }
};

struct InstanceNorm {
  static constexpr auto signature = "instance_norm(x, weight=none, bias=none, eps=1e-5)";
  static constexpr auto summary = "Normalises each channel (axis 1) of each sample.";
  Value x;
  std::optional<Value> weight, bias;
  double eps;

  Norm norm() const { return by_channel(x, {x.size(1)}, {}, weight, bias, eps); }

  Type type() const { return type_by_channel(x, weight, bias); }
  Value decompose() const { return norm().forward(); }
  Gradients gradient(Value dy, Value /*y*/) const { return norm().backward(dy); }
};

struct BatchNorm {
  static constexpr auto signature =
      "batch_norm(x, running_mean=none, running_var=none, weight=none, bias=none, training=false, "
      "eps=1e-5)";
  static constexpr auto summary =
      "Normalises each channel (axis 1): in training by the batch, else by the running statistics.";
  Value x;
  std::optional<Value> running_mean, running_var, weight, bias;
  bool training;
  double eps;

  Norm norm() const { return by_channel(x, {x.size(1)}, {0}, weight, bias, eps); }
  Value running_rstd(const Norm& n) const { return rsqrt(n.parameter(*running_var) + eps); }
  Value running_unit(const Norm& n) const {
    return (n.wide(x) - n.parameter(*running_mean)) * running_rstd(n);
  }

  Type type() const {
    Type result = type_by_channel(x, weight, bias);
    if (!training && !(running_mean && running_var))
      fail("needs running_mean and running_var, unless training is true");
    check_parameter("running mean", running_mean, {x.size(1)}, x);
    check_parameter("running variance", running_var, {x.size(1)}, x);
    return result;
  }

  Value decompose() const {
    const Norm n = norm();
    return training ? n.forward() : n.affine(running_unit(n));
  }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Norm n = norm();
    if (training) return n.backward(dy);
    const Value g = n.wide(dy);
    const Value scale = weight ? running_rstd(n) * n.parameter(*weight) : running_rstd(n);
    const Value plain = n.row_sum(g);
    const Value aligned = n.row_sum(g * running_unit(n));
    Gradients result{{x, viewed(g * scale, x.shape())},
                     n.summed_for(*running_mean, -plain * scale),
                     n.summed_for(*running_var, -0.5 * aligned * scale * running_rstd(n))};
    if (weight) result.push_back(n.summed_for(*weight, aligned));
    if (bias) result.push_back(n.summed_for(*bias, plain));
    return result;
  }
};

struct BatchNormUpdateStats {
  static constexpr auto signature =
      "batch_norm_update_stats(x, running_mean, running_var, momentum=0.1)";
  static constexpr auto summary = "The running mean and variance after a training step on x.";
  Value x, running_mean, running_var;
  double momentum;

  std::vector<Value> expand() const {
    type_by_channel(x, {}, {});
    check_parameter("running mean", running_mean, {x.size(1)}, x);
    check_parameter("running variance", running_var, {x.size(1)}, x);
    const Norm n = by_channel(x, {x.size(1)}, {0}, {}, {}, 0);
    const auto updated = [&](Value old, Value batch) {
      const Value mixed = widen(old) * (1 - momentum) + viewed(batch, old.shape()) * momentum;
      const Value has_elements = from_size(module_of(x), n.count()) > 0;
      return stop_gradient(where(has_elements, cast(mixed, old.dtype()), old));
    };
    return {updated(running_mean, n.row_mean()),
            updated(running_var, n.squares() / (n.count() - 1))};
  }
};

}  // namespace

Value layer_norm(Value x, const Shape& normalized_shape, std::optional<Value> weight,
                 std::optional<Value> bias, double eps) {
  return build(LayerNorm{x, normalized_shape, std::move(weight), std::move(bias), eps});
}

Value rms_norm(Value x, const Shape& normalized_shape, std::optional<Value> weight,
               std::optional<double> eps) {
  return build(RmsNorm{x, normalized_shape, std::move(weight), eps});
}

Value group_norm(Value x, Dim num_groups, std::optional<Value> weight, std::optional<Value> bias,
                 double eps) {
  return build(GroupNorm{x, num_groups, std::move(weight), std::move(bias), eps});
}

Value instance_norm(Value x, std::optional<Value> weight, std::optional<Value> bias, double eps) {
  return build(InstanceNorm{x, std::move(weight), std::move(bias), eps});
}

Value batch_norm(Value x, const BatchNormOptions& options) {
  return build(BatchNorm{x, options.running_mean, options.running_var, options.weight, options.bias,
                         options.training, options.eps});
}

std::vector<Value> batch_norm_update_stats(Value x, Value running_mean, Value running_var,
                                           double momentum) {
  return build<std::vector<Value>>(BatchNormUpdateStats{x, running_mean, running_var, momentum});
}

}  // namespace frit
