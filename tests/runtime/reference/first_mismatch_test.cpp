// A step is made to go wrong by corrupting what it wrote.

#include "runtime/reference/first_mismatch.h"

#include <gmock/gmock.h>

#include "runtime/exec/executable.h"

namespace frit {
namespace {

using testing::HasSubstr;

struct Sabotage {
  std::vector<std::string> steps;  ///< That wrote a tensor of floats, in order.
  std::string verdict;
};

// Corrupts the `victim`th of those writes.
Sabotage run(const Graph& graph, const Program& program, int victim, int64_t rows = 4) {
  std::vector<double> values(rows * 8);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * 5 % 13) / 8 - 0.7;
  const std::vector inputs = {Tensor::from(values, f32, {rows, 8})};
  Sabotage result;
  const auto call = [&](const Observer& judge) {
    const Observer observer = [&](const std::string& step, const Buffer& buffer,
                                  const Tensor& tensor) {
      if (tensor.dtype() == f32) {
        if (std::ssize(result.steps) == victim) {
          for (float& element : tensor.elements<float>()) element = 77;
        }
        result.steps.push_back(step);
      }
      judge(step, buffer, tensor);
    };
    Executable::of(program).forward(inputs, {}, &observer);
  };
  result.verdict = reference::first_mismatch(graph, program, inputs, INT64_MAX, call);
  return result;
}

Graph program(const std::string& body) {
  return parse("frit 1\ninput x: f32[n, 8]\n" + body, "t.frit");
}

TEST(FirstMismatch, NamesTheStepThatWentWrongAndNotThoseAfterIt) {
  const Graph graph = program("y = softmax(x)\nz = y @ transpose(x, 0, 1)\noutput w = exp(z)");
  const Program compiled = compile(graph);
  const Sabotage clean = run(graph, compiled, -1);
  EXPECT_EQ(clean.verdict, "");
  ASSERT_EQ(clean.steps.size(), 3);
  const std::array origins = {
      "t.frit:3:5: softmax: ", "t.frit:4:7: matmul: ", "t.frit:5:12: exp: "};
  for (int victim = 0; victim < 3; ++victim) {
    EXPECT_THAT(run(graph, compiled, victim).verdict,
                HasSubstr("written by " + clean.steps[victim] + ", from " + origins.at(victim)));
  }
}

TEST(FirstMismatch, UnfinishedBuffersAreNotBlamed) {
  const Graph graph = program(R"(
    scattered = index_put(exp(x), [arange(2)], slice(x, 0, 2, 4), accumulate=true)
    joined = concat([x, scattered, sum(x, 0, true), softmax(x, 0), slice(x, 0, 1), x * x])
    output y = joined * sum(joined, 0), dx = gradients([x * sum(softmax(x), 0)], x, [x]))");
  const Program compiled = compile(graph);
  for (const int64_t rows : {4, 600}) EXPECT_EQ(run(graph, compiled, -1, rows).verdict, "");
  EXPECT_NE(run(graph, compiled, 0).verdict, "");
}

TEST(FirstMismatch, ALoopIsOneStep) {
  const Graph graph = program(
      "y, i = while_loop(fn(y, i) { return i < 200 },\n"
      "fn(y, i) { return sin(y + y - y), i + 1 }, [x, 0])\n"
      "output z = exp(y)");
  const Program compiled = compile(graph);
  EXPECT_EQ(run(graph, compiled, -1).verdict, "");
  EXPECT_THAT(run(graph, compiled, 0).verdict,
              HasSubstr("written by the host, from t.frit:3:8: while_loop: "));
}

}  // namespace
}  // namespace frit
