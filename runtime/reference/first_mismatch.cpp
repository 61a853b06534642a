#include "runtime/reference/first_mismatch.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace frit {

MismatchFinder::MismatchFinder(const Graph& graph, const Program& program,
                               const std::vector<Tensor>& inputs, int64_t max_iterations) {
  const SpecializationPtr specialization = Executable::of(program).specialization_for(inputs);
  const Planned& planned = specialization->compilation.forward;
  reference::SizeValues sizes(graph, inputs);
  nodes_ = reference::estimate_nodes(planned.groups.roots.graph, inputs, sizes, max_iterations);
}

void MismatchFinder::observe(const std::string& step, const Buffer& buffer, const Tensor& tensor) {
  // Partial sums are no node's value.
  if (!buffer.value.defined()) return;
  const reference::Estimate& wanted = nodes_[id_of(buffer.value)];
  Tensor got = tensor.to(Device::cpu()).contiguous();
  if (got.numel() == wanted.value.count())
    got = Tensor::borrow(got.data(), got.dtype(), wanted.value.shape(), {}, {}, got.owner());
  Written& entry = written_[&buffer];
  if (std::ranges::count(entry.steps, step) == 0) entry.steps.push_back(step);
  entry.time = clock_++;
  entry.node = buffer.value;
  entry.comparison = reference::compare(got, wanted);
}

std::string MismatchFinder::verdict() const {
  const Written* first = nullptr;
  for (const auto& [buffer, entry] : written_) {
    if (!entry.comparison.agrees && (first == nullptr || entry.time < first->time)) first = &entry;
  }
  if (first == nullptr) return "";
  return fmt::format("the first value to depart is v{}, written by {}, from {}{}",
                     id_of(first->node), fmt::join(first->steps, " and "),
                     node_of(first->node).origin->prefix(), first->comparison.summary);
}

}  // namespace frit
