// Runs the op table on the reference, and prints one line of JSON for each run: the expression,
// the sizes, the inputs, and the outputs or the error. test_ops.py does each again in PyTorch.

#include <fmt/ranges.h>

#include <cmath>
#include <iomanip>
#include <sstream>

#include "tests/frontend/ops/table.h"
#include "tests/helpers/programs.h"

namespace frit::test {
namespace {

std::string quoted(const std::string& text) {
  std::ostringstream out;
  out << std::quoted(text);
  return out.str();
}

// Python's reader has these spellings for what JSON lacks.
std::string spelled(Number number) {
  const double real = to_double(number);
  if (std::isnan(real)) return "NaN";
  if (std::isinf(real)) return real > 0 ? "Infinity" : "-Infinity";
  return to_string(number);
}

std::string listed(const std::vector<Port>& ports, const std::vector<Tensor>& tensors) {
  std::vector<std::string> entries;
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::vector<std::string> values(tensors[i].numel());
    for (size_t at = 0; at < values.size(); ++at) values[at] = spelled(element_of(tensors[i], at));
    entries.push_back(fmt::format(R"("{}": ["{}", {}, [{}]])", ports[i].name,
                                  name_of(ports[i].type.dtype), tensors[i].shape(),
                                  fmt::join(values, ",")));
  }
  return fmt::format("{{{}}}", fmt::join(entries, ", "));
}

void print_run(Random& random, const Case& of, DType dtype, const SizeValues& sizes, Fill fill,
               int order) {
  const std::vector<Tensor> inputs = of.draw(random, dtype, sizes, fill);
  std::vector<Port> input_ports;
  input_ports.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    input_ports.push_back({of.inputs[i].name, {inputs[i].dtype()}});
  std::string outcome;
  try {
    const Graph graph = of.build(dtype, Form::fixed, sizes, order).graph;
    outcome = R"("outputs": )" + listed(graph.outputs(), reference_outputs(graph, inputs));
  } catch (const Error& error) {
    outcome = R"("error": )" + quoted(error.what());
  }
  static constexpr std::array fills = {"random", "coarse", "special"};
  fmt::print(R"({{"case": "{}", "expression": {}, "dtype": "{}", "sizes": {}, "fill": "{}", )"
             R"("order": {}, "inputs": {}, {}}})"
             "\n",
             of.name, quoted(of.expression), name_of(dtype), sizes,
             fills.at(static_cast<size_t>(fill)), order, listed(input_ports, inputs), outcome);
}

void print_runs(const Case& of) {
  std::seed_seq seed(of.expression.begin(), of.expression.end());
  Random random(seed);
  const std::vector<SizeValues> sizes = of.sizes(6);
  for (const SizeValues& at : sizes) print_run(random, of, f64, at, Fill::random, 1);
  print_run(random, of, f64, sizes[0], Fill::random, 2);
  const SizeValues large = of.sizes(7).back();
  for (const SizeValues& at : {sizes[0], large}) {
    print_run(random, of, f64, at, Fill::coarse, 1);
    print_run(random, of, f64, at, Fill::special, 0);
  }
  for (const DType dtype : all_dtypes) {
    if (dtype == f64) continue;
    print_run(random, of, dtype, sizes[0], Fill::random, 0);
    if (!is_floating(dtype)) print_run(random, of, dtype, large, Fill::special, 0);
  }
}

}  // namespace
}  // namespace frit::test

int main() try {
  for (const frit::test::Case& each : frit::test::op_cases()) frit::test::print_runs(each);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
