#include "runtime/reference/spread.h"

#include <algorithm>
#include <cmath>

#include "runtime/reference/looseness.h"

namespace frit::reference {
namespace {

// With noise of three times the real errors, and twice the furthest run allowed, a correct element
// with normally distributed errors is refused a few times in 10^9.
constexpr uint64_t noisy_runs = 16;

// Whether the bounds of more than a few elements leave less than half of their digits.
bool is_loose(const Estimate& output) {
  const double limit = std::sqrt(unit_roundoff(output.value.dtype()));
  const auto loose =
      std::ranges::count_if(looseness(output), [&](double ratio) { return ratio > limit; });
  return loose > output.value.count() / 32;
}

void widen(Array& spread, const Array& exact, const Array& sample) {
  const bool alike = sample.shape() == exact.shape();
  for (int64_t at = 0; at < spread.count(); ++at) {
    const double gap = alike ? distance(sample[at], exact[at]) : INFINITY;
    spread.set(at, std::max(spread.real(at), gap));
  }
}

void narrow_by_spread(std::vector<Estimate>& nodes, const Module& module,
                      const std::vector<Tensor>& inputs, const SizeValues& given, Mode mode) {
  std::vector<Array> spreads;
  spreads.reserve(nodes.size());
  for (const Estimate& node : nodes) spreads.emplace_back(f64, Sizes{node.value.count()});
  // The first run only rounds, which shows what noise cannot: errors that all lean one way.
  for (uint64_t seed = 0; seed <= noisy_runs; ++seed) {
    mode.precision = {.rounds = true, .noise_seed = seed};
    SizeValues sizes = given;
    std::vector<NodeValuePtr> sample;
    try {
      sample = interpret(module, inputs, sizes, mode);
    } catch (const Error&) {
      return;  // A run that went wrong is no measure, so the running bounds stand.
    }
    for (size_t id = 0; id < nodes.size(); ++id) {
      if (sample[id] != nullptr) widen(spreads[id], nodes[id].value, sample[id]->tensor.value);
    }
  }
  for (size_t id = 0; id < nodes.size(); ++id) narrow(nodes[id], spreads[id]);
}

}  // namespace

std::vector<Estimate> estimate_with_spread(const Module& module, const std::vector<Tensor>& inputs,
                                           SizeValues& sizes, const SpreadOptions& options) {
  const SizeValues given = sizes;
  Trips trips;
  const Mode mode{.precision = {.bounds_errors = true},
                  .max_iterations = options.max_iterations,
                  .keeps_all = options.keeps_all,
                  .trips_taken = &trips};
  std::vector<Estimate> nodes;
  for (NodeValuePtr& result : interpret(module, inputs, sizes, mode))
    nodes.push_back(result != nullptr ? std::exchange(result, {})->tensor : Estimate{});
  const auto loose = [&](const NamedValue& output) { return is_loose(nodes[id_of(output.value)]); };
  if (options.measures && std::ranges::any_of(module.outputs(), loose))
    narrow_by_spread(nodes, module, inputs, given,
                     {.keeps_all = options.keeps_all, .usual_trips = &trips});
  return nodes;
}

}  // namespace frit::reference
