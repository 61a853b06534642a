#include "runtime/exec/outputs.h"

#include <fmt/ranges.h>

#include "support/fail.h"

namespace frit {

OutputNames output_names_of(const Graph& graph) {
  auto names = std::make_shared<std::vector<std::string>>();
  for (const Port& port : graph.outputs()) names->push_back(port.name);
  return names;
}

NamedTensors::operator Outputs() && {
  Outputs outputs;
  outputs.names_ = std::move(names);
  outputs.tensors_ = std::move(tensors);
  return outputs;
}

const Tensor& Outputs::operator[](size_t position) const {
  if (position >= size()) fail("there is no output {}: there are {}", position, size());
  return tensors_[position];
}

const Tensor& Outputs::operator[](std::string_view name) const {
  for (size_t position = 0; position < size(); ++position) {
    if ((*names_)[position] == name) return tensors_[position];
  }
  if (size() == 0) fail("there is no output named {}: there are none", name);
  fail("there is no output named {}: there are {}", name, fmt::join(*names_, ", "));
}

const std::string& Outputs::name(size_t position) const {
  return (*names_)[&(*this)[position] - tensors_.data()];
}

}  // namespace frit
