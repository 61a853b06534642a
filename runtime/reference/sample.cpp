#include "runtime/reference/sample.h"

#include <algorithm>
#include <random>

#include "runtime/reference/choose_sizes.h"
#include "runtime/reference/integer_ranges.h"
#include "runtime/reference/reference.h"

namespace frit::cli {
namespace {

constexpr int most_attempts = 200;

Tensor random_tensor(DType dtype, const Tensor::Sizes& shape, IntegerRange range,
                     std::seed_seq& seeds) {
  std::mt19937_64 engine(seeds);
  std::normal_distribution<double> real;
  std::uniform_int_distribution<int64_t> integer(range.low, dtype == boolean ? 1 : range.high);
  Tensor tensor = Tensor::empty(dtype, shape);
  auto* const bytes = static_cast<char*>(tensor.data());
  const size_t width = size_of(dtype);
  for (int64_t at = 0, count = tensor.numel(); at < count; ++at) {
    write_number(bytes + at * width, dtype,
                 is_floating(dtype) ? Number(real(engine)) : Number(integer(engine)));
  }
  return tensor;
}

// An input's size may be tied to a size that is computed from the other inputs. So this guesses,
// runs as much as the computed sizes need, and solves again with their values, until they stay.
class Generator {
 public:
  Generator(const Graph& graph, const std::vector<Tensor>& given, const SizeValues& fixed,
            uint64_t seed, int64_t elements, int64_t max_iterations)
      : graph_(graph),
        module_(Module::of(graph)),
        given_(given),
        fixed_(fixed),
        seed_(seed),
        elements_(elements),
        max_iterations_(max_iterations) {
    for (size_t i = 0; i < given.size(); ++i) {
      const auto& [name, value] = module_.inputs()[i];
      for (int axis = 0; axis < given[i].rank(); ++axis) {
        const Dim size = value.size(axis);
        conditions_.push_back(equal(size, given[i].shape()[axis]));
        Message& message = messages_.emplace_back(
            Message::of("input {}: expected {}, got {}", name, value.type().str(), given[i].str()));
        if (!size.constant())
          message = Message::of("{}, where {} is {}", message, size.str(), size);
      }
    }
    for (const auto& [a, b] : module_.broadcast_pairs()) unbroadcast_.push_back(equal(a, b));
    for (const Requirement& requirement : module_.requirements()) {
      conditions_.push_back(requirement.condition);
      messages_.push_back(requirement.message);
    }
  }

  RandomInputs generate() {
    const std::optional<SizeValues> first = choose(fixed_);
    if (!first) explain_refusal();
    SizeValues guess = *first;
    std::string failure = "the computed sizes do not settle";
    for (int attempt = 0; attempt < most_attempts; ++attempt) {
      RandomInputs result{draw(guess), input_part(guess)};
      try {
        reference::compute_sizes(graph_, result.tensors, result.sizes, max_iterations_);
        if (result.sizes.values() == guess.values()) return result;
      } catch (const Error& error) {
        failure = error.what();
      }
      SizeValues pinned = fixed_;
      for (const Dim symbol : module_.facts().computed()) {
        if (result.sizes.knows(symbol)) pinned.set(symbol.str(), result.sizes(symbol));
      }
      const std::optional<SizeValues> next = choose(pinned);
      if (next && next->values() != guess.values()) {
        guess = *next;
      } else {
        ++redraws_;
      }
    }
    fail("found no random inputs that the program accepts, so pass files or fix fewer sizes: {}",
         failure);
  }

 private:
  // Sizes that may broadcast are made equal if they can be, since that is the usual case.
  std::optional<SizeValues> choose(const SizeValues& pinned) const {
    std::vector<Condition> strict = conditions_;
    strict.insert(strict.end(), unbroadcast_.begin(), unbroadcast_.end());
    const std::optional<SizeValues> sizes = choose_sizes(graph_, strict, pinned, elements_);
    return sizes || unbroadcast_.empty() ? sizes
                                         : choose_sizes(graph_, conditions_, pinned, elements_);
  }

  // Lets the first condition that cannot be met speak for itself.
  [[noreturn]] void explain_refusal() const {
    std::vector<Condition> met;
    std::optional<SizeValues> sizes = choose_sizes(graph_, met, fixed_, elements_);
    if (!sizes) fail("these sizes make the size of an input negative");
    for (size_t i = 0; i < conditions_.size(); ++i) {
      met.push_back(conditions_[i]);
      const std::optional<SizeValues> next = choose_sizes(graph_, met, fixed_, elements_);
      if (!next) throw Error(sizes->spell(messages_[i]));
      sizes = next;
    }
    broken("some requirement has no solution");
  }

  SizeValues input_part(const SizeValues& sizes) const {
    SizeValues part;
    for (const std::string& symbol : input_symbols(graph_))
      part.set(symbol, sizes.values().at(symbol));
    return part;
  }

  // Each input has a stream of its own, so that it stays the same when another changes its size.
  std::vector<Tensor> draw(const SizeValues& sizes) const {
    const std::vector<IntegerRange> ranges =
        integer_ranges(reference::lower_for(graph_, sizes), sizes);
    std::vector<Tensor> tensors = given_;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].defined()) continue;
      const Type& type = module_.inputs()[i].value.type();
      std::seed_seq seeds{seed_, seed_ >> 32, uint64_t{i}, redraws_};
      tensors[i] = random_tensor(type.dtype, sizes(type.shape), ranges[i], seeds);
    }
    return tensors;
  }

  const Graph& graph_;
  const Module& module_;
  const std::vector<Tensor>& given_;
  const SizeValues& fixed_;
  uint64_t seed_;
  int64_t elements_;
  int64_t max_iterations_;
  /// What the given tensors ask, and then the requirements.
  std::vector<Condition> conditions_;
  std::vector<Message> messages_;
  std::vector<Condition> unbroadcast_;
  uint64_t redraws_ = 0;
};

}  // namespace

RandomInputs random_inputs(const Graph& graph, const std::vector<Tensor>& given,
                           const SizeValues& fixed, uint64_t seed, int64_t elements,
                           int64_t max_iterations) {
  return Generator(graph, given, fixed, seed, elements, max_iterations).generate();
}

}  // namespace frit::cli
