// The subcommands, but for bench.

#include "cli/commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "cli/fail.h"
#include "cli/files/outputs.h"
#include "frit/reference.h"

namespace frit::cli {
namespace {

std::vector<Tensor> gather_inputs(const Request& request, const Function& function) {
  const Graph& graph = function.graph;
  const std::vector<SizeValues> grid = request.size_grid(graph);
  if (grid.size() > 1) fail("frit run takes one value for each size; lists are for frit bench");
  const uint64_t seed = request.seed_value();
  std::vector<Tensor> given = request.read_files(function);
  if (std::ranges::all_of(given, &Tensor::defined)) return given;
  reference::Sample random =
      reference::sample_inputs(graph, {.given = given,
                                       .sizes = grid[0],
                                       .seed = seed,
                                       .max_iterations = request.iteration_limit()});
  fmt::print("random inputs, seed {}: {}\n", seed, describe_sizes(graph, random.sizes));
  return std::move(random.inputs);
}

// In the declared dtypes, as a device would give them.
Outputs interpret(const Graph& graph, const std::vector<Tensor>& inputs, int64_t max_iterations) {
  const Outputs wide = reference::run(graph, inputs, {.max_iterations = max_iterations});
  auto names = std::make_shared<std::vector<std::string>>();
  std::vector<Tensor> tensors;
  for (const auto& [name, type] : graph.outputs()) {
    const Tensor& y = wide[name];
    names->push_back(name);
    tensors.push_back(y.dtype() == type.dtype ? y
                                              : Tensor::from(y.values(), type.dtype, y.shape()));
  }
  return {names, std::move(tensors)};
}

Outputs execute(const Request& request, const Program& program, const std::vector<Tensor>& inputs) {
  const Device device = request.compile_options().device;
  Outputs outputs =
      program.run(on_device(inputs, device), {.max_iterations = request.iteration_limit()});
  synchronize(device);
  return outputs;
}

std::string first_elements(const Tensor& tensor) {
  constexpr int64_t most = 4;
  const Tensor host = tensor.to(Device::cpu()).contiguous();
  const Tensor first = Tensor::borrow(host.data(), host.dtype(), {std::min(host.numel(), most)});
  std::vector<std::string> items;
  for (const double x : first.values()) {
    if (host.dtype() == i64) {
      // A double cannot hold every one.
      items.push_back(std::to_string(first.elements<int64_t>()[items.size()]));
    } else if (host.dtype() == boolean) {
      items.emplace_back(x != 0 ? "true" : "false");
    } else if (is_floating(host.dtype())) {
      items.push_back(std::isnan(x) ? "nan" : fmt::format("{:.7g}", x));
    } else {
      items.push_back(std::to_string(static_cast<int64_t>(x)));
    }
  }
  if (host.numel() > most) items.emplace_back("...");
  return host.rank() == 0 ? items[0] : fmt::format("[{}]", fmt::join(items, ", "));
}

// Runs the program again, and watches each step.
std::string first_mismatch(const Request& request, const Graph& graph, const Program& program,
                           const std::vector<Tensor>& inputs) {
  const std::vector<Tensor> placed = on_device(inputs, request.compile_options().device);
  const std::string verdict =
      reference::first_mismatch(graph, program, placed, request.iteration_limit());
  return !verdict.empty() ? verdict
                          : "each step agrees with the simplified graph, so suspect a rewrite";
}

void check(const Request& request, const Graph& graph, const Program& program,
           const std::vector<Tensor>& inputs, const Outputs& outputs) {
  using reference::Comparison;
  const std::vector<Comparison> verdicts =
      reference::check(graph, inputs, outputs, request.iteration_limit());
  for (const Comparison& verdict : verdicts) fmt::print("check {}\n", verdict.summary);
  if (const auto wrong = std::ranges::count(verdicts, false, &Comparison::agrees)) {
    fmt::print("check: {}\n", first_mismatch(request, graph, program, inputs));
    fail(
        "{} of {} outputs differ from the reference; frit dump, --no-fuse and --unfused OP help "
        "to find the cause",
        wrong, verdicts.size());
  }
  if (const auto open = std::ranges::count(verdicts, false, &Comparison::conclusive)) {
    fail(
        "{} of {} outputs cannot be judged, since rounding alone moves most of their elements by "
        "about as much as their values; try fewer iterations or smaller sizes (--size), inputs of "
        "a smaller scale, or a wider dtype, and leave out outputs that cancel to 0",
        open, verdicts.size());
  }
  if (std::ranges::all_of(outputs, [](const Tensor& output) { return output.numel() == 0; }))
    fail("every output is empty, so no element was judged; try sizes above 0");
}

// The interpreter cannot be checked against itself, so it is set beside the CPU.
void check_on_cpu(Request request, const Graph& graph, const std::vector<Tensor>& inputs) {
  request.device = "cpu";
  const Program program = request.compile(graph);
  check(request, graph, program, inputs, execute(request, program, inputs));
}

}  // namespace

void run(const Request& request) {
  const Function function = load_function(request.program);
  const Graph& graph = function.graph;
  if (graph.outputs().empty()) fail("{} has no output statement", request.program);
  const std::vector<Tensor> inputs = gather_inputs(request, function);
  std::optional<Program> program;
  if (!request.wants_reference()) program = request.compile(graph);
  const Outputs outputs = program ? execute(request, *program, inputs)
                                  : interpret(graph, inputs, request.iteration_limit());
  for (size_t i = 0; i < outputs.size(); ++i) {
    fmt::print("{}: {} = {}\n", outputs.name(i), outputs[i].str(), first_elements(outputs[i]));
  }
  if (request.check && program) check(request, graph, *program, inputs, outputs);
  if (request.check && !program) check_on_cpu(request, graph, inputs);
  if (request.out.empty()) return;
  write_outputs(outputs, request.out, request.paths_read());
  fmt::print("wrote each output to {}\n",
             (std::filesystem::path(request.out) / "NAME.npy").string());
}

void dump(const Request& request) {
  const Program program = request.compile(load_function(request.program).graph);
  program.dump(request.out);
  const int64_t kernels = program.stats().kernels;
  fmt::print("wrote the stages and {} kernel{} to {}; open index.html there\n", kernels,
             kernels == 1 ? "" : "s", request.out);
}

void ops(const std::string& filter) {
  std::vector<OpInfo> list = list_ops();
  std::erase_if(list, [&](const OpInfo& op) { return op.name.find(filter) == std::string::npos; });
  if (list.empty()) fail("no op has '{}' in its name", filter);
  for (const OpInfo& op : list) fmt::print("{}  [{}]\n    {}\n", op.signature, op.kind, op.summary);
}

}  // namespace frit::cli
