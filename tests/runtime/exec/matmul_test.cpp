// Products whose operands and result lie in any layout: in place, as copies, and in batches.

#include <gtest/gtest.h>

#include "runtime/reference/reference.h"
#include "tests/helpers/compiled.h"

namespace frit {
namespace {

TEST(Matmul, GivesTheSameInEveryLayout) {
  const Graph graph = parse(R"(frit 1
input x: f32[a, b, m, k]
input y: f32[a, b, k, n]
input row: f32[b, n, k]
input flat: f32[a * b, k * n]
output plain = matmul(x, y)
output repeated = matmul(x, transpose(row, 1, 2))
output reshaped = matmul(x, reshape(flat, [a, b, k, n])))");
  std::seed_seq seed{4};
  test::Random random(seed);
  for (const Device device : test::devices()) {
    const Program products = compile(graph, {.device = device});
    for (int round = 0; round < (device == Device::cpu() ? 300 : 20); ++round) {
      std::array<int64_t, 5> sizes{};
      for (int64_t& size : sizes) size = random() % 16 == 0 ? 0 : 1 + random() % 3;
      const auto [a, b, m, k, n] = sizes;
      const auto placed = [&](const Tensor& dense) {
        return test::placed_on(device,
                               random() % 3 == 0 ? dense : test::strided_copy(random, dense));
      };
      std::vector<Tensor> dense;
      std::vector<Tensor> inputs;
      for (const Tensor::Sizes& shape :
           {Tensor::Sizes{a, b, m, k}, {a, b, k, n}, {b, n, k}, {a * b, k * n}})
        inputs.push_back(placed(dense.emplace_back(test::coarse_tensor(random, f32, shape))));
      RunOptions options;
      for (int i = 0; i < 3; ++i)
        options.outputs.push_back(placed(test::random_tensor(random, f32, {a, b, m, n})));

      const Outputs got = products.run(inputs, options);
      const Outputs wanted = reference::run(graph, dense);
      for (size_t i = 0; i < got.size(); ++i)
        ASSERT_EQ(got[i].values(), wanted[i].values()) << got.name(i) << " in round " << round;
    }
  }
}

}  // namespace
}  // namespace frit
