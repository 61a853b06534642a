#include "runtime/reference/first_mismatch.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/exec/executable.h"
#include "runtime/reference/compare.h"

namespace frit::reference {

std::string first_mismatch(const Graph& graph, const Program& program,
                           const std::vector<Tensor>& inputs, int64_t max_iterations,
                           const std::function<void(const Observer&)>& call) {
  const SpecializationPtr specialization = Executable::of(program).specialization_for(inputs);
  SizeValues sizes(graph, inputs);
  const std::vector<Estimate> nodes = estimate_nodes(
      specialization->compilation.forward.groups.roots.graph, inputs, sizes, max_iterations);
  // A concat or a scatter fills its buffer in several steps, so only the last state counts.
  std::map<const Buffer*, std::vector<std::string>> writers;
  std::vector<std::pair<const Buffer*, std::string>> wrong;
  call([&](const std::string& step, const Buffer& buffer, const Tensor& tensor) {
    // Partial sums are no node's value.
    if (!buffer.value.defined()) return;
    const Estimate& wanted = nodes[id_of(buffer.value)];
    Tensor got = tensor.to(Device::cpu()).contiguous();
    if (got.numel() == wanted.value.count())
      got = Tensor::borrow(got.data(), got.dtype(), wanted.value.shape(), {}, {}, got.owner());
    if (std::ranges::count(writers[&buffer], step) == 0) writers[&buffer].push_back(step);
    std::erase_if(wrong, [&](const auto& entry) { return entry.first == &buffer; });
    const Comparison comparison = compare(got, wanted);
    if (!comparison.agrees) wrong.emplace_back(&buffer, comparison.summary);
  });
  if (wrong.empty()) return "";
  const auto& [buffer, summary] = wrong.front();
  return fmt::format("the first value to depart is v{}, written by {}, from {}{}",
                     id_of(buffer->value), fmt::join(writers[buffer], " and "),
                     node_of(buffer->value).origin->prefix(), summary);
}

std::string first_mismatch(const Graph& graph, const Program& program,
                           const std::vector<Tensor>& inputs, int64_t max_iterations) {
  return first_mismatch(graph, program, inputs, max_iterations, [&](const Observer& observer) {
    Executable::of(program).forward(inputs, {.max_iterations = max_iterations}, &observer);
  });
}

}  // namespace frit::reference
