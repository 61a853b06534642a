// Tensors with no elements cost nothing, however long their other axes are. A fault here is a hang,
// or an attempt to allocate terabytes.

#include <gmock/gmock.h>

#include <cmath>

#include "frontend/ir/module.h"
#include "tests/frontend/ops/table.h"
#include "tests/helpers/compiled.h"

namespace frit::test {
namespace {

constexpr int64_t vast = 1'000'000'000'000;

// Whether the caller could hold all of these.
bool are_small(const std::vector<Port>& ports) {
  return std::ranges::all_of(ports, [](const Port& port) {
    return product(port.type.shape).constant().value_or(0) < 1000;
  });
}

// The case's usual sizes, with one of them vast and another 0, where that leaves every input and
// output small.
std::vector<SizeValues> hollow_sizes(const Case& of) {
  const SizeValues usual = of.sizes(1)[0];
  std::vector<SizeValues> all;
  for (size_t wide = 0; wide < usual.size(); ++wide) {
    for (size_t none = 0; none < usual.size(); ++none) {
      if (wide == none || usual.at(wide) == 0 || usual.at(none) == 0) continue;
      SizeValues sizes = usual;
      sizes.at(wide) = vast;
      sizes.at(none) = 0;
      error_of([&] {
        const Graph graph = of.build(f32, Form::fixed, sizes, 1).graph;
        if (are_small(graph.inputs()) && are_small(graph.outputs())) all.push_back(sizes);
      });
    }
  }
  return all;
}

using Tensors = std::vector<Tensor>;

// With 4 for the vast size, the same calls are refused, and the others give the same numbers.
void expect_as_with_four(const Case& of, const SizeValues& sizes,
                         const std::function<Tensors(const Tensors&)>& run,
                         const std::function<Tensors(const Tensors&)>& judge) {
  const auto results = [&](const auto& compute, const SizeValues& at) {
    std::seed_seq seed{1};
    Random random(seed);
    std::vector<std::string> all;
    const std::string error = error_of([&] {
      for (const Tensor& y : compute(of.draw(random, f32, at, Fill::coarse))) {
        std::vector<double> values = y.values();
        for (double& value : values)
          value = std::isnan(value) ? NAN : static_cast<float>(value + 0.0);
        all.push_back(testing::PrintToString(values));
      }
    });
    EXPECT_THAT(error, testing::Not(testing::HasSubstr("memory")));
    return std::pair(all, error == "no error");
  };
  SizeValues small = sizes;
  std::ranges::replace(small, vast, 4);
  EXPECT_EQ(results(run, sizes), results(judge, small))
      << of.line << " at " << testing::PrintToString(sizes);
}

TEST(EmptyTensors, CostNothingInAnyOpOrGradient) {
  int calls = 0;
  for (const Case& of : op_cases()) {
    // A loop over the rows does run for each, and distinct indices are drawn from a list of all.
    if (of.name.starts_with("control") || std::ranges::any_of(of.inputs, &CaseInput::distinct))
      continue;
    const std::vector<SizeValues> all = hollow_sizes(of);
    if (all.empty()) continue;
    const Graph graph = of.build(f32, Form::symbolic, {}, 1).graph;
    const Program program = compile(graph);
    const auto compiled = [&](const Tensors& inputs) {
      const Outputs outputs = program.run(inputs);
      return Tensors(outputs.begin(), outputs.end());
    };
    const auto interpreted = [&](const Tensors& inputs) {
      return reference_outputs(graph, inputs);
    };
    for (const SizeValues& sizes : all) {
      expect_as_with_four(of, sizes, compiled, interpreted);
      if (Module::of(graph).facts().computed().empty())
        expect_as_with_four(of, sizes, interpreted, interpreted);
      ++calls;
    }
  }
  EXPECT_GT(calls, 200);
}

TEST(EmptyTensors, SaveNothingForABackwardPass) {
  const Vjp vjp = compile_vjp(
      parse("frit 1\ninput x: f32[m, n]\ninput w: f32[n]\noutput y = layer_norm(x, [n], w)"),
      {"x", "w"});
  const auto [outputs, saved] =
      vjp.forward({Tensor::empty(f32, {vast, 0}), Tensor::empty(f32, {0})});
  EXPECT_EQ(saved.bytes(), 0);
  EXPECT_THAT(vjp.backward(saved, {outputs[0]})["x"].shape(), testing::ElementsAre(vast, 0));
}

TEST(EmptyTensors, AreNotStreamed) {
  const Program attention =
      compile(parse("frit 1\ninput q: f32[m, h]\ninput k: f32[n, h]\n"
                    "output y = matmul(softmax(linear(q, k)), k)"));
  const Tensor y =
      attention.run({Tensor::empty(f32, {vast * 1000, 0}), Tensor::empty(f32, {0, 0})})[0];
  EXPECT_THAT(y.shape(), testing::ElementsAre(vast * 1000, 0));
}

// No input shows these empty rows, so it is the launch that must see them.
TEST(EmptyTensors, ThatAProgramMakesLaunchNothing) {
  for (const Device device : devices()) {
    for (const std::string use : {"softmax(x)", "cumsum(x, 1)", "x - mean(x, 1, true)", "x * x"}) {
      const Program program = compile(parse("frit 1\ninput e: f32[m]\ninput side: f32[n]\n"
                                            "x = expand(e, [n * n * n, m])\noutput y = " +
                                            use),
                                      {.device = device});
      const Tensor y =
          program.run({Tensor::empty(f32, {0}, device), Tensor::empty(f32, {10'000}, device)})[0];
      EXPECT_THAT(y.shape(), testing::ElementsAre(vast, 0));
      EXPECT_EQ(program.stats().kernel_compiles, 0) << use;
    }
  }
}

}  // namespace
}  // namespace frit::test
