#include "bench/native/workload.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <fstream>
#include <map>
#include <random>
#include <regex>
#include <sstream>

#include "support/fail.h"

namespace frit::bench {
namespace {

using SizeValues = std::map<std::string, int64_t>;

std::vector<std::string> pieces(const std::string& text, char separator) {
  std::vector<std::string> result;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) {
    if (!piece.empty()) result.push_back(piece);
  }
  return result;
}

Workload::Size read_size(const std::string& text) {
  static const std::regex pattern(R"((\w+)=(\d+)(?:/(\d+))?)");
  std::smatch match;
  if (!std::regex_match(text, match, pattern)) fail("table.txt: {} is not a size", text);
  return {match[1], std::stoll(match[2]), std::stoll(match[match[3].matched ? 3 : 2])};
}

Workload::Input read_input(const std::string& text) {
  static const std::regex pattern(R"((\w+):?([\w.]*)\[(.*)\])");
  std::smatch match;
  if (!std::regex_match(text, match, pattern)) fail("table.txt: {} is not an input", text);
  return {match[1], match[2], pieces(match[3], ',')};
}

std::filesystem::path workloads_folder() {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / "workloads";
}

std::vector<Workload> read_table() {
  const std::filesystem::path folder = workloads_folder();
  std::ifstream file(folder / "table.txt");
  if (!file) fail("cannot read {}", (folder / "table.txt").string());
  std::vector<Workload> table;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    const auto columns = pieces(line, '|');
    if (columns.size() != 4) fail("table.txt: {} columns, not 4, in: {}", columns.size(), line);
    Workload& workload = table.emplace_back();
    std::string program;
    std::istringstream(columns[0]) >> workload.name >> program;
    workload.program = folder / (program + ".frit");
    std::istringstream(columns[1]) >> workload.forward_passes >> workload.backward_passes;
    for (const auto& size : pieces(columns[2], ' ')) workload.sizes.push_back(read_size(size));
    for (const auto& input : pieces(columns[3], ' ')) workload.inputs.push_back(read_input(input));
  }
  return table;
}

int64_t evaluate(const std::string& product, const SizeValues& sizes) {
  int64_t result = 1;
  for (const std::string& factor : pieces(product, '*')) {
    if (std::isdigit(factor[0]) == 0 && !sizes.contains(factor))
      fail("table.txt: there is no size named {}", factor);
    result *= sizes.contains(factor) ? sizes.at(factor) : std::stoll(factor);
  }
  return result;
}

// Drawing from a pool is several times faster than drawing each of 50 million values afresh.
Tensor normal(const Tensor::Sizes& shape, float deviation, std::mt19937_64& random) {
  Tensor tensor = Tensor::empty(f32, shape);
  std::vector<float> pool(std::min<int64_t>(tensor.numel(), 1 << 16));
  std::normal_distribution<float> distribution(0, deviation);
  for (float& value : pool) value = distribution(random);
  uint64_t state = random();
  for (float& value : tensor.elements<float>()) {
    state = state * 6364136223846793005 + 1442695040888963407;
    value = pool[(state >> 32) * pool.size() >> 32];
  }
  return tensor;
}

Tensor draw(const Workload::Input& input, SizeValues& sizes, std::mt19937_64& random) {
  Tensor::Sizes shape;
  for (const std::string& size : input.shape) shape.push_back(evaluate(size, sizes));
  if (input.distribution == "grad" || input.distribution == "normal")
    return normal(shape, 1, random);
  if (input.distribution == "param") return normal(shape, 1 / std::sqrt(shape.back()), random);
  if (input.distribution == "mask") {
    Tensor mask = Tensor::empty(boolean, shape);
    std::bernoulli_distribution kept(std::stod(input.parameter));
    for (bool& element : mask.elements<bool>()) element = kept(random);
    sizes["selected"] = std::ranges::count(mask.elements<bool>(), true);
    return mask;
  }
  if (input.distribution == "labels") {
    Tensor labels = Tensor::empty(i64, shape);
    std::bernoulli_distribution ignored(0.1);
    std::uniform_int_distribution<int64_t> any_class(0, evaluate(input.parameter, sizes) - 1);
    for (int64_t& label : labels.elements<int64_t>())
      label = ignored(random) ? -100 : any_class(random);
    return labels;
  }
  fail("table.txt: there is no distribution named {}", input.distribution);
}

}  // namespace

std::vector<std::string> Workload::sources(const Graph& graph) const {
  const std::vector<Port> ports = graph.inputs();
  if (ports.size() != inputs.size())
    fail("{} has {} inputs, but table.txt gives {}", program.string(), ports.size(), inputs.size());
  std::vector<std::string> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].distribution == "grad" || inputs[i].distribution == "param")
      sources.push_back(ports[i].name);
  }
  return sources;
}

Vjp Workload::compile(const CompileOptions& options) const {
  const Graph graph = load(program);
  return compile_vjp(graph, sources(graph), options);
}

std::vector<Tensor> Workload::make_inputs(Scale scale, Device device, int64_t batches) const {
  SizeValues values;
  for (const Size& size : sizes) {
    const int64_t value = scale == Scale::few_rows ? size.few_rows : size.full;
    values[size.name] = scale == Scale::tiny ? std::min<int64_t>(value, 4) : value;
  }
  values[sizes.front().name] *= batches;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): runs must be repeatable.
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Input& input : inputs) tensors.push_back(draw(input, values, random).to(device));
  return tensors;
}

int64_t Workload::first_input_bytes() const {
  SizeValues values;
  for (const Size& size : sizes) values[size.name] = size.full;
  int64_t bytes = sizeof(float);
  for (const std::string& size : inputs.front().shape) bytes *= evaluate(size, values);
  return bytes;
}

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> table = read_table();
  return table;
}

const Workload& recurrence() {
  static const Workload rnn{.name = "rnn",
                            .program = workloads_folder() / "rnn.frit",
                            .sizes = {read_size("t=1000"), read_size("b=8")},
                            .inputs = {read_input("grad[t,b,64]"), read_input("param[64,64]")}};
  return rnn;
}

const Workload& workload_named(std::string_view name) {
  if (name == recurrence().name) return recurrence();
  std::vector<std::string> names = {recurrence().name};
  for (const Workload& workload : workloads()) {
    if (workload.name == name) return workload;
    names.push_back(workload.name);
  }
  fail("there is no workload named {}: there are {}", name, fmt::join(names, ", "));
}

std::vector<Tensor> make_cotangents(const Outputs& outputs) {
  std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed): runs must be repeatable.
  std::vector<Tensor> cotangents;
  for (const Tensor& output : outputs)
    cotangents.push_back(normal(output.shape(), 1, random).to(output.device()));
  return cotangents;
}

int64_t bytes_of(const Tensor& tensor) {
  return tensor.numel() * static_cast<int64_t>(size_of(tensor.dtype()));
}

}  // namespace frit::bench
