// Losses over a class axis: axis 1, or axis 0 of a vector. A row is one place along the other
// axes. Per-row tensors keep the class axis, at size 1.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

// What the losses share: their arguments' shapes, and the reduction over rows.
struct Rows {
  Value x;
  std::optional<Value> weight;
  std::string reduction;

  int axis() const { return x.rank() == 1 ? 0 : 1; }
  Dim classes() const { return x.size(axis()); }
  Shape per_row() const { return with_size(x.shape(), axis(), 1); }
  Shape label_shape() const {
    Shape shape = x.shape();
    shape.erase(shape.begin() + axis());
    return shape;
  }

  Shape checked_result_shape() const {
    if (floating(x).shape.empty()) fail("expected a class axis, got {}", x);
    check_choice("reduction", reduction, {"none", "sum", "mean"});
    if (weight) {
      floating(*weight);
      require_shape("weight", *weight, {classes()}, x);
    }
    return reduction == "none" ? label_shape() : Shape{};
  }

  void check_labels(const Value& target) const {
    if (!is_integer(target.dtype())) fail("labels must be integers, got {}", target);
    if (target.rank() == 1 && x.rank() == 2) {
      module_of(x).require(equal(x.size(0), target.size(0)), "{} has {} rows, but got {} labels", x,
                           x.size(0), target.size(0));
    }
    require_shape("target", target, label_shape(), x);
  }

  Value real(Value v) const { return cast(v, compute_dtype(x.dtype())); }
  Value over_classes(Value v) const { return reduce(v, {axis()}, Combiner::sum); }
  Value weight_by_class() const {
    return viewed(real(*weight), with_size(Shape(x.rank(), 1), axis(), classes()));
  }
  Value weighted(Value v) const { return weight ? v * weight_by_class() : v; }
  Value summed_by_class(Value v) const {
    return viewed(sum_to_shape(v, weight_by_class().shape()), {classes()});
  }

  Value reduced(Value losses, const Operand& divisor) const {
    if (reduction == "none") return viewed(losses, label_shape());
    return reduction == "sum" ? sum(losses) : sum(losses) / divisor;
  }
  // The gradient of each row's loss.
  Value unreduced(Value dy, const Operand& divisor) const {
    if (reduction == "none") return viewed(real(dy), per_row());
    return reduction == "sum" ? real(dy) : real(dy) / divisor;
  }
};

// One class index for each row.
struct Labels {
  const Rows& rows;
  Value label, kept;

  Labels(const Rows& rows, Value target, int64_t ignore_index)
      : rows(rows),
        label(viewed(cast(target, i64), rows.per_row())),
        kept(ne(label, ignore_index)) {}

  Value picked() const {
    std::vector<Value> indices = coordinates(module_of(label), rows.x.shape());
    indices[rows.axis()] = label;
    return widen(take_at(rows.x, indices, kept));
  }
  Value weight() const { return rows.real(take_at(*rows.weight, {label}, kept)); }
  Value weighted(Value v) const { return rows.weight ? v * weight() : v; }
  Value total_weight() const { return rows.real(sum(rows.weight ? weight() : kept)); }
  Value if_kept(Value v) const { return where(kept, v, 0); }
  // A gradient reads nothing at the label, and so would not notice one out of range. This reads a
  // constant there, which leaves only the check, once a row.
  Value if_kept_and_checked(Value v) const {
    const Value classes = filled(module_of(label), int64_t{1}, {boolean, {rows.classes()}});
    return where(take_at(classes, {label}, kept), v, 0);
  }
  Value at_label(Value v) const {
    return where(eq(coordinate(module_of(label), rows.x.shape(), rows.axis()), label), v, 0);
  }

  // Of a loss `y` that has the term `term * weight()` in each row, whose gradient is `g`.
  Value weight_gradient(Value g, Value term, Value y) const {
    if (rows.reduction == "mean") term = term - rows.real(y);
    const Value zeros = filled(module_of(g), 0.0, {g.dtype(), {rows.classes()}});
    return put_at(zeros, {label}, kept, g * term, Combiner::sum);
  }
};

// The maximum stays apart from the log-sum: their sum would round away small probabilities' digits.
struct LogProbabilities {
  Value top, terms, total;

  explicit LogProbabilities(const Rows& rows)
      : top(stop_gradient(reduce(widen(rows.x), {rows.axis()}, Combiner::max))),
        terms(exp(widen(rows.x) - top)),
        total(rows.over_classes(terms)) {}

  Value of(Value logits) const { return widen(logits) - top - log(total); }
  // The probabilities times a number for each row. A kernel that has the terms reuses them.
  Value scaled_probabilities(Value scale) const { return terms * (scale / total); }
};

struct NllLoss {
  static constexpr auto signature =
      "nll_loss(x, target, weight=none, ignore_index=-100, reduction=\"mean\")";
  static constexpr auto summary = "Minus the log-probability of each label; classes are axis 1.";
  Value x, target;
  std::optional<Value> weight;
  int64_t ignore_index;
  std::string reduction;

  Type type() const {
    const Rows rows{x, weight, reduction};
    const Shape shape = rows.checked_result_shape();
    rows.check_labels(target);
    return {x.dtype(), shape};
  }

  Value decompose() const {
    const Rows rows{x, weight, reduction};
    const Labels labels(rows, target, ignore_index);
    return rows.reduced(labels.if_kept(labels.weighted(-labels.picked())), labels.total_weight());
  }

  Gradients gradient(Value dy, Value y) const {
    const Rows rows{x, weight, reduction};
    const Labels labels(rows, target, ignore_index);
    const Value g = rows.unreduced(dy, labels.total_weight());
    Gradients result{{x, labels.at_label(labels.if_kept_and_checked(-labels.weighted(g)))}};
    if (weight) result.push_back({*weight, labels.weight_gradient(g, -labels.picked(), y)});
    return result;
  }
};

struct CrossEntropy {
  static constexpr auto signature =
      "cross_entropy(x, target, weight=none, ignore_index=-100, reduction=\"mean\", "
      "label_smoothing=0.0)";
  static constexpr auto summary =
      "The loss of logits against labels or probabilities; classes are axis 1.";
  Value x, target;
  std::optional<Value> weight;
  int64_t ignore_index;
  std::string reduction;
  double smoothing;

  bool soft() const { return is_floating(target.dtype()); }

  Type type() const {
    const Rows rows{x, weight, reduction};
    const Shape shape = rows.checked_result_shape();
    if (!(smoothing >= 0 && smoothing <= 1))
      fail("label_smoothing must be between 0 and 1, got {}", smoothing);
    if (!soft()) {
      rows.check_labels(target);
      return {x.dtype(), shape};
    }
    if (target.rank() != x.rank())
      fail("the target {} must be integer labels, or probabilities in the shape of {}", target, x);
    require_shape("target", target, x.shape(), x);
    if (ignore_index >= 0) fail("ignore_index {} needs labels, not probabilities", ignore_index);
    return {promote_types(x.dtype(), target.dtype()), shape};
  }

  // Smoothing gives each class this share of the probability, and the target the rest.
  Value share(const Rows& rows) const {
    return smoothing / to_value(module_of(x), rows.classes(), compute_dtype(x.dtype()));
  }
  Value rest(Value v) const { return smoothing == 0 ? v : v * (1 - smoothing); }
  Value probabilities(const Rows& rows) const {
    const Value given = viewed(widen(target), x.shape());
    return smoothing == 0 ? given : rest(given) + share(rows);
  }

  Value decompose() const {
    const Rows rows{x, weight, reduction};
    const LogProbabilities log_p(rows);
    if (soft()) {
      const Value losses = -rows.over_classes(log_p.of(x) * rows.weighted(probabilities(rows)));
      return rows.reduced(losses, product(rows.per_row()));
    }
    const Labels labels(rows, target, ignore_index);
    Value losses = rest(labels.weighted(-log_p.of(labels.picked())));
    if (smoothing != 0)
      losses = losses - share(rows) * rows.over_classes(rows.weighted(log_p.of(x)));
    return rows.reduced(labels.if_kept(losses), labels.total_weight());
  }

  Gradients gradient(Value dy, Value y) const {
    const Rows rows{x, weight, reduction};
    return soft() ? soft_gradient(rows, dy) : label_gradient(rows, dy, y);
  }

  Gradients soft_gradient(const Rows& rows, Value dy) const {
    const Value log_p = LogProbabilities(rows).of(x);
    const Value g = rows.unreduced(dy, product(rows.per_row()));
    const Value wanted = rows.weighted(probabilities(rows));
    Gradients result{{x, exp(log_p) * (g * rows.over_classes(wanted)) - g * wanted},
                     {target, rows.weighted(log_p) * rest(-g)}};
    if (weight) result.push_back({*weight, rows.summed_by_class(log_p * probabilities(rows) * -g)});
    return result;
  }

  Gradients label_gradient(const Rows& rows, Value dy, Value y) const {
    const LogProbabilities log_p(rows);
    const Labels labels(rows, target, ignore_index);
    const Value g = labels.if_kept_and_checked(rows.unreduced(dy, labels.total_weight()));
    const Value on_label = rest(labels.weighted(g));

    Value dx = log_p.scaled_probabilities(on_label) - labels.at_label(on_label);
    if (smoothing != 0) {
      const Value on_each = g * share(rows);
      const Value on_all = weight ? on_each * sum(rows.real(*weight)) : g * smoothing;
      dx = log_p.scaled_probabilities(on_label + on_all) - rows.weighted(on_each) -
           labels.at_label(on_label);
    }
    if (!weight) return {{x, dx}};

    Value dweight = labels.weight_gradient(g, rest(-log_p.of(labels.picked())), y);
    if (smoothing != 0) {
      dweight = dweight - rows.summed_by_class(labels.if_kept(log_p.of(x) * (g * share(rows))));
    }
    return {{x, dx}, {*weight, dweight}};
  }
};

}  // namespace

Value nll_loss(Value x, Value target, const NllLossOptions& options) {
  return build(NllLoss{x, target, options.weight, options.ignore_index, options.reduction});
}

Value cross_entropy(Value x, Value target, const CrossEntropyOptions& options) {
  return build(CrossEntropy{x, target, options.weight, options.ignore_index, options.reduction,
                            options.label_smoothing});
}

}  // namespace frit
