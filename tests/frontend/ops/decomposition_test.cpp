// What ops decompose to, as far as their speed depends on it, and what no table line can state.

#include <gmock/gmock.h>

#include <cmath>

#include "frontend/primitives/primitives.h"
#include "fusion/rewrite/rebuild.h"
#include "tests/helpers/programs.h"

namespace frit::test {
namespace {

Graph program(const std::string& body) { return parse("frit 1\n" + body); }

// How many nodes of the decomposed program are an `Op` that `wanted` accepts.
template <class Op>
int count(const Graph& graph, const std::function<bool(const Op&)>& wanted = nullptr) {
  const Graph lowered = rebuild(rebuild(graph, Module::of(graph).empty_lowered_copy({})));
  const Module& module = Module::of(lowered);
  int found = 0;
  for (int id = 0; id < module.size(); ++id) {
    const Op* op = as<Op>(module.node(id));
    found += op != nullptr && (!wanted || wanted(*op));
  }
  return found;
}

TEST(Decomposition, ABroadcastMaskSelectsWholeRows) {
  const Graph graph = program(R"(input x: f32[b, s, 8]
input mask: bool[b, s]
y = masked_select(x, expand_as(unsqueeze(mask, -1), x))
output y, dx = gradients([y], [x], [y]))");
  EXPECT_EQ(graph.outputs()[0].type.str(), "f32[8*_k0]");
  EXPECT_EQ(count<Scan>(graph), 1);
  EXPECT_EQ(count<Put>(graph), 1);
  EXPECT_EQ(count<Put>(graph, [](const Put& put) { return put.base.dtype() == i64; }), 1);
}

TEST(Decomposition, CrossEntropyBackwardReusesTheForwardSumsAndScattersNothing) {
  const Graph graph = program(R"(input x: bf16[n, v]
input label: i64[n]
loss = cross_entropy(x, label)
output loss, dx = gradients(loss, [x]))");
  EXPECT_EQ(count<Put>(graph), 0);
  EXPECT_EQ(count<Reduce>(graph, [](const Reduce& op) { return op.axes == std::vector{1}; }), 2);
}

TEST(Decomposition, NormsTakeThreeRowSumsForwardAndTwoBack) {
  const Graph graph = program(R"(input x: f32[n, d]
input w: f32[d]
input bias: f32[d]
input dy: f32[n, d]
y = layer_norm(x, [d], w, bias)
dx, dw, dbias = gradients([y], [x, w, bias], [dy])
output y, dx, dw, dbias)");
  EXPECT_EQ(count<Reduce>(graph, [](const Reduce& op) { return op.axes == std::vector{1}; }), 5);
  EXPECT_EQ(count<Reduce>(graph, [](const Reduce& op) { return op.axes == std::vector{0}; }), 2);
}

TEST(Decomposition, RunningStatisticsShareTheSumsOfBatchNorm) {
  const Graph graph = program(R"(input x: f32[n, c, h, w]
input old: f32[c]
mean, var = batch_norm_update_stats(x, old, old)
output y = batch_norm(x, training=true), mean, var)");
  EXPECT_EQ(count<Reduce>(graph), 3);
}

TEST(Decomposition, SmoothActivationsCallOneTranscendentalForBothDirections) {
  for (const std::string call : {"silu(x)", "gelu(x, \"tanh\")", "sigmoid(x)", "swiglu(x)"}) {
    const Graph graph =
        program("input x: f16[n, 8]\ny = " + call + "\noutput y, dx = gradients([y], [x], [y])");
    EXPECT_EQ(count<Map>(graph, [](const Map& map) { return is_expensive(map.op); }), 1) << call;
  }
}

TEST(Decomposition, AMatrixOperandFoldsTheBatchIntoRows) {
  const Graph graph = program("input x: f32[b, s, k]\ninput w: f32[n, k]\noutput y = linear(x, w)");
  EXPECT_EQ(count<Matmul>(graph, [](const Matmul& op) { return op.a.rank() == 2; }), 1);
}

TEST(Decomposition, TheGradientOfASplitIsOneConcat) {
  const std::string split = "input x: f32[b, 200 * d]\np = chunk(x, 200, 1)\n";
  const Graph every = program(split + "y = stack(p)\noutput dx = gradients(sum(sin(y)), x)\n");
  EXPECT_EQ(count<Concat>(every, [](const Concat& op) { return op.axis == 1; }), 1);
  // Neighbours that have no gradient share their zeros.
  const Graph two = program(split + "output dx = gradients(sum(p[7] * p[90]), x)");
  EXPECT_EQ(count<Concat>(two), 1);
  EXPECT_EQ(count<Concat>(two, [](const Concat& op) { return op.values.size() == 5; }), 1);
}

TEST(UnknownSizes, CannotChangeTheRankOrTheNumberOfResults) {
  const std::string input = "input x: f32[n, 1]\n";
  EXPECT_EQ(program(input + "output y = squeeze(x)").outputs()[0].type.str(), "f32[n]");
  EXPECT_THAT(error_of([&] { program(input + "y = split(x, 2)"); }),
              testing::HasSubstr(
                  "split: the number of pieces of size 2 in axis 0 of f32[n, 1] is unknown"));
  const std::vector<Tensor> three = {Tensor::from(std::vector{1.0, 2.0, 3.0}, f32, {3, 1})};
  EXPECT_THAT(
      error_of([&] { reference_outputs(program(input + "output y = squeeze(x, 0)"), three); }),
      testing::HasSubstr("squeeze: axis 0 of f32[3, 1] must have size 1"));
  const Graph chunks = program(input + "output last = chunk(x, 4)[3]");
  EXPECT_THAT(reference_outputs(chunks, three)[0].shape(), testing::ElementsAre(0, 1));
}

TEST(Dropout, MasksAreIndependentAcrossPositionsAndSeeds) {
  const Graph graph = program(R"(input seed: i64[]
ones = full([40000], 1, f64)
kept = dropout(ones, seed, 0.25) > 0
output alone = mean(cast(kept, f64)), neighbours = mean(cast(kept & roll(kept, 1), f64))
output seeds = mean(cast(kept & (dropout(ones, seed + 1, 0.25) > 0), f64)))");
  for (const double seed : {0.0, 1.0, -5.0}) {
    const std::vector<Tensor> shares =
        reference_outputs(graph, {Tensor::from({&seed, 1}, i64, {})});
    // Each share has a standard deviation of at most 0.0032.
    EXPECT_NEAR(shares[0].values()[0], 0.75, 0.01);
    EXPECT_NEAR(shares[1].values()[0], 0.75 * 0.75, 0.01);
    EXPECT_NEAR(shares[2].values()[0], 0.75 * 0.75, 0.01);
  }
}

}  // namespace
}  // namespace frit::test
