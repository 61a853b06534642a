// The transformations and saved functions, as a C++ program uses them.

#include <gmock/gmock.h>
#include <unistd.h>

#include "frit/frit.h"
#include "tests/helpers/programs.h"

namespace frit {
namespace {

using testing::ElementsAre;

Tensor matrix(std::vector<double> values, Tensor::Sizes shape) {
  return Tensor::from(values, f32, std::move(shape));
}

TEST(Functions, AreTransformedSavedAndRunAtAnySize) {
  Graph graph;
  const Value w = graph.input("w", f32, {"k"});
  const Value xs = graph.input("xs", f32, {"n", "k"});
  const Value twin = graph.input("twin", f32, {"j"});
  const auto doubled = [](const Values& /*operands*/, const Values& dy) {
    return Values{2 * dy[0]};
  };
  const auto slope = [&](const Values& row) {
    const Value x = custom_vjp([](const Values& same) { return same; }, doubled, row)[0];
    return gradients(
        checkpoint(graph, [&](const Values& /*none*/) { return Values{sum(x * x * w)}; })[0], row);
  };
  graph.output("slopes", vmap(graph, slope, {xs})[0]);
  const auto step = [](const Values& total, const Values& row) {
    return Values(2, total[0] + row[0]);
  };
  graph.output("totals", scan(graph, step, {w}, {xs}, {.reverse = true})[1]);
  graph.output("change", jvp({sum(w * w)}, {w}, {ones_like(w)})[0] + sum(twin));

  const std::filesystem::path folder =
      testing::TempDir() + "frit_function_" + std::to_string(getpid());
  const Tensor weights = matrix({1, 10}, {2});
  save({graph, {{"w", weights}, {"twin", weights}}, "a note"}, folder);
  const Function loaded = load_function(folder);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 2);
  EXPECT_THAT(test::error_of([&] { save({graph, {{"xs", weights}}}, folder); }),
              testing::HasSubstr("input xs: expected f32[n, k], but its constant is f32[2]"));
  std::filesystem::remove_all(folder);
  EXPECT_EQ(loaded.note, "a note");

  const BoundProgram program(loaded);
  const Outputs outputs = program.run({matrix({1, 2, 3, 4}, {2, 2})});
  EXPECT_THAT(outputs["slopes"].values(), ElementsAre(4, 80, 12, 160));
  EXPECT_THAT(outputs["totals"].values(), ElementsAre(5, 16, 4, 14));
  EXPECT_THAT(outputs["change"].values(), ElementsAre(33));
  EXPECT_THAT(program.run({matrix({0, 1}, {1, 2})})["slopes"].values(), ElementsAre(0, 40));
  EXPECT_THAT(test::error_of([&] { program.run({}); }), testing::HasSubstr("takes 1 tensors"));
}

}  // namespace
}  // namespace frit
