#include "runtime/reference/error_bounds.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "runtime/reference/scalars.h"

namespace frit::reference {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();
// The math functions promise 4 ULP, and an ULP is at most two units of roundoff.
constexpr double math_roundoffs = 8;
// Long sums are blocked, so no term goes through more additions than about this.
constexpr double longest_chain = 256;

template <class Function>
Array tabulate(const Sizes& shape, const Function& function) {
  Array result(f64, shape);
  for (int64_t at = 0; at < result.count(); ++at) result.set(at, function(at));
  return result;
}

// NaN and the infinities take no part in rounding.
double magnitude(double x) { return std::isfinite(x) ? std::abs(x) : 0; }

// Relative to the result, and apart from storing it.
double math_error(ScalarOp op, DType dtype) {
  return is_approximate(op) ? math_roundoffs * unit_roundoff(compute_dtype(dtype)) : 0;
}

// What storing a result in a dtype adds to its error.
class Rounding {
 public:
  explicit Rounding(DType dtype) : dtype_(dtype), unit_(unit_roundoff(dtype)) {
    if (dtype == f16) largest_ = 65504;
    if (dtype == bf16) largest_ = 0x1.fep127;
    if (dtype == f32) largest_ = std::numeric_limits<float>::max();
    if (dtype == f16) underflow_ = 0x1p-24;
    if (dtype == f64) underflow_ = std::numeric_limits<double>::min();
  }

  double operator()(double value, double error) const {
    if (std::isnan(error)) return unbounded;
    if (!is_floating(dtype_) || !std::isfinite(value)) return error;
    if (error == 0 && dtype_ != f64) return distance(to_double(convert(value, dtype_)), value);
    if (error == 0 && value == std::trunc(value) && std::abs(value) < 0x1p53) return 0;
    const double reach = std::abs(value) + error;
    return reach > largest_ ? unbounded : error + unit_ * reach + underflow_;
  }

 private:
  DType dtype_;
  double unit_;
  double largest_ = std::numeric_limits<double>::max();
  double underflow_ = std::numeric_limits<float>::min();
};

// How far a scalar op's result moves while its operands move within their errors.
double spread(const Map& op, Scalars operands, const std::array<double, 3>& errors, double result,
              DType from) {
  using enum ScalarOp;
  const auto [ea, eb, ec] = errors;
  if (ea == 0 && eb == 0 && ec == 0) return 0;
  const double a = to_double(operands[0]);
  const double b = to_double(operands[1]);
  if (op.op == select) {
    if (ea == 0) return a != 0 ? eb : ec;
    return distance(b, to_double(operands[2])) + std::max(eb, ec);
  }
  if (op.op >= eq || op.dtype == boolean) {
    // For a cast to bool, b is the 0 that it compares with.
    const bool close = !is_floating(from) || std::abs(a - b) <= ea + eb;
    return close || std::isinf(ea + eb) ? 1 : 0;
  }
  if (std::isinf(ea + eb)) return unbounded;
  // Beyond its range an integer wraps, so the ends of an interval no longer bound what is between.
  const bool may_wrap =
      op.op == cast && is_integer(op.dtype) && ea > 0 &&
      (a - ea < to_double(lowest(op.dtype)) || a + ea > to_double(highest(op.dtype)));
  if (may_wrap && (ea >= 0.5 || !is_floating(from))) return unbounded;
  if (op.op == add || op.op == sub) return std::isfinite(result) ? ea + eb : 0;
  if (op.op == sin || op.op == cos) return std::min(ea, 2.0);
  if (!is_floating(from)) return op.op == cast ? ea : unbounded;
  const bool spans_pole = (op.op == div && eb > 0 && eb >= std::abs(b)) ||
                          (op.op == pow && b < 0 && ea > 0 && ea >= std::abs(a));
  if (spans_pole) return unbounded;

  // Rounding up keeps an error too small for f64 to hold from vanishing.
  const auto moved = [](double x, double by) {
    return by == 0 || !std::isfinite(x) ? x : std::nextafter(x + by, by * unbounded);
  };
  double widest = 0;
  for (int corner = 0; corner < (ea > 0 && eb > 0 ? 4 : 2); ++corner) {
    operands[0] = moved(a, corner % 2 == 0 ? ea : -ea);
    operands[1] = moved(b, corner % 3 == 0 ? eb : -eb);
    widest = std::max(widest, distance(to_double(apply(op.op, operands, from, op.dtype)), result));
  }
  return widest;
}

// Whether `v` is a multiple of something that passes the test.
bool has_factor(const Value& v, const std::function<bool(const Value&)>& test, int depth = 0) {
  const Value base = under_views(v);
  if (test(base)) return true;
  using enum ScalarOp;
  const auto* op = as<Map>(base);
  return op != nullptr && depth < 8 &&
         (op->op == mul || op->op == div || op->op == select || op->op == cast) &&
         std::ranges::any_of(
             node_of(base).operands,
             [&](const Value& x) { return has_factor(x, test, depth + 1); });
}

bool is_weighted(const Value& v) {
  return has_factor(v, [](const Value& x) { return as_map(x, ScalarOp::exp) != nullptr; });
}

Estimate with_a_rounding(Estimate x, DType half) {
  const double underflow = half == f16 ? 0x1p-25 : 0;
  x.error = tabulate(x.value.shape(), [&](int64_t at) {
    return std::max(x.error.real(at),
                    unit_roundoff(half) * magnitude(x.value.real(at)) + underflow);
  });
  return x;
}

// Online softmax rounds a product's weights before it divides them by their sum, and not after.
Estimate as_operand(const Value& operand, const Estimate& x) {
  return is_half(operand.dtype()) && is_weighted(operand) ? with_a_rounding(x, operand.dtype()) : x;
}

// A gradient's `sum(dP * P)` may come from the product that those rounded weights gave.
Estimate as_summand(const Node& sum, const Estimate& x) {
  if (sum.origin->forward == nullptr || !is_weighted(sum.operands[0])) return x;
  for (const DType half : {f16, bf16}) {
    const auto is_product = [&](const Value& v) { return as<Matmul>(v) && v.dtype() == half; };
    if (has_factor(sum.operands[0], is_product)) return with_a_rounding(x, half);
  }
  return x;
}

struct Bounds {
  const Node& node;
  const std::vector<const Estimate*>& in;
  const Array& result;
  const SizeValues& sizes;
  bool counts_storing = true;

  double unit() const { return unit_roundoff(compute_dtype(result.dtype())); }

  template <class Function>
  Array rounded(const Function& error_at) const {
    if (!counts_storing) return tabulate(result.shape(), error_at);
    const Rounding round(result.dtype());
    return tabulate(result.shape(),
                    [&](int64_t at) { return round(result.real(at), error_at(at)); });
  }

  // Each element's error, with its share of what adding up `terms` of them loses.
  Array as_terms(const Estimate& x, int64_t terms) const {
    const auto count = static_cast<double>(std::max<int64_t>(terms, 1));
    const double loss = unit() * std::min({count - 1, 4 * std::sqrt(count), longest_chain});
    return tabulate(x.value.shape(), [&](int64_t at) {
      return x.error.real(at) + loss * magnitude(x.value.real(at));
    });
  }

  // The relative errors of factors add up.
  Array as_factors(const Estimate& x) const {
    return tabulate(x.value.shape(), [&](int64_t at) {
      const double error = x.error.real(at);
      return unit() + (error == 0 ? 0 : error / std::abs(x.value.real(at)));
    });
  }

  // The error of a merge, from the merge of `as_terms`, `as_factors` or the plain errors.
  Array merged(const Array& errors, std::optional<Combiner> combiner) const {
    if (combiner == Combiner::prod) {
      return rounded(
          [&](int64_t at) { return magnitude(result.real(at)) * std::expm1(errors.real(at)); });
    }
    if (combiner == Combiner::sum) return rounded([&](int64_t at) { return errors.real(at); });
    // The largest of no errors is -inf.
    return tabulate(errors.shape(), [&](int64_t at) { return std::max(errors.real(at), 0.0); });
  }

  Array to_merge(const Estimate& x, std::optional<Combiner> combiner, int64_t terms) const {
    if (combiner == Combiner::prod) return as_factors(x);
    return combiner == Combiner::sum ? as_terms(x, terms) : x.error;
  }

  static Combiner merging_errors(Combiner combiner) {
    return combiner <= Combiner::prod ? Combiner::sum : Combiner::max;
  }

  Operands values() const {
    Operands all;
    for (const Estimate* operand : in) all.push_back(&operand->value);
    return all;
  }

  // Errors move as their elements do.
  template <class Op>
    requires SourceOp<Op> || OfClass<Op, Computation::view, Computation::join>
  Array operator()(const Op& /*op*/) const {
    Operands errors;
    for (const Estimate* operand : in) errors.push_back(&operand->error);
    return in.empty() ? Array(f64, result.shape()) : compute(node, errors, sizes);
  }

  Array operator()(const Map& op) const {
    std::vector<Cursor> cursors;
    cursors.reserve(in.size());
    for (const Estimate* operand : in) {
      cursors.push_back(Cursor::broadcasting(operand->value.shape(), result.shape()));
    }
    const double own = math_error(op.op, result.dtype());
    return rounded([&](int64_t at) {
      Scalars scalars;
      std::array<double, 3> errors{};
      for (size_t i = 0; i < in.size(); ++i) {
        const int64_t offset = cursors[i].next();
        scalars[i] = in[i]->value[offset];
        errors[i] = in[i]->error.real(offset);
      }
      const double value = result.real(at);
      return spread(op, scalars, errors, value, in.back()->value.dtype()) + own * magnitude(value);
    });
  }

  Array operator()(const Reduce& op) const {
    const int64_t terms = in[0]->value.count() / std::max<int64_t>(result.count(), 1);
    Array errors = merged(reduce(to_merge(as_summand(node, *in[0]), op.combiner, terms),
                                 result.shape(), merging_errors(op.combiner)),
                          op.combiner);
    if (op.combiner != Combiner::prod || !is_floating(result.dtype())) return errors;

    // Factors may be taken in any order, so the large ones alone, or the small, must stay in range.
    const Array& x = in[0]->value;
    const double most_bits = result.dtype() == f64 ? 1022 : 126;
    for (const double sign : {1.0, -1.0}) {
      const auto bits = [&](int64_t at) {
        const double size = magnitude(x.real(at));
        return size == 0 ? 0 : std::max(sign * std::log2(size), 0.0);
      };
      const Array reach = reduce(tabulate(x.shape(), bits), result.shape(), Combiner::sum);
      for (int64_t at = 0; at < errors.count(); ++at) {
        if (terms > 1 && reach.real(at) > most_bits) errors.set(at, unbounded);
      }
    }
    return errors;
  }

  Array operator()(const Scan& op) const {
    Array errors = to_merge(*in[0], op.combiner, result.shape()[op.axis]);
    const int64_t stride = row_major_strides(result.shape())[op.axis];
    for (int64_t at = 0; at < errors.count(); ++at) {
      if (at / stride % result.shape()[op.axis] == 0) continue;
      const double before = errors.real(at - stride);
      const bool adds = merging_errors(op.combiner) == Combiner::sum;
      errors.set(at, adds ? before + errors.real(at) : std::max(before, errors.real(at)));
    }
    return merged(errors, op.combiner);
  }

  // A place is in doubt if its element could change sides with another of the row.
  Array operator()(const Order& /*op*/) const {
    const auto& [x, error] = *in[0];
    const int64_t length = x.shape().back();
    const int64_t count = result.shape().back();
    const Array worst = reduce(error, {}, Combiner::max);
    return tabulate(result.shape(), [&](int64_t at) {
      const int64_t first = at / count * length;
      const int64_t own = first + result.integer(at);
      for (int64_t other = first; other < first + length && worst.real(0) > 0; ++other) {
        const double reach = error.real(own) + error.real(other);
        if (other != own && reach > 0 && !(distance(x.real(own), x.real(other)) > reach))
          return unbounded;
      }
      return 0.0;
    });
  }

  Array operator()(const Take& /*op*/) const {
    Operands operands = values();
    operands[0] = &in[0]->error;
    Array errors = compute(node, operands, sizes);
    for (size_t i = 1; i < in.size(); ++i) {
      Cursor from = Cursor::broadcasting(in[i]->error.shape(), errors.shape());
      for (int64_t at = 0; at < errors.count(); ++at) {
        if (in[i]->error.real(from.next()) > 0) errors.set(at, unbounded);
      }
    }
    return errors;
  }

  Array operator()(const Put& op) const {
    for (size_t i = 1; i + 1 < in.size(); ++i) {
      if (reduce(in[i]->error, {}, Combiner::max).real(0) > 0) {
        return tabulate(result.shape(), [](int64_t /*at*/) { return unbounded; });
      }
    }
    Operands operands = values();
    const int64_t terms = op.unique ? 2 : 1 + count_of(joint_shape(std::span(operands).subspan(1)));
    const Array base = to_merge(*in[0], op.combiner, terms);
    const Array given = to_merge(*in.back(), op.combiner, terms);
    operands.front() = &base;
    operands.back() = &given;
    if (op.combiner) return merged(put(operands, merging_errors(*op.combiner)), op.combiner);
    Array errors = put(operands, {});
    if (op.unique) return errors;
    // Any of the values that meet may win.
    const Array least = winners(Combiner::min);
    const Array most = winners(Combiner::max);
    return tabulate(result.shape(), [&](int64_t at) {
      return errors.real(at) + distance(least.real(at), most.real(at));
    });
  }

  Array winners(Combiner combiner) const {
    Operands operands = values();
    operands[0] = &result;
    return put(operands, combiner);
  }

  // Worst-case bounds grow by the root of the depth in each product, and say nothing after a few
  // layers. So errors add here in quadrature, beside a part that all terms share.
  Array operator()(const Matmul& op) const {
    const Estimate first = as_operand(op.a, *in[0]);
    const Estimate second = as_operand(op.b, *in[1]);
    const double own = 2 * unit() * std::sqrt(static_cast<double>(first.value.shape().back()));
    const auto squares = [](const Estimate& x, double of_value, bool with_error) {
      return tabulate(x.value.shape(), [&](int64_t at) {
        return std::pow(
            of_value * magnitude(x.value.real(at)) + (with_error ? x.error.real(at) : 0), 2);
      });
    };
    const auto product = [&](const Array& a, const Array& b) {
      return compute(node, {&a, &b}, sizes);
    };
    const Array left = product(squares(first, own, true), squares(second, 1, true));
    const Array right = product(squares(first, 1, false), squares(second, 0, true));
    // An error whose square would underflow adds in full.
    const auto faint = [&](const Estimate& x) {
      return tabulate(x.value.shape(), [&](int64_t at) {
        const double error = own * magnitude(x.value.real(at)) + x.error.real(at);
        return error < 1e-140 ? error : 0;
      });
    };
    const auto magnitudes = [](const Estimate& x) {
      return tabulate(x.value.shape(), [&](int64_t at) { return magnitude(x.value.real(at)); });
    };
    const Array faint_left = product(faint(first), magnitudes(second));
    const Array faint_right = product(magnitudes(first), faint(second));
    const double shared = 2 * own + mean_relative_error(first) + mean_relative_error(second);
    return rounded([&](int64_t at) {
      return 2 * std::sqrt(left.real(at) + right.real(at)) + faint_left.real(at) +
             faint_right.real(at) + shared * magnitude(result.real(at));
    });
  }

  static double mean_relative_error(const Estimate& x) {
    double errors = 0;
    double magnitudes = 0;
    for (int64_t at = 0; at < x.value.count(); ++at) {
      errors += magnitude(x.error.real(at));
      magnitudes += magnitude(x.value.real(at));
    }
    return magnitudes > 0 ? errors / magnitudes : 0;
  }
};

}  // namespace

double unit_roundoff(DType dtype) {
  if (is_half(dtype)) return dtype == f16 ? 0x1p-11 : 0x1p-8;
  if (is_floating(dtype)) return dtype == f32 ? 0x1p-24 : 0x1p-53;
  return 0;
}

double distance(Number a, Number b) {
  if (a == b) return 0;
  const double x = to_double(a);
  const double y = to_double(b);
  if (std::isnan(x) || std::isnan(y)) return std::isnan(x) && std::isnan(y) ? 0 : unbounded;
  // Large integers can differ though their doubles do not.
  return std::holds_alternative<int64_t>(a) ? std::max(std::abs(x - y), 1.0) : std::abs(x - y);
}

Array own_error(const Node& node, const Operands& operands, const Array& result,
                const SizeValues& sizes) {
  if (const auto* op = as<Map>(node)) {
    const double own = math_error(op->op, result.dtype());
    return tabulate(result.shape(), [&](int64_t at) { return own * magnitude(result.real(at)); });
  }
  std::vector<Estimate> exact;
  exact.reserve(operands.size());
  std::vector<const Estimate*> in;
  for (const Array* operand : operands)
    in.push_back(&exact.emplace_back(*operand, Array(f64, operand->shape())));
  return visit_primitive(node, Bounds{node, in, result, sizes, false});
}

void narrow(Estimate& estimate, const Array& spread) {
  const Rounding round(estimate.value.dtype());
  // A float is allowed twice its bound anyway.
  const double margin = is_floating(estimate.value.dtype()) ? 1 : 2;
  for (int64_t at = 0; at < spread.count(); ++at) {
    const double measured = round(estimate.value.real(at), margin * spread.real(at));
    estimate.error.set(at, std::min(estimate.error.real(at), measured));
  }
}

Array bound_error(const Node& node, const std::vector<const Estimate*>& operands,
                  const Array& result, const SizeValues& sizes) {
  return visit_primitive(node, Bounds{node, operands, result, sizes});
}

Array bound_sum(const Estimate& a, const Estimate& b, const Array& sum) {
  const Rounding round(sum.dtype());
  return tabulate(sum.shape(), [&](int64_t at) {
    return round(sum.real(at), a.error.real(at) + b.error.real(at));
  });
}

}  // namespace frit::reference
