// The public handles on an Executable, and on the results of its calls.

#include "frit/program.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "frit/embedding.h"
#include "runtime/exec/executable.h"

namespace frit {
namespace {

std::shared_ptr<Executable> make_executable(const Graph& graph,
                                            std::optional<std::vector<std::string>> sources,
                                            const CompileOptions& options) {
  const DelayFork compiling;
  static const auto shared = std::make_shared<KernelTable>();
  return std::make_shared<Executable>(
      graph, std::move(sources), options,
      options.share_kernels ? shared : std::make_shared<KernelTable>());
}

}  // namespace

const Tensor& Outputs::operator[](size_t position) const {
  if (position >= size()) fail("there is no output {}: there are {}", position, size());
  return tensors_[position];
}

const Tensor& Outputs::operator[](std::string_view name) const {
  if (size() == 0 || names_ == nullptr) fail("there is no output named {}: there are none", name);
  const auto found = std::ranges::find(*names_, name);
  if (found == names_->end())
    fail("there is no output named {}: there are {}", name, fmt::join(*names_, ", "));
  return (*this)[found - names_->begin()];
}

const std::string& Outputs::name(size_t position) const {
  const size_t at = &(*this)[position] - tensors_.data();
  if (names_ == nullptr || at >= names_->size()) fail("output {} has no name", at);
  return (*names_)[at];
}

Stats CompiledGraph::stats() const { return Executable::of(*this).stats(); }
std::string CompiledGraph::report() const { return Executable::of(*this).report(); }

Program compile(const Graph& graph, const CompileOptions& options) {
  Program program;
  program.executable_ = make_executable(graph, std::nullopt, options);
  return program;
}

Outputs Program::run(const std::vector<Tensor>& inputs, const RunOptions& options) const {
  Executable& executable = Executable::of(*this);
  return {executable.output_names(), executable.forward(inputs, options).tensors};
}

struct Saved::State {
  std::shared_ptr<Executable> executable;
  /// Without its tensors.
  Executable::Forward call;
};

bool Saved::has_arrays() const { return state_ != nullptr && !state_->call.arrays.empty(); }

int64_t Saved::bytes() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < std::min(tensors.size(), sources.size()); ++i) {
    if (tensors[i].defined() && sources[i].input < 0 && sources[i].output < 0)
      bytes += bytes_of(tensors[i]);
  }
  if (!has_arrays()) return bytes;
  for (const HostValuePtr& array : state_->call.arrays)
    bytes += array != nullptr ? bytes_of(*array) : 0;
  return bytes;
}

Vjp compile_vjp(const Graph& graph, const std::vector<std::string>& sources,
                const CompileOptions& options) {
  Vjp vjp;
  vjp.executable_ = make_executable(graph, sources, options);
  return vjp;
}

Vjp::Forward Vjp::forward(const std::vector<Tensor>& inputs, const RunOptions& options) const {
  Executable::Forward call = Executable::of(*this).forward(inputs, options);
  std::vector<Tensor> tensors = std::move(call.tensors);
  const size_t outputs = executable_->output_names()->size();
  Saved saved;
  for (const auto [is_input, port] : call.specialization->compilation.saved) {
    if (!is_input && !tensors[port].defined()) continue;
    saved.tensors.push_back(is_input ? inputs[port] : tensors[port]);
    saved.sources.push_back({is_input ? port : -1, !is_input && port < outputs ? port : -1});
  }
  saved.state_ = std::make_shared<Saved::State>(Saved::State{executable_, std::move(call)});
  tensors.resize(outputs);
  return {{executable_->output_names(), std::move(tensors)}, std::move(saved)};
}

Outputs Vjp::backward(const Saved& saved, const std::vector<Tensor>& cotangents,
                      const RunOptions& options) const {
  Executable& executable = Executable::of(*this);
  if (saved.state_ == nullptr || saved.state_->executable != executable_)
    fail("backward needs the Saved from this program's own forward");
  return executable.backward(saved.state_->call, saved.tensors, cotangents, options);
}

}  // namespace frit
