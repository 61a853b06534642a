#include "runtime/reference/choose_sizes.h"

#include <algorithm>
#include <set>

namespace frit::cli {
namespace {

constexpr int64_t smallest_default = 4;
constexpr int64_t largest_default = 4096;
constexpr int64_t values_scanned = 1024;
constexpr int most_trials = 300'000;

int64_t default_size(const Graph& graph, const std::vector<std::string>& symbols, SizeValues sizes,
                     int64_t elements) {
  const auto fits = [&](const Port& input) {
    double count = 1;
    for (const int64_t size : sizes(input.type.shape)) count *= static_cast<double>(size);
    return count <= static_cast<double>(elements);
  };
  int64_t size = smallest_default;
  for (; size < largest_default; size *= 2) {
    for (const std::string& symbol : symbols) sizes.set(symbol, 2 * size);
    if (!std::ranges::all_of(graph.inputs(), fits)) break;
  }
  return size;
}

// Backtracking, which jumps straight back to a symbol that had a part in the failure.
class Search {
 public:
  Search(std::vector<std::string> symbols, std::vector<Condition> conditions, int64_t preferred)
      : symbols_(std::move(symbols)), conditions_(std::move(conditions)), preferred_(preferred) {}

  std::optional<SizeValues> from(const SizeValues& fixed) {
    extend(fixed, 0);
    return found_;
  }

 private:
  using Culprits = std::set<std::string>;

  Culprits extend(SizeValues sizes, size_t next) {
    ++trials_;
    for (const Condition& condition : conditions_) {
      if (!sizes.knows(condition) || sizes.holds(condition)) continue;
      Culprits culprits;
      for (const Dim side : {condition.a, condition.b}) {
        for (const std::string& symbol : SizeValues().unknowns(side)) culprits.insert(symbol);
      }
      return culprits;
    }
    if (next == symbols_.size()) {
      found_ = sizes;
      return {};
    }
    Culprits all;
    for (const int64_t value : candidates(sizes, next)) {
      sizes.set(symbols_[next], value);
      Culprits culprits = extend(sizes, next + 1);
      if (!culprits.contains(symbols_[next]) || trials_ > most_trials) return culprits;
      all.merge(culprits);
    }
    all.erase(symbols_[next]);
    return all;
  }

  // Each symbol prefers a value of its own, so that a mix-up of axes shows.
  std::vector<int64_t> candidates(const SizeValues& sizes, size_t next) const {
    const int64_t own = preferred_ + static_cast<int64_t>(next);
    std::vector<int64_t> values = {own};
    for (const Condition& condition : conditions_) {
      const Dim gap = condition.a - condition.b;
      SizeValues solved = sizes;
      if (sizes.unknowns(gap) != std::vector{symbols_[next]} || !solved.solve(gap, 0)) continue;
      const int64_t value = solved.values().at(symbols_[next]);
      if (value > 1) values.push_back(value);
    }
    const int64_t highest = std::ranges::max(values);
    for (int64_t step = 1; step <= values_scanned; ++step) values.push_back(own + step);
    for (int64_t step = 1; step <= values_scanned && highest > own; ++step) {
      values.push_back(checked_add(highest, step));
    }
    for (int64_t value = std::min(own, values_scanned); value >= 0; --value)
      values.push_back(value);
    return values;
  }

  std::vector<std::string> symbols_;
  std::vector<Condition> conditions_;
  int64_t preferred_;
  int trials_ = 0;
  std::optional<SizeValues> found_;
};

}  // namespace

std::vector<std::string> input_symbols(const Graph& graph) {
  std::vector<std::string> symbols;
  for (const Port& input : graph.inputs()) {
    for (const Dim size : input.type.shape) {
      for (const std::string& symbol : SizeValues().unknowns(size)) {
        if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
      }
    }
  }
  return symbols;
}

std::optional<SizeValues> choose_sizes(const Graph& graph, std::vector<Condition> conditions,
                                       const SizeValues& fixed, int64_t elements) {
  std::vector<std::string> symbols = input_symbols(graph);
  std::erase_if(symbols,
                [&](const std::string& symbol) { return fixed.values().contains(symbol); });
  for (const Port& input : graph.inputs()) {
    for (const Dim size : input.type.shape) conditions.push_back(at_least(size, 0));
  }
  const int64_t preferred = default_size(graph, symbols, fixed, elements);
  return Search(std::move(symbols), std::move(conditions), preferred).from(fixed);
}

}  // namespace frit::cli
