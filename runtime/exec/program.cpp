// The public handles on an Executable.

#include "frit/program.h"

#include "runtime/exec/executable.h"

namespace frit {
namespace {

Executable& compiled(const std::shared_ptr<Executable>& executable) {
  if (executable == nullptr) fail("a Vjp is used before anything was compiled into it");
  return *executable;
}

}  // namespace

Program compile(const Graph& graph, const CompileOptions& options) {
  const DelayFork compiling;
  Program program;
  program.executable_ = std::make_shared<Executable>(graph, std::nullopt, options);
  return program;
}

Outputs Program::run(const std::vector<Tensor>& inputs, const RunOptions& options) const {
  Executable& executable = Executable::of(*this);
  return NamedTensors{executable.output_names(), executable.forward(inputs, options).tensors};
}

void Program::dump(const std::filesystem::path& folder) const {
  write_dump(folder, Executable::of(*this).dump());
}
Stats Program::stats() const { return Executable::of(*this).stats(); }
std::string Program::report() const { return Executable::of(*this).report(); }

struct Saved::State {
  std::shared_ptr<Executable> executable;
  SpecializationPtr specialization;
  std::vector<int64_t> symbols;
  std::vector<DatumPtr> values;
};

int64_t Saved::bytes() const {
  int64_t bytes = 0;
  for (size_t i = 0; state_ != nullptr && i < state_->values.size(); ++i) {
    const auto [is_input, port] = state_->specialization->compilation.saved[i];
    if (!is_input && port >= state_->executable->output_names()->size())
      bytes += bytes_of(*state_->values[i]);
  }
  return bytes;
}

Vjp compile_vjp(const Graph& graph, const std::vector<std::string>& sources,
                const CompileOptions& options) {
  const DelayFork compiling;
  Vjp vjp;
  vjp.executable_ = std::make_shared<Executable>(graph, sources, options);
  return vjp;
}

Vjp::Forward Vjp::forward(const std::vector<Tensor>& inputs, const RunOptions& options) const {
  auto [specialization, symbols, tensors, arrays] = compiled(executable_).forward(inputs, options);
  const size_t outputs = executable_->output_names()->size();
  Saved::State state{executable_, specialization, std::move(symbols), {}};
  for (const auto [is_input, port] : specialization->compilation.saved) {
    const bool is_array = !is_input && !tensors[port].defined();
    state.values.push_back(
        is_array ? arrays[port] : std::make_shared<Datum>(is_input ? inputs[port] : tensors[port]));
  }
  tensors.resize(outputs);
  Forward result{NamedTensors{executable_->output_names(), std::move(tensors)}, {}};
  result.saved.state_ = std::make_shared<const Saved::State>(std::move(state));
  return result;
}

Outputs Vjp::backward(const Saved& saved, const std::vector<Tensor>& cotangents,
                      const RunOptions& options) const {
  Executable& executable = compiled(executable_);
  if (saved.state_ == nullptr || saved.state_->executable != executable_)
    fail("backward needs the Saved from this program's own forward");
  const Saved::State& state = *saved.state_;
  return executable.backward(*state.specialization, state.symbols, state.values, cotangents,
                             options);
}

void Vjp::dump(const std::filesystem::path& folder) const {
  write_dump(folder, compiled(executable_).dump());
}
Stats Vjp::stats() const { return compiled(executable_).stats(); }
std::string Vjp::report() const { return compiled(executable_).report(); }

}  // namespace frit
