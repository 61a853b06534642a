// Losses with one term for each element.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

void check_reduction(const std::string& reduction) {
  check_choice("reduction", reduction, {"none", "sum", "mean"});
}

Value reduced(Value losses, const std::string& reduction) {
  check_reduction(reduction);
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : mean(losses);
}

struct MseLoss {
  static constexpr auto signature = "mse_loss(x, target, reduction=\"mean\")";
  static constexpr auto summary = "The squared difference.";
  Value x, target;
  std::string reduction;

  Value expand() const {
    const DType dtype = result_type({x, target});
    if (!is_floating(dtype)) floating(x);
    const Value difference = cast(x, compute_dtype(dtype)) - cast(target, compute_dtype(dtype));
    return cast(reduced(difference * difference, reduction), dtype);
  }
};

struct KlDiv {
  static constexpr auto signature = "kl_div(x, target, reduction=\"mean\", log_target=false)";
  static constexpr auto summary = "target * (log(target) - x), where x holds log-probabilities.";
  Value x, target;
  std::string reduction;
  bool log_target;

  Value expand() const {
    check_choice("reduction", reduction, {"none", "sum", "mean", "batchmean"});
    floating(x);
    floating(target);
    const Value t = widen(target);
    const Value losses =
        log_target ? exp(t) * (t - widen(x)) : t * log(where(eq(t, 0), 1, t)) - t * widen(x);
    const Value result = reduction == "batchmean" ? sum(losses) / (x.rank() == 0 ? 1 : x.size(0))
                                                  : reduced(losses, reduction);
    return cast(result, result_type({x, target}));
  }
};

struct BinaryCrossEntropyWithLogits {
  static constexpr auto signature =
      "binary_cross_entropy_with_logits(x, target, weight=none, reduction=\"mean\", "
      "pos_weight=none)";
  static constexpr auto summary = "The loss of sigmoid(x) against probabilities, without overflow.";
  Value x, target;
  std::optional<Value> weight;
  std::string reduction;
  std::optional<Value> pos_weight;

  DType dtype() const { return promote_types(x.dtype(), target.dtype()); }
  Value real(Value v) const { return cast(v, compute_dtype(dtype())); }
  Value factor(Value v) const { return spread(real(v), x.shape()); }
  Value weighted(Value v) const { return weight ? v * factor(*weight) : v; }

  // The branches are selected, not `minimum` and `abs`, so that the derivative is right at 0.
  Value log_sigmoid() const {
    const Value v = real(x);
    return where(v < 0, v, 0) - log1p(exp(where(v < 0, v, -v)));
  }
  Value log_weight() const { return 1 + (factor(*pos_weight) - 1) * real(target); }
  Value losses() const {
    return (1 - real(target)) * real(x) -
           (pos_weight ? log_weight() * log_sigmoid() : log_sigmoid());
  }

  Type type(Module& module) const {
    check_reduction(reduction);
    floating(x);
    floating(target);
    require_shape("target", target, x.shape(), x);
    for (const auto& factors : {weight, pos_weight}) {
      if (factors) module.require_broadcasts_to(factors->shape(), x.shape());
    }
    return {dtype(), reduction == "none" ? x.shape() : Shape{}};
  }

  Value decompose() const { return reduced(weighted(losses()), reduction); }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value each = reduction == "mean" ? real(dy) / x.numel() : real(dy);
    const Value g = weighted(each);
    const Value t = real(target);
    Gradients result;
    if (pos_weight) {
      const Value positive = factor(*pos_weight);
      result = {{x, g * (log_weight() * sigmoid(real(x)) - positive * t)},
                {target, -g * (real(x) + (positive - 1) * log_sigmoid())},
                {*pos_weight, -g * t * log_sigmoid()}};
    } else {
      result = {{x, g * (sigmoid(real(x)) - t)}, {target, -g * real(x)}};
    }
    if (weight) result.push_back({*weight, each * losses()});
    return result;
  }
};

}  // namespace

Value mse_loss(Value x, Value target, const std::string& reduction) {
  return build(MseLoss{x, target, reduction});
}

Value kl_div(Value x, Value target, const std::string& reduction, bool log_target) {
  return build(KlDiv{x, target, reduction, log_target});
}

Value binary_cross_entropy_with_logits(Value x, Value target,
                                       const BinaryCrossEntropyOptions& options) {
  return build(BinaryCrossEntropyWithLogits{x, target, options.weight, options.reduction,
                                            options.pos_weight});
}

}  // namespace frit
