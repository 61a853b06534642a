// Each kind of kernel, on both sides of each size at which a back end changes its variant.

#include <set>

#include "runtime/executable.h"
#include "tests/support/compiled.h"

namespace frit {
namespace {

using Sizes = Tensor::Sizes;

const std::vector<Sizes> matrices = {
    {0, 5},   {5, 0},   {1, 1},   {70, 2},   {70, 5},   {70, 6},   {3, 7},     {17, 8},
    {33, 17}, {9, 128}, {9, 129}, {300, 40}, {5, 1031}, {3, 4097}, {2, 50257}, {1, 131073}};
const std::vector<Sizes> blocks = {{2, 0, 3},   {0, 2, 3},    {2, 3, 0},    {1, 1, 1},    {3, 5, 7},
                                   {2, 130, 3}, {2, 130, 17}, {2, 3, 1025}, {1, 4100, 33}};

// Every input has the shape of the first, or its last axes.
void sweep(const std::string& body, const std::vector<Sizes>& shapes,
           const std::set<std::string>& on_cpu = {}) {
  const Graph graph = parse("frit 1\n" + body);
  for (const Device device : test::devices()) {
    const test::Compiled compiled(graph, {.device = device});
    std::seed_seq seed{1};
    test::Random random(seed);
    std::vector<StepTime> steps;
    for (const Sizes& shape : shapes) {
      for (const bool strided : {false, true}) {
        std::vector<Tensor> inputs;
        for (const Port& port : graph.inputs()) {
          const Tensor dense = test::random_tensor(
              random, port.type.dtype, Sizes(shape.end() - port.type.shape.size(), shape.end()));
          inputs.push_back(strided ? test::strided_copy(random, dense) : dense);
        }
        if (strided && inputs[0].numel() > 20000) continue;
        EXPECT_TRUE(compiled.matches_reference(inputs))
            << device.str() << " " << inputs[0].str() << (strided ? " strided" : "");
        if (device == Device::cpu()) compiled.program().run(inputs, {.profile = &steps});
      }
    }
    EXPECT_EQ(compiled.program().stats().graph_compiles, 1);
    EXPECT_EQ(compiled.program().stats().specializations, 0);
    std::set<std::string> used;
    for (const StepTime& step : steps) used.insert(step.variant);
    for (const std::string& variant : on_cpu)
      EXPECT_TRUE(device != Device::cpu() || used.contains(variant)) << variant;
  }
}

const std::set<std::string> all = {"tiny", "short", "resident", "split", "general"};

TEST(Variants, Pointwise) {
  sweep("input x: f32[m, n]\ninput b: f32[n]\noutput y = tanh(x + b) * x", matrices,
        {"tiny", "short", "resident", "general"});
}

TEST(Variants, Transpose) {
  sweep("input x: f32[m, n]\noutput y = transpose(x, 0, 1) + 1", matrices);
}

TEST(Variants, TransposeOfOuterAndInnerAxes) {
  sweep(
      "input x: bf16[a, b, c]\ninput k: bool[a, b, c]\noutput y = permute(where(k, x, 2), [2, 1, "
      "0])",
      {{300, 2, 70}, {9, 3, 130}, {65, 1, 1}});
}

TEST(Variants, SoftmaxAndItsGradient) {
  sweep(
      "input x: f32[m, n]\ninput dy: f32[m, n]\ny = softmax(x)\ndx = gradients([y], [x], "
      "[dy])\noutput y, dx",
      matrices, all);
}

TEST(Variants, SoftmaxOnAMiddleAxis) {
  sweep("input x: f32[a, b, c]\noutput y = softmax(x, axis=1)", blocks,
        {"tiny", "resident", "split", "general"});
}

TEST(Variants, HalfPrecision) {
  sweep("input x: bf16[m, n]\noutput y = log_softmax(x)", matrices, all);
}

TEST(Variants, Variance) { sweep("input x: f32[m, n]\noutput y = var(x + 100, 1)", matrices, all); }

TEST(Variants, ColumnAccumulators) {
  sweep(R"(input x: f32[m, n]
input dy: f32[m, n]
input w: f32[n]
y = x * rsqrt(mean(x * x, -1, keepdims=true) + 0.001) * w
dx, dw = gradients([y], [x, w], [dy])
output dx, dw)",
        matrices);
}

TEST(Variants, ReductionsOverAnyAxes) {
  sweep(
      "input x: f32[a, b, c]\noutput p = sum(x, [0, 2])\noutput q = sum(x, [0, 1])\noutput r = "
      "sum(x)",
      blocks);
}

TEST(Variants, Scans) {
  sweep("input x: f32[m, n]\ninput k: i32[m, n]\noutput y = cumsum(x, 1)\noutput z = cumsum(k, 0)",
        matrices);
}

#ifdef __x86_64__
TEST(Variants, FollowTheTargetsVectorWidth) {
  const Graph graph =
      parse("frit 1\ninput x: f32[m, n]\noutput y = softmax(x)\noutput t = transpose(x, 0, 1)");
  const test::Compiled narrow(graph, {.arch = "x86-64"});
  std::seed_seq seed{4};
  test::Random random(seed);
  for (const Sizes& shape : matrices)
    EXPECT_TRUE(narrow.matches_reference({test::random_tensor(random, f32, shape)}));

  const Program wide = compile(graph, {.arch = "skylake-avx512"});
  const std::vector inputs = {Tensor::empty(f32, {0, 0})};
  for (const auto& [name, text] :
       Executable::of(wide).specialization_for(inputs)->forward.kernels[0]->dump()) {
    if (!name.ends_with(".s")) continue;
    EXPECT_NE(text.find("%zmm"), std::string::npos) << name;
    EXPECT_EQ(text.find("call"), std::string::npos) << name;
  }
}
#endif

TEST(Variants, ComparisonsOfAnIndex) {
  const test::Compiled masks(parse(R"(frit 1
input k: i64[m, 1]
input x: f32[n]
column = arange(n)
gathered = unsqueeze(index_select(arange(n) * 2, 0, squeeze(k, 1) % n), 1)
output same = column == k
output before = 3 - column < k
output after = gathered <= column)"),
                             {});
  Tensor k = Tensor::empty(i64, {7, 1});
  std::ranges::copy(
      std::array<int64_t, 7>{INT64_MIN, -5, 0, 17, (int64_t{1} << 32) + 2, 299, INT64_MAX},
      k.elements<int64_t>().begin());
  std::seed_seq seed{2};
  test::Random random(seed);
  for (const int n : {20, 300})
    EXPECT_TRUE(masks.matches_reference({k, test::random_tensor(random, f32, {n})}));
}

TEST(Variants, SmallProducts) {
  const test::Compiled products(parse(R"(frit 1
input a: f32[t, m, k]
input b: f32[t, k, n]
input c: f32[n, k]
output plain = a @ b
output flipped = linear(a, c)
output summed = transpose(a, 1, 2) @ (a @ b))"),
                                {});
  std::seed_seq seed{2};
  test::Random random(seed);
  for (const auto [t, m, k, n] : {std::array{1, 1, 1, 8},
                                  {3, 7, 5, 24},
                                  {1, 64, 64, 64},
                                  {1, 9, 65, 64},
                                  {5, 1001, 8, 16},
                                  {2, 70, 3, 12}}) {
    const auto make = [&](const Sizes& shape) { return test::random_tensor(random, f32, shape); };
    EXPECT_TRUE(products.matches_reference({make({t, m, k}), make({t, k, n}), make({n, k})}))
        << m << " " << k << " " << n;
  }
}

TEST(Variants, Compaction) {
  sweep(
      "input x: f32[m, n]\ny = masked_select(x, x > 0)\ndx = gradients(sum(y * y), [x])\noutput y, "
      "dx",
      matrices);
}

}  // namespace
}  // namespace frit
