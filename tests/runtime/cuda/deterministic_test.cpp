// Colliding scatters under RunOptions::deterministic, against a plain loop over their indices.

#include "tests/runtime/cuda/harness.h"

namespace frit::test {
namespace {

using testing::HasSubstr;

constexpr auto added_rows = R"(
input x: f32[v, n]
input index: i64[m]
input rows: f32[m, n]
output y = index_put(x, [index], rows, accumulate=true))";

class Deterministic : public testing::Test {
 protected:
  void TearDown() override { reverse(false); }

  static void reverse(bool reversed) {
    synchronize(gpu());
    if (standin::probe() != nullptr) standin::probe()->reverse_order(reversed ? 1 : 0);
  }

  static std::vector<double> run(const OnGpu& program, const std::vector<Tensor>& inputs,
                                 bool reversed,
                                 const RunOptions& options = {.deterministic = true}) {
    reverse(reversed);
    std::vector<Tensor> placed;
    placed.reserve(inputs.size());
    for (const Tensor& input : inputs) placed.push_back(placed_on(gpu(), input));
    return program.program.run(placed, options)[0].values();
  }

  // The inputs are a target, the row of it for each source row, and those rows.
  template <class Merge>
  static std::vector<double> in_order(const std::vector<Tensor>& inputs, Merge merge) {
    std::vector<double> result = inputs[0].values();
    const std::vector<double> index = inputs[1].values();
    const std::vector<double> source = inputs[2].values();
    for (size_t at = 0; at < source.size(); ++at) {
      const size_t width = source.size() / index.size();
      double& element = result[static_cast<size_t>(index[at / width]) * width + at % width];
      element = merge(static_cast<float>(element), static_cast<float>(source[at]));
    }
    return result;
  }
};

TEST_F(Deterministic, IsNeededWhereThreadsComeInAnotherOrder) {
  OnGpu program(added_rows);
  if (standin::probe() == nullptr) GTEST_SKIP() << "only the stand-in's order can be chosen";
  const auto inputs = program.inputs({{5, 12}, {500}, {500, 12}});
  EXPECT_NE(run(program, inputs, false, {}), run(program, inputs, true, {}));
}

TEST_F(Deterministic, RowsAreAddedInTheOrderOfTheirIndices) {
  OnGpu program(added_rows);
  for (const auto& [m, v, n] : {std::array<int64_t, 3>{500, 5, 12},
                                {1, 1, 1},
                                {0, 3, 4},
                                {7, 3, 0},
                                {2048, 900, 3},
                                {2049, 40, 3},
                                {8200, 700, 3}}) {
    const auto inputs = program.inputs({{v, n}, {m}, {m, n}}, v);
    for (const bool reversed : {false, true})
      EXPECT_EQ(run(program, inputs, reversed), in_order(inputs, std::plus())) << m;
  }
}

TEST_F(Deterministic, TheTargetMayHaveStrides) {
  OnGpu program(added_rows);
  std::vector<Tensor> inputs = program.inputs({{5, 6}, {300}, {300, 6}});
  inputs[2] = strided_copy(program.random, inputs[2]);
  const Tensor output = placed_on(gpu(), strided_copy(program.random, inputs[0]));
  EXPECT_EQ(run(program, inputs, true, {.outputs = {output}, .deterministic = true}),
            in_order(inputs, std::plus()));
}

TEST_F(Deterministic, TheLastOverwriteWins) {
  for (const char* dtype : {"bf16", "i64", "bool"}) {
    OnGpu program(std::string("input x: ") + dtype + "[v]\ninput index: i64[m]\ninput source: " +
                  dtype + "[m]\noutput y = scatter(x, 0, index, source)");
    const auto inputs = program.inputs({{60}, {1500}, {1500}}, 50);
    EXPECT_EQ(run(program, inputs, true), in_order(inputs, [](float, float last) { return last; }));
  }
}

TEST_F(Deterministic, HalvesAreSummedInF32) {
  OnGpu program(
      "input x: bf16[v]\ninput index: i64[m]\ninput source: bf16[m]\n"
      "output y = scatter_add(x, 0, index, source)");
  const auto inputs = program.inputs({{5}, {1500}, {1500}});
  EXPECT_EQ(run(program, inputs, true),
            Tensor::from(in_order(inputs, std::plus()), bf16, {5}).values());
}

TEST_F(Deterministic, AnEmbeddingsGradientSkipsItsPadding) {
  OnGpu program(R"(
input table: f32[v, n]
input index: i64[b, s]
input dy: f32[b, s, n]
output d = gradients([embedding(index, table, padding_idx=2)], [table], [dy]))");
  std::vector<Tensor> inputs = program.inputs({{5, 8}, {3, 200}, {3, 200, 8}});
  std::ranges::fill(inputs[0].elements<float>(), 0);
  std::vector<double> wanted = in_order(inputs, std::plus());
  std::fill_n(wanted.begin() + 16, 8, 0);
  EXPECT_EQ(run(program, inputs, true), wanted);
}

TEST_F(Deterministic, ABadIndexIsStillAnError) {
  OnGpu program(added_rows);
  const auto inputs = program.inputs({{5, 12}, {50}, {50, 12}});
  inputs[1].elements<int64_t>()[20] = 5;
  EXPECT_THAT(error_of([&] { run(program, inputs, false); }), HasSubstr("index_put"));
}

}  // namespace
}  // namespace frit::test
