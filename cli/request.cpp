#include "cli/request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "cli/fail.h"

namespace frit::cli {
namespace {

template <class... Arguments>
[[noreturn]] void malformed(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw UsageError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class Integer>
std::optional<Integer> whole_number(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-'))
    return std::nullopt;
  return value;
}

Device device_named(std::string_view name) {
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  constexpr std::string_view numbered = "cuda:";
  if (name.starts_with(numbered)) {
    if (const auto index = whole_number<int>(name.substr(numbered.size())))
      return Device::cuda(*index);
  }
  malformed("--device must be cpu, cuda or cuda:N (or reference, for frit run), got '{}'", name);
}

struct Assignment {
  size_t position;  ///< Among the names.
  std::string value;
};

// Reads "name=value", for one of `names`.
Assignment assignment(const std::string& text, const std::vector<std::string>& names,
                      std::string_view role, std::string_view form) {
  const size_t sign = text.find('=');
  if (sign == std::string::npos || sign + 1 == text.size())
    malformed("expected {}, got '{}'", form, text);
  const auto found = std::ranges::find(names, text.substr(0, sign));
  if (found == names.end()) {
    fail("the program has no {} named '{}'; it has {}", role, text.substr(0, sign),
         names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }
  return {static_cast<size_t>(found - names.begin()), text.substr(sign + 1)};
}

std::vector<std::string> input_symbols(const Graph& graph) {
  std::vector<std::string> names;
  for (const Dim symbol : graph.input_symbols()) names.push_back(symbol.str());
  return names;
}

// What to give `astype` for an array that is to be an input of this dtype.
std::string_view numpy_name(DType dtype) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float32", "float64"});
  return names.at(static_cast<size_t>(dtype));
}

Tensor read_input(const Port& port, const std::string& path) {
  Tensor tensor = read_npy(path);
  if (port.type.dtype == bf16 && tensor.dtype() == f32)
    tensor = Tensor::from(tensor.values(), bf16, tensor.shape());
  const std::string mismatch = fmt::format("input {}: expected {}, but {} holds {}", port.name,
                                           port.type.str(), path, tensor.str());
  if (tensor.rank() != port.type.shape.size()) {
    fail("{}; reshape it to rank {}", mismatch, port.type.shape.size());
  }
  if (tensor.dtype() != port.type.dtype) {
    fail("{}; save it with astype(\"{}\"), or declare the input as {}", mismatch,
         numpy_name(port.type.dtype), name_of(tensor.dtype()));
  }
  return tensor;
}

}  // namespace

CompileOptions Request::compile_options() const {
  return {.device = device_named(device), .arch = arch, .fuse = !no_fuse, .unfused_ops = unfused};
}

Program Request::compile(const Graph& graph) const {
  Program compiled = frit::compile(graph, compile_options());
  std::fflush(stdout);
  std::istringstream report(compiled.report());
  for (std::string line; std::getline(report, line);) fmt::print(stderr, "frit: note: {}\n", line);
  return compiled;
}

int64_t Request::iteration_limit() const {
  if (!max_iterations) return INT64_MAX;
  const std::optional<int64_t> limit = whole_number<int64_t>(*max_iterations);
  if (!limit) malformed("--max-iterations must be a whole number, got '{}'", *max_iterations);
  return *limit;
}

uint64_t Request::seed_value() const {
  const auto value = whole_number<uint64_t>(seed);
  if (!value) malformed("--seed must be a whole number from 0 to 2^64 - 1, got '{}'", seed);
  return *value;
}

std::vector<SizeValues> Request::size_grid(const Graph& graph) const {
  const std::vector<std::string> symbols = input_symbols(graph);
  std::vector<SizeValues> grid(1);
  for (const std::string& text : sizes) {
    const auto [position, list] = assignment(text, symbols, "size", "--size NAME=NUMBER");
    const std::string& symbol = symbols[position];
    if (grid[0].contains(symbol)) malformed("the size {} is given twice", symbol);
    std::vector<SizeValues> finer;
    for (SizeValues point : grid) {
      for (size_t start = 0; start <= list.size();) {
        const std::string item = list.substr(start, list.find(',', start) - start);
        const auto value = whole_number<int64_t>(item);
        if (!value)
          malformed("the size {} must be a whole number from 0 to 2^63 - 1, got '{}'", symbol,
                    item);
        point[symbol] = *value;
        finer.push_back(point);
        start += item.size() + 1;
      }
    }
    grid = std::move(finer);
  }
  return grid;
}

std::vector<Tensor> Request::read_files(const Function& function) const {
  const std::vector<Port> ports = function.parameters();
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  std::vector<Tensor> tensors(ports.size());
  for (const std::string& text : files) {
    const auto [position, path] = assignment(text, names, "input", "an input as NAME=FILE.npy");
    if (tensors[position].defined()) malformed("the input {} is given twice", names[position]);
    tensors[position] = read_input(ports[position], path);
  }

  std::vector<std::string> missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!tensors[i].defined()) missing.push_back(names[i]);
  }
  if (!files.empty() && !missing.empty() && !random) {
    fail("no file is given for {}; add {}=FILE.npy, or --random to make up the rest",
         fmt::join(missing, ", "), missing[0]);
  }
  if (!files.empty() && missing.empty() && !sizes.empty()) {
    fail("--size is for random inputs, but every input has a file");
  }
  std::vector<Tensor> all;
  auto next = tensors.begin();
  for (const auto& [name, type] : function.graph.inputs())
    all.push_back(function.constants.contains(name) ? function.constants.at(name) : *next++);
  return all;
}

std::vector<std::string> Request::paths_read() const {
  std::vector<std::string> paths = {program};
  for (const std::string& text : files) paths.push_back(text.substr(text.find('=') + 1));
  return paths;
}

std::string describe_sizes(const Graph& graph, const SizeValues& sizes) {
  std::vector<std::string> items = input_symbols(graph);
  for (std::string& item : items) item += fmt::format("={}", sizes.at(item));
  return items.empty() ? "no symbolic sizes" : fmt::format("{}", fmt::join(items, " "));
}

std::vector<Tensor> on_device(std::vector<Tensor> tensors, Device device) {
  for (Tensor& tensor : tensors) tensor = tensor.to(device);
  return tensors;
}

}  // namespace frit::cli
