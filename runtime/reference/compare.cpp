#include "runtime/reference/compare.h"

#include <fmt/ranges.h>

#include <cmath>
#include <limits>

namespace frit::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double distance(Number got, Number wanted) {
  if (got == wanted) return 0;
  const double a = to_double(got);
  const double b = to_double(wanted);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b) ? 0 : infinity;
  // Large integers can differ though their doubles do not.
  return std::holds_alternative<int64_t>(got) ? std::max(std::abs(a - b), 1.0) : std::abs(a - b);
}

double allowance(const Estimate& wanted, int64_t at) {
  return (is_floating(wanted.value.dtype()) ? 2 : 1) * wanted.error.real(at);
}

std::string describe_element(const Array& got, const Estimate& wanted, int64_t at) {
  Sizes position = row_major_strides(got.shape());
  for (size_t axis = 0; axis < position.size(); ++axis) {
    position[axis] = at / position[axis] % got.shape()[axis];
  }
  return fmt::format("at [{}] got {}, expected {} within {:.2g}", fmt::join(position, ", "),
                     to_string(got[at]), to_string(wanted.value[at]), allowance(wanted, at));
}

}  // namespace

Comparison compare(const Tensor& got, const Estimate& wanted) {
  const Array& value = wanted.value;
  if (!got.defined() || got.dtype() != value.dtype() || got.shape() != value.shape()) {
    return {.agrees = false,
            .wrong = value.count(),
            .summary = fmt::format("expected {}, got {}", to_string(value.dtype(), value.shape()),
                                   got.str())};
  }
  const Array actual(got);
  Comparison result;
  int64_t worst = 0;
  double worst_ratio = 0;
  for (int64_t at = 0; at < value.count(); ++at) {
    const double allowed = allowance(wanted, at);
    if (std::isinf(allowed)) {
      ++result.undecided;
      continue;
    }
    const double error = distance(actual[at], value[at]);
    if (std::isfinite(error)) result.largest_error = std::max(result.largest_error, error);
    if (error <= allowed) continue;
    ++result.wrong;
    if (error / allowed > worst_ratio) {
      worst_ratio = error / allowed;
      worst = at;
    }
  }
  result.agrees = result.wrong == 0;
  result.summary =
      result.agrees ? fmt::format("agrees with the reference; the largest error is {:.2g}",
                                  result.largest_error)
                    : fmt::format("{} of {} elements differ from the reference; {}", result.wrong,
                                  value.count(), describe_element(actual, wanted, worst));
  if (result.undecided > 0) {
    result.summary +=
        fmt::format(" ({} of {} elements overflow or are too ill-conditioned to judge)",
                    result.undecided, value.count());
  }
  return result;
}

std::vector<Comparison> check(const Graph& graph, const std::vector<Tensor>& inputs,
                              const Outputs& outputs, int64_t max_iterations) {
  const std::vector<Estimate> wanted = estimate(graph, inputs, max_iterations);
  ensure(outputs.size() == wanted.size(), "a program gives every output of its graph");
  const std::vector<Port> ports = graph.outputs();
  std::vector<Comparison> results;
  for (const Tensor& output : outputs) {
    const size_t at = results.size();
    results.push_back(compare(output, wanted[at]));
    results.back().summary.insert(0, ports[at].name + ": ");
  }
  return results;
}

}  // namespace frit::reference
