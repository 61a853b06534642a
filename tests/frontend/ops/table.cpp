#include "tests/frontend/ops/table.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <regex>
#include <set>

#include "frit/ops.h"
#include "frontend/text/parser.h"
#include "tests/helpers/files.h"

namespace frit::test {
namespace {

constexpr std::string_view size_names = "abcde";

constexpr std::array<SizeValues, 10> size_draws = {{{3, 4, 5, 2, 3},
                                                    {2, 5, 2, 3, 2},
                                                    {1, 1, 1, 1, 1},
                                                    {0, 3, 2, 1, 2},
                                                    {3, 0, 3, 2, 1},
                                                    {2, 3, 0, 0, 0},
                                                    {17, 15, 2, 3, 2},
                                                    {15, 16, 17, 2, 3},
                                                    {16, 1, 16, 1, 2},
                                                    {5, 67, 1, 2, 1}}};

// Takes what follows `mark` off the end of `text`.
std::string cut(std::string& text, std::string_view mark) {
  const size_t at = text.find(mark);
  if (at == std::string::npos) return "";
  std::string rest = text.substr(at + mark.size());
  text.resize(at);
  return rest;
}

std::vector<std::string> items_of(std::string text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    std::string rest = cut(text, "; ");
    items.push_back(std::exchange(text, std::move(rest)));
  }
  return items;
}

CaseInput read_input(std::string text) {
  CaseInput input;
  input.low = cut(text, " distinct ");
  input.distinct = !input.low.empty();
  if (!input.distinct) input.low = cut(text, " in ");
  input.high = cut(input.low, "..");
  input.type = cut(text, ": ");
  input.name = text;
  return input;
}

void read_cases(const std::filesystem::path& path, std::vector<Case>& cases) {
  std::ifstream file(path);
  ensure(file.good(), path.string() + " can be read");
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    if (line.empty() || line[0] == '#') continue;
    Case& next = cases.emplace_back(Case{fmt::format("{}_{}", path.stem().string(), number), line});
    next.message = cut(line, " fails ");
    for (const std::string& item : items_of(cut(line, " with "))) {
      next.finite |= item == "finite";
      next.differences &= item != "no_differences";
      if (item != "finite" && item != "no_differences") next.size_changes.push_back(item);
    }
    next.expression = cut(line, " -> ");
    for (const std::string& item : items_of(line)) next.inputs.push_back(read_input(item));
  }
}

text::Reading read(const std::string& statements, const std::string& name) {
  text::Reading reading;
  text::Lexer lexer(statements, name);
  text::read_statements(lexer, reading);
  return reading;
}

template <class T>
T value_of(const text::Reading& reading, const std::string& name) {
  T result{};
  unpack(reading.names.own.at(name).value, result);
  return result;
}

// Statements that give values to the sizes which `form` does not leave as symbols.
std::string fixed_sizes(Form form, const SizeValues& sizes) {
  std::string text;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (form == Form::fixed || (form == Form::mixed && i % 2 == 1)) {
      text += fmt::format("{} = {}\n", size_names[i], sizes.at(i));
    }
  }
  return text;
}

std::string with_dtype(const std::string& text, DType dtype) {
  static const std::regex variable(R"(\bT\b)");
  return std::regex_replace(text, variable, std::string(name_of(dtype)));
}

Value cotangent_for(Graph& graph, int64_t which, const Value& like) {
  const Value position = reshape(arange(graph, like.numel()), like.shape());
  return cast(cast((position * 11 + which * 7) & 31, f32) * 0.125 - 1.6875, like.dtype());
}

// Adds the gradients of the floating `results` as outputs, and gives them.
std::vector<Value> add_gradients(Graph& graph, const std::vector<Value>& results, bool times_result,
                                 const std::string& prefix) {
  std::vector<Value> floats, cotangents, sources;
  std::vector<std::string> names;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_floating(results[i].dtype())) continue;
    floats.push_back(results[i]);
    const Value plain = cotangent_for(graph, i, results[i]);
    cotangents.push_back(times_result ? plain * results[i] : plain);
  }
  for (const auto& [name, value] : Module::of(graph).inputs()) {
    if (!is_floating(value.dtype()) || floats.empty()) continue;
    sources.push_back(value);
    names.push_back(prefix + name);
  }
  std::vector<Value> found = gradients(floats, sources, cotangents);
  for (size_t i = 0; i < found.size(); ++i) graph.output(names[i], found[i]);
  return found;
}

Tensor distinct_tensor(Random& random, DType dtype, const Tensor::Sizes& shape, Interval interval) {
  std::vector<double> pool(static_cast<size_t>(interval.high - interval.low));
  std::iota(pool.begin(), pool.end(), interval.low);
  for (size_t i = pool.size(); i > 1; --i) std::swap(pool[i - 1], pool[random() % i]);
  pool.resize(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  return Tensor::from(pool, dtype, shape);
}

}  // namespace

double cotangent(int64_t which, int64_t position) {
  return static_cast<double>((position * 11 + which * 7) & 31) * 0.125 - 1.6875;
}

std::vector<SizeValues> Case::sizes(size_t draws) const {
  std::string shapes;
  for (const CaseInput& input : inputs) shapes += input.type.substr(input.type.find('['));
  std::vector<SizeValues> all;
  for (SizeValues drawn : std::span(size_draws).first(std::min(draws, size_draws.size()))) {
    std::string statements = fixed_sizes(Form::fixed, drawn);
    for (const std::string& change : size_changes) statements += change + "\n";
    const text::Reading reading = read(statements, name);
    for (size_t i = 0; i < drawn.size(); ++i) {
      const bool used = shapes.find(size_names[i]) != std::string::npos;
      drawn.at(i) = used ? value_of<int64_t>(reading, std::string(1, size_names[i])) : 0;
    }
    if (std::ranges::find(all, drawn) == all.end()) all.push_back(drawn);
  }
  return all;
}

CaseGraph Case::build(DType dtype, Form form, const SizeValues& sizes, int order) const {
  std::string statements = fixed_sizes(form, sizes);
  for (const CaseInput& input : inputs) {
    statements += fmt::format("input {}: {}\n", input.name, input.type);
  }
  text::Reading reading = read(with_dtype(statements + "result = " + expression, dtype), name);
  const std::vector<Value> results = reading.names.own.at("result").value.get<Value>() != nullptr
                                         ? std::vector{value_of<Value>(reading, "result")}
                                         : value_of<std::vector<Value>>(reading, "result");
  Graph& graph = reading.graph;
  for (size_t i = 0; i < results.size(); ++i) graph.output(fmt::format("y{}", i), results[i]);
  if (order > 0) {
    const std::vector<Value> first = add_gradients(graph, results, order == 2, "d_");
    if (order == 2) add_gradients(graph, first, false, "dd_");
  }
  return {graph, results.size()};
}

std::vector<Tensor> Case::draw(Random& random, DType dtype, const SizeValues& sizes,
                               Fill fill) const {
  std::vector<Tensor> tensors;
  for (const CaseInput& input : inputs) {
    const bool bounded = !input.low.empty();
    std::string statements =
        fixed_sizes(Form::fixed, sizes) + "input x: " + with_dtype(input.type, dtype);
    if (bounded) statements += fmt::format("\nlow = {}\nhigh = {}", input.low, input.high);
    const text::Reading reading = read(statements, name);
    const Type type = reading.graph.inputs()[0].type;
    Tensor::Sizes shape;
    for (const Dim size : type.shape) shape.push_back(*size.constant());
    std::optional<Interval> interval;
    if (bounded) interval = {value_of<double>(reading, "low"), value_of<double>(reading, "high")};

    Tensor tensor = input.distinct ? distinct_tensor(random, type.dtype, shape, *interval)
                    : fill == Fill::coarse && !bounded
                        ? coarse_tensor(random, type.dtype, shape)
                        : random_tensor(random, type.dtype, shape, interval);
    // An integer is bounded because it is an index or a divisor.
    if (fill == Fill::special && !finite && (is_floating(type.dtype) || !bounded)) {
      tensor = with_special_values(random, tensor, 0.2);
    }
    tensors.push_back(tensor);
  }
  return tensors;
}

const std::vector<Case>& op_cases() {
  static const std::vector<Case> cases = [] {
    const std::filesystem::directory_iterator folder(source_file("tests/frontend/ops/cases"));
    std::vector<Case> all;
    for (const auto& path : std::set<std::filesystem::path>(begin(folder), end(folder))) {
      read_cases(path, all);
    }
    return all;
  }();
  return cases;
}

const std::vector<Case>& error_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    read_cases(source_file("tests/frontend/ops/errors.txt"), all);
    return all;
  }();
  return cases;
}

}  // namespace frit::test
