// The checker, through the public headers alone. tests/cli has more on the choice of inputs.

#include <gmock/gmock.h>

#include "frit/frit.h"

namespace frit::reference {
namespace {

using testing::AllOf;
using testing::Each;
using testing::Ge;
using testing::HasSubstr;
using testing::Lt;

Graph lookup() {
  return parse(R"(frit 1
    input table: f32[rows, 3]
    input at: i64[n]
    require n % 5 == 2
    output y = softmax(index_select(table, 0, at)))");
}

TEST(Samples, AreAcceptedAndJudged) {
  const Graph graph = lookup();
  const Sample sample = sample_inputs(graph, {.sizes = {{"rows", 4}}, .elements = 100});
  EXPECT_EQ(sample.sizes.at("rows"), 4);
  EXPECT_EQ(sample.sizes.at("n") % 5, 2);
  EXPECT_LE(sample.inputs[1].numel(), 100);
  EXPECT_THAT(sample.inputs[1].values(), Each(AllOf(Ge(0), Lt(4))));

  const Program program = compile(graph);
  const Outputs outputs = program.run(sample.inputs);
  EXPECT_TRUE(check(graph, sample.inputs, outputs).at(0).passes());
  EXPECT_EQ(first_mismatch(graph, program, sample.inputs), "");
  outputs[0].elements<float>()[1] += 1;
  EXPECT_EQ(check(graph, sample.inputs, outputs).at(0).wrong, 1);
  EXPECT_THROW(check(graph, sample.inputs, {}), Error);
}

TEST(Samples, KeepTheInputsThatAreGiven) {
  const Tensor table = Tensor::from(std::vector<double>(6), f32, {2, 3});
  const Sample sample = sample_inputs(lookup(), {.given = {table}});
  EXPECT_EQ(sample.inputs[0].data(), table.data());
  EXPECT_THAT(sample.inputs[1].values(), Each(Lt(2)));
  EXPECT_EQ(sample_inputs(lookup(), {.given = sample.inputs}).sizes, sample.sizes);
}

TEST(Samples, RefuseWhatCannotFit) {
  const auto expect_refusal = [](const SampleOptions& options, const std::string& cause) {
    EXPECT_THAT([&] { sample_inputs(lookup(), options); },
                testing::ThrowsMessage<Error>(HasSubstr(cause)));
  };
  const Tensor flat = Tensor::empty(f32, {3});
  expect_refusal({.sizes = {{"n", 3}}}, "requires n%5 == 2, got 3 and 2");
  expect_refusal({.sizes = {{"m", 3}}}, "no input has a size named m");
  expect_refusal({.sizes = {{"n", -3}}}, "must not be negative");
  expect_refusal({.given = {flat}}, "input table: expected f32[rows, 3], got f32[3]");
  expect_refusal({.given = {flat, {}, {}}}, "takes 2 inputs, got 3");
}

}  // namespace
}  // namespace frit::reference
