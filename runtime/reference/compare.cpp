#include "runtime/reference/compare.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "runtime/reference/looseness.h"

namespace frit::reference {
namespace {

std::string describe_element(const Array& got, const Estimate& wanted, int64_t at) {
  Sizes position = row_major_strides(got.shape());
  for (size_t axis = 0; axis < position.size(); ++axis) {
    position[axis] = at / position[axis] % got.shape()[axis];
  }
  return fmt::format("at [{}] got {}, expected {} within {:.2g}", fmt::join(position, ", "),
                     to_string(got[at]), to_string(wanted.value[at]), allowance(wanted, at));
}

// What an agreement is worth.
std::string describe_agreement(const Comparison& result, const Array& value,
                               std::vector<double> ratios) {
  if (value.count() == 0) return "is empty, as in the reference";
  if (!result.conclusive) return "cannot be judged";
  std::string text =
      fmt::format("agrees with the reference; the largest error is {:.2g}", result.largest_error);
  const auto median = ratios.begin() + (value.count() - 1) / 2;
  std::ranges::nth_element(ratios, median);
  if (*median > 1e-3) text += fmt::format(", where rounding allows about {:.2g}%", 100 * *median);
  int64_t nans = 0;
  for (int64_t at = 0; at < value.count(); ++at) nans += std::isnan(value.real(at)) ? 1 : 0;
  if (nans > value.count() / 2) text += fmt::format(", but {} of {} are NaN", nans, value.count());
  return text;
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
  const std::vector<double> ratios = looseness(wanted);
  Comparison result;
  int64_t worst = 0;
  double worst_ratio = 0;
  for (int64_t at = 0; at < value.count(); ++at) {
    const double allowed = allowance(wanted, at);
    const bool judged = ratios[at] <= loosest_judged;
    result.undecided += judged ? 0 : 1;
    const double error = distance(actual[at], value[at]);
    if (judged && std::isfinite(error))
      result.largest_error = std::max(result.largest_error, error);
    if (error <= allowed) continue;
    ++result.wrong;
    if (error / allowed > worst_ratio) {
      worst_ratio = error / allowed;
      worst = at;
    }
  }
  result.agrees = result.wrong == 0;
  result.conclusive = result.undecided <= value.count() / 2;
  result.summary =
      result.agrees ? describe_agreement(result, value, ratios)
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
                              std::span<const Tensor> outputs, int64_t max_iterations) {
  const std::vector<Port> ports = graph.outputs();
  if (outputs.size() != ports.size())
    fail("the program has {} outputs, but got {} to check", ports.size(), outputs.size());
  std::vector<Comparison> results;
  for (const Estimate& wanted : estimate(graph, inputs, max_iterations)) {
    const size_t at = results.size();
    results.emplace_back(compare(outputs[at], wanted)).summary.insert(0, ports[at].name + ": ");
  }
  return results;
}

}  // namespace frit::reference
