// Makes up inputs that a graph accepts: first sizes, and then elements.

#include <algorithm>
#include <random>

#include "frontend/control/host_ops.h"
#include "runtime/reference/integer_ranges.h"
#include "runtime/reference/interpreter.h"
#include "runtime/reference/reference.h"

namespace frit::reference {
namespace {

constexpr int64_t smallest_default = 4;
constexpr int64_t largest_default = 4096;
constexpr int64_t values_scanned = 1024;
constexpr int most_trials = 300'000;
constexpr int most_attempts = 200;

// Gives `symbols` values that meet `conditions`, by backtracking. A condition on any other unknown
// size is ignored.
struct SizeSearch {
  Shape symbols;
  std::vector<Condition> conditions;
  int64_t preferred = smallest_default;
  int trials = 0;
  std::optional<SizeValues> found{};
  /// By how many symbols must have values, the conditions that can then be tested.
  std::vector<std::vector<Condition>> testable{};

  void run(const SizeValues& pinned) {
    testable.resize(symbols.size() + 1);
    for (const Condition& condition : conditions) {
      Shape needed;
      for (const Dim side : {condition.a, condition.b}) note_symbols(side, needed);
      size_t count = 0;
      for (const Dim symbol : needed) {
        const size_t place = std::ranges::find(symbols, symbol) - symbols.begin();
        if (!pinned.knows(symbol)) count = std::max(count, place + 1);
      }
      if (count <= symbols.size()) testable[count].push_back(condition);
    }
    extend(pinned, 0);
  }

  // Gives the symbols that had a part in its failure, so that it can jump straight back to one.
  Shape extend(SizeValues sizes, size_t next) {
    ++trials;
    Shape culprits;
    for (const Condition& condition : testable[next]) {
      if (sizes.holds(condition)) continue;
      for (const Dim side : {condition.a, condition.b}) note_symbols(side, culprits);
      return culprits;
    }
    if (next == symbols.size()) {
      found = sizes;
      return {};
    }
    for (const int64_t value : candidates(sizes, next)) {
      sizes.set(symbols[next].str(), value);
      Shape deeper = extend(sizes, next + 1);
      if (std::ranges::count(deeper, symbols[next]) == 0 || trials > most_trials) return deeper;
      for (const Dim culprit : deeper) note_symbols(culprit, culprits);
    }
    return culprits;
  }

  // Each symbol prefers a value of its own, so that a mix-up of axes shows.
  std::vector<int64_t> candidates(const SizeValues& sizes, size_t next) const {
    const int64_t own = preferred + static_cast<int64_t>(next);
    std::vector<int64_t> values = {own};
    for (const auto& [relation, a, b] : testable[next + 1]) {
      if (sizes.unknowns(a - b) != std::vector{symbols[next].str()}) continue;
      SizeValues solved = sizes;
      solved.solve(a - b, 0);
      if (solved(symbols[next]) > 1) values.push_back(solved(symbols[next]));
    }
    const int64_t highest = std::ranges::max(values);
    for (int64_t step = 1; step <= values_scanned; ++step) values.push_back(own + step);
    for (int64_t step = 1; step <= values_scanned && highest > own; ++step)
      values.push_back(checked_add(highest, step));
    for (int64_t value = std::min(own, values_scanned); value >= 0; --value)
      values.push_back(value);
    return values;
  }
};

// A size is often a loop's trip count, which multiplies both the time and the rounding errors.
int64_t default_elements(const Module& module) {
  for (int id = 0; id < module.size(); ++id) {
    if (as<Loop>(module.node(id)) != nullptr) return 1 << 12;
  }
  return 1 << 14;
}

Tensor random_tensor(DType dtype, const Tensor::Sizes& shape, const IntegerRange& range,
                     std::seed_seq& seeds) {
  constexpr int64_t usual_high = 7;
  const int64_t most = is_floating(dtype) ? 0 : std::get<int64_t>(highest(dtype));
  // Never negative by choice, since selects let an index pass that is only meant to be wrapped.
  const int64_t low = std::clamp<int64_t>(range.low.value_or(0), 0, most);
  std::uniform_int_distribution integer(low,
                                        std::clamp(range.high.value_or(usual_high), low, most));
  std::normal_distribution<double> real;
  std::mt19937_64 engine(seeds);
  Tensor tensor = Tensor::empty(dtype, shape);
  for (int64_t at = 0, count = tensor.numel(); at < count; ++at) {
    write_number(static_cast<char*>(tensor.data()) + at * size_of(dtype), dtype,
                 is_floating(dtype) ? Number(real(engine)) : Number(integer(engine)));
  }
  return tensor;
}

struct Sampler {
  const Graph& graph;
  const SampleOptions& options;
  std::vector<Tensor> given;
  const Module& module = Module::of(graph);
  int64_t elements = options.elements.value_or(default_elements(module));
  /// What the given tensors ask, and then the graph's own.
  std::vector<Requirement> requirements{};

  // Values for the input symbols that `pinned` lacks, which meet the first `count` requirements.
  std::optional<SizeValues> search(const SizeValues& pinned, size_t count,
                                   std::span<const BroadcastPair> equals = {}) const {
    SizeSearch search{graph.input_symbols(), {}};
    std::erase_if(search.symbols, [&](Dim symbol) { return pinned.knows(symbol); });
    for (size_t i = 0; i < count; ++i) search.conditions.push_back(requirements[i].condition);
    for (const auto& [a, b] : equals) search.conditions.push_back(equal(a, b));
    for (const auto& [name, value] : module.inputs()) {
      for (const Dim size : value.shape()) search.conditions.push_back(at_least(size, 0));
    }
    SizeValues doubled = pinned;
    const auto fits = [&](const NamedValue& input) {
      double product = 1;
      for (const int64_t size : doubled(input.value.shape())) product *= static_cast<double>(size);
      return product <= static_cast<double>(elements);
    };
    for (; search.preferred < largest_default; search.preferred *= 2) {
      for (const Dim symbol : search.symbols) doubled.set(symbol.str(), 2 * search.preferred);
      if (!std::ranges::all_of(module.inputs(), fits)) break;
    }
    search.run(pinned);
    return std::move(search.found);
  }

  // Sizes that may broadcast are made equal if they can be, since that is the usual case.
  std::optional<SizeValues> choose(const SizeValues& pinned) const {
    auto sizes = search(pinned, requirements.size(), module.sizes().broadcast_pairs());
    return sizes || module.sizes().broadcast_pairs().empty() ? sizes
                                                             : search(pinned, requirements.size());
  }

  // Lets the first requirement that cannot be met speak for itself.
  [[noreturn]] void refuse(const SizeValues& fixed) const {
    std::optional<SizeValues> sizes = search(fixed, 0);
    if (!sizes) fail("these sizes make the size of an input negative");
    size_t met = 0;
    while (auto next = search(fixed, met + 1)) {
      sizes = std::move(next);
      ++met;
    }
    throw Error(sizes->spell(requirements[met].message));
  }

  // Each input has a stream of its own, so that it stays the same when another changes its size.
  std::vector<Tensor> draw(const SizeValues& sizes, uint64_t redraws) const {
    const Graph lowered = lower_for(graph, sizes);
    const std::vector<IntegerRange> ranges = integer_ranges(Module::of(lowered), sizes);
    std::vector<Tensor> tensors = given;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].defined()) continue;
      const Type& type = module.inputs()[i].value.type();
      std::seed_seq seeds{options.seed, options.seed >> 32, uint64_t{i}, redraws};
      tensors[i] = random_tensor(type.dtype, sizes(type.shape),
                                 ranges[id_of(Module::of(lowered).inputs()[i].value)], seeds);
    }
    return tensors;
  }

  // An input's size may be tied to a size that is computed from the other inputs. So this guesses,
  // runs as much as the computed sizes need, and solves again with their values, until they stay.
  Sample settle() const {
    const SizeValues fixed(options.sizes);
    std::optional<SizeValues> guess = choose(fixed);
    if (!guess) refuse(fixed);
    std::string failure = "the computed sizes do not settle";
    for (int attempt = 0, redraws = 0; attempt < most_attempts; ++attempt) {
      const std::vector<Tensor> inputs = draw(*guess, redraws);
      SizeValues sizes;
      for (const Dim symbol : graph.input_symbols()) sizes.set(symbol.str(), (*guess)(symbol));
      try {
        interpret(Module::of(lower_for(graph, sizes)), inputs, sizes,
                  {.max_iterations = options.max_iterations, .wants_outputs = false});
        if (sizes.values() == guess->values()) return {inputs, sizes.values()};
      } catch (const Error& error) {
        failure = error.what();
      }
      SizeValues pinned = fixed;
      for (const Dim symbol : module.facts().computed()) {
        if (sizes.knows(symbol)) pinned.set(symbol.str(), sizes(symbol));
      }
      const std::optional<SizeValues> next = choose(pinned);
      if (!next || next->values() == guess->values()) ++redraws;
      if (next) guess = next;
    }
    fail("found no random inputs that the program accepts, so pass files or fix fewer sizes: {}",
         failure);
  }
};

}  // namespace

Sample sample_inputs(const Graph& graph, const SampleOptions& options) {
  for (const auto& [name, value] : options.sizes) {
    if (std::ranges::count(graph.input_symbols(), name, &Dim::str) == 0)
      fail("no input has a size named {}", name);
    if (value < 0) fail("the size {} must not be negative, got {}", name, value);
  }
  const std::vector<Port> ports = graph.inputs();
  Sampler sampler{graph, options, options.given};
  std::vector<Tensor>& given = sampler.given;
  given.resize(std::max(given.size(), ports.size()));
  if (given.size() > ports.size() || std::ranges::all_of(given, &Tensor::defined))
    return {given, SizeValues(graph, given).values()};
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!given[i].defined()) continue;
    check_type(ports[i], given[i]);
    const auto& [name, type] = ports[i];
    const Message got =
        Message::of("input {}: expected {}, got {}", name, type.str(), given[i].str());
    for (int axis = 0; axis < given[i].rank(); ++axis) {
      const Dim size = type.shape[axis];
      sampler.requirements.push_back(
          {equal(size, given[i].shape()[axis]),
           size.constant() ? got : Message::of("{}, where {} is {}", got, size.str(), size)});
    }
  }
  std::ranges::copy(sampler.module.sizes().requirements(),
                    std::back_inserter(sampler.requirements));
  return sampler.settle();
}

}  // namespace frit::reference
