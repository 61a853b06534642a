// Judging loops, long programs and half precision, where a running bound says nothing.

#include <gmock/gmock.h>

#include "runtime/reference/compare.h"
#include "tests/helpers/compiled.h"

namespace frit {
namespace {

using reference::Comparison;
using reference::Estimate;
using testing::StartsWith;

Graph program(DType dtype, const std::string& body) {
  return parse(
      fmt::format("frit 1\ninput x: {0}[4, 16]\ninput w: {0}[16, 16]\n{1}", name_of(dtype), body));
}

std::vector<Tensor> inputs_of(DType dtype) {
  std::seed_seq seed{5};
  test::Random random(seed);
  return {test::random_tensor(random, dtype, {4, 16}, {{-1, 1}}),
          test::random_tensor(random, dtype, {16, 16}, {{-1, 1}})};
}

std::string loop(int steps, const std::string& next) {
  return fmt::format(
      "h, i = while_loop(fn(h, i) {{ return i < {} }}, fn(h, i) {{ return {}, i + 1 }}, [x, 0])\n",
      steps, next);
}

// What the reference of `meant` makes of each output of `ran`, compiled.
std::vector<Comparison> judge(DType dtype, const std::string& meant, const std::string& ran) {
  const std::vector<Tensor> inputs = inputs_of(dtype);
  return reference::check(program(dtype, meant), inputs, compile(program(dtype, ran)).run(inputs));
}

void expect_told_apart(DType dtype, const std::string& right, const std::string& wrong) {
  SCOPED_TRACE(name_of(dtype));
  for (const Comparison& verdict : judge(dtype, right, right))
    EXPECT_TRUE(verdict.agrees && verdict.undecided == 0) << verdict.summary;
  for (const Comparison& verdict : judge(dtype, right, wrong))
    EXPECT_GT(verdict.wrong, 16) << verdict.summary;
}

TEST(Spread, CatchesASlightlyWrongLoopAndItsGradient) {
  const auto recurrence = [](double scale) {
    return loop(100, fmt::format("tanh(h @ w / 4 + x * {})", scale)) +
           "output h, dw = gradients(sum(h * x), w)";
  };
  expect_told_apart(f64, recurrence(1), recurrence(1 + 1e-12));
  expect_told_apart(f32, recurrence(1), recurrence(1 + 2e-4));
  expect_told_apart(f16, recurrence(1), recurrence(1.05));
  expect_told_apart(bf16, recurrence(1), recurrence(1.3));
}

TEST(Spread, CatchesOneMissingIterationOfMany) {
  const auto turning = [](int steps) {
    return loop(steps, "h + h @ (w - transpose(w, 0, 1)) / 64") + "output h";
  };
  expect_told_apart(f32, turning(300), turning(299));
}

TEST(Spread, CatchesOneSlightlyWrongLayerOfALongProgram) {
  const auto layers = [](const std::string& middle) {
    std::string text = "h = x\n";
    for (int i = 0; i < 24; ++i)
      text +=
          fmt::format("h = layer_norm(h + tanh(h @ w) * {}, [16])\n", i == 12 ? middle : "0.25");
    return text + "output h";
  };
  expect_told_apart(f32, layers("0.25"), layers("0.2505"));
}

TEST(Spread, AllowsErrorsThatAllLeanOneWay) {
  for (const char* next : {"h + 0.1", "h * exp(x / 4096)", "h + tanh(x)"}) {
    const std::string text = loop(2000, fmt::format("({}) * 2 - ({})", next, next)) + "output h";
    const Comparison verdict = judge(f32, text, text)[0];
    EXPECT_TRUE(verdict.agrees && verdict.undecided == 0) << next << ": " << verdict.summary;
  }
}

TEST(Spread, EndsWhereNoiseKeepsALoopFromConverging) {
  const Graph graph = program(f32, R"(a = x * x + 1
    output root = while_loop(fn(y) { return any(abs(y * y - a) > 1e-12) },
                             fn(y) { return (y + a / y) / 2 }, a))");
  const Estimate root = reference::estimate(graph, inputs_of(f32))[0];
  EXPECT_THAT(root.error.tensor(f64).values(), testing::Each(testing::Lt(1e-6)));
}

TEST(Spread, LeavesAScatterItsChoiceOfWinner) {
  const Graph graph = program(f32, R"(
    winner = index_put(full([1], 0.0), [arange(64) * 0], flatten(x))
    output picked = winner == flatten(x))");
  const Estimate wanted = reference::estimate(graph, inputs_of(f32))[0];
  for (const int winner : {0, 17, 63}) {
    std::vector<double> picked(64);
    picked[winner] = 1;
    EXPECT_TRUE(reference::compare(Tensor::from(picked, boolean, {64}), wanted).agrees);
  }
}

TEST(Looseness, ABoundAsLargeAsTheValuesJudgesNothing) {
  for (const std::string& text :
       {loop(100, "cos(h * 5)") + "output h", std::string("output h = x + 1e8 - 1e8"),
        std::string("output h = exp(abs(x) + 100) / exp(x + 100)")}) {
    const Comparison verdict = judge(f32, text, text)[0];
    EXPECT_TRUE(verdict.agrees && !verdict.passes()) << text;
    EXPECT_THAT(verdict.summary, StartsWith("h: cannot be judged (64 of 64 elements")) << text;
  }
}

TEST(Looseness, TheVerdictSaysWhenItIsWorthLittle) {
  const auto summary = [](const std::string& text) { return judge(f32, text, text)[0].summary; };
  EXPECT_THAT(summary("output h = x + 1e5 - 1e5"), testing::HasSubstr("rounding allows about "));
  EXPECT_THAT(summary("output h = log(x - 2)"), testing::EndsWith("but 64 of 64 are NaN"));
}

TEST(Looseness, AnOutputOfZerosIsHeldToZero) {
  for (const char* zeros : {"log_softmax(unsqueeze(x, -1))", "exp(x - 500)"}) {
    const std::string text = fmt::format("output h = {}", zeros);
    expect_told_apart(f32, text, text + " + 1e-5");
  }
  const std::string of_nothing =
      "output h = cast(any(slice(unsqueeze(x, 0), 0, 0, 0) > 0, 0), f32)";
  expect_told_apart(f32, of_nothing, of_nothing + " + 1");
}

TEST(Looseness, AnElementThatCancelsIsMeasuredByTheOthersButNotByAnOutlier) {
  const auto undecided = [](const std::vector<double>& values, const std::vector<double>& errors) {
    const Tensor got = Tensor::from(values, f64, {4});
    const Estimate wanted{reference::Array(got), reference::Array(Tensor::from(errors, f64, {4}))};
    return reference::compare(got, wanted).undecided;
  };
  EXPECT_EQ(undecided({1, 2, 3, 1e-9}, {1e-7, 1e-7, 1e-7, 1e-7}), 0);
  EXPECT_EQ(undecided({1, 2, 1e20, 3}, {1e-7, 1e-7, 1e13, 100}), 1);
}

}  // namespace
}  // namespace frit
