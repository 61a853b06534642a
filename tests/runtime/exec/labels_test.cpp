// The gradient of a class loss checks its labels, even where nothing reads the loss.

#include <gmock/gmock.h>

#include "tests/helpers/compiled.h"

namespace frit {
namespace {

Graph gradient_of(const std::string& loss) {
  return parse(
      "frit 1\ninput x: f32[n, c]\ninput label: i64[n]\n"
      "dx = gradients(" +
      loss + "(x, label, reduction=\"sum\"), [x])\noutput dx\n");
}

TEST(Labels, AGradientAloneReportsOneOutOfRange) {
  std::seed_seq seed{3};
  test::Random random(seed);
  const Tensor x = test::random_tensor(random, f32, {2, 37});
  const auto labels = [](double second) {
    return Tensor::from(std::vector{36., second}, i64, {2});
  };
  for (const Device device : test::devices()) {
    for (const std::string loss : {"cross_entropy", "nll_loss"}) {
      const test::Compiled compiled(gradient_of(loss), {.device = device});
      EXPECT_EQ(compiled.program().stats().kernels, 1);
      for (const int bad : {37, -1}) {
        EXPECT_THAT(test::error_of([&] { compiled.run({x, labels(bad)}); }),
                    testing::AllOf(testing::HasSubstr(loss + ": "),
                                   testing::HasSubstr("index " + std::to_string(bad))));
      }
      EXPECT_TRUE(compiled.matches_reference({x, labels(-100)}));
    }
  }
}

}  // namespace
}  // namespace frit
