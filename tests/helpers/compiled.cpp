#include "tests/helpers/compiled.h"

#include "runtime/reference/compare.h"

namespace frit::test {

Compiled::Compiled(const Graph& graph, const CompileOptions& options)
    : graph_(graph), device_(options.device), program_(compile(graph, options)) {}

std::vector<Tensor> Compiled::run(const std::vector<Tensor>& inputs) const {
  std::vector<Tensor> placed;
  placed.reserve(inputs.size());
  for (const Tensor& input : inputs) placed.push_back(placed_on(device_, input));
  const Outputs outputs = program_.run(placed);
  synchronize(device_);
  std::vector<Tensor> results;
  for (const Tensor& output : outputs) results.push_back(output.to(Device::cpu()));
  return results;
}

testing::AssertionResult Compiled::matches_reference(const std::vector<Tensor>& inputs,
                                                     Conditioning conditioning) const {
  const std::vector<reference::Estimate> want = reference::estimate(graph_, inputs);
  const std::vector<Tensor> got = run(inputs);
  const std::vector<Port> ports = graph_.outputs();
  for (size_t i = 0; i < ports.size(); ++i) {
    const reference::Comparison comparison = reference::compare(got.at(i), want[i]);
    const bool passes = conditioning == Conditioning::any ? comparison.agrees : comparison.passes();
    if (passes && got[i].dtype() == ports[i].type.dtype) continue;
    testing::AssertionResult failure = testing::AssertionFailure();
    failure << "output " << ports[i].name << ": " << ports[i].type.str() << " on " << device_.str()
            << " is " << got[i].str() << ", " << comparison.summary << "; inputs";
    for (const Tensor& input : inputs) {
      failure << " " << input.str() << (input.is_contiguous() ? "" : " (strided)");
    }
    return failure;
  }
  return testing::AssertionSuccess();
}

}  // namespace frit::test
