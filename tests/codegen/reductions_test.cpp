// Reductions that have partners, in rows that are cut into parts.

#include "fusion/kernel/reductions.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <limits>

#include "runtime/backend.h"
#include "tests/helpers/compiled.h"

namespace frit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;

constexpr int64_t length = 70'000;

// The first position of the largest element, for the operands (element, position).
Reduction first_largest() {
  using Kind = Formula::Kind;
  const auto if_largest = [](const Formula& x, const Formula& position) {
    const Formula wins{.kind = Kind::map,
                       .op = ScalarOp::eq,
                       .operands = {x, {.kind = Kind::whole, .name = "max"}}};
    const Formula never{.kind = Kind::number, .number = std::numeric_limits<int64_t>::max()};
    return Formula{.kind = Kind::map, .op = ScalarOp::select, .operands = {wins, position, never}};
  };
  return {.name = "argmax",
          .combiner = Combiner::min,
          .partners = {"max"},
          .term = if_largest({Kind::operand}, {.kind = Kind::operand, .position = 1}),
          .moved = if_largest({.kind = Kind::part, .name = "max"},
                              {.kind = Kind::part, .name = "argmax"})};
}

TEST(Reductions, ANewRowNeedsNothingFromTheBackEnds) {
  static const Reduction row = first_largest();
  const Dim n = "n";
  const Dim i = index_symbol("i");
  const Dim r = index_symbol("r");
  KernelBuilder builder({.name = "argmax",
                         .axes = {{i, 3}, {r, n, true}},
                         .buffers = {{"x", f32, {3, n}}, {"y", i64, {3}, true}},
                         .sizes = {n}});
  const int x = builder.add({.opcode = Opcode::load, .dtype = f32, .size = i * n + r, .buffer = 0});
  builder.add({.opcode = Opcode::store,
               .dtype = i64,
               .operands = {add_reduction(builder, row, {x, builder.index(r)}, i64)},
               .size = i,
               .buffer = 1,
               .per_row = true});
  const auto kernel = std::make_shared<const Kernel>(builder.kernel());
  EXPECT_EQ(schedule(*kernel).passes.size(), 1);

  std::vector<double> values(3 * length, -1);
  values[length - 1] = values[length + 40'000] = values[length + 60'000] = 2;
  values[5] = 1;
  for (const Device device : test::devices()) {
    std::atomic<int64_t> compiles = 0;
    const auto variants = backend_for(device).prepare(kernel, "", compiles);
    const Tensor input = Tensor::from(values, f32, {3, length}).to(device);
    const Tensor output = Tensor::empty(i64, {3}, device);
    const std::array<BufferArgument, 2> buffers{{{input.data()}, {output.data()}}};
    std::string variant;
    variants->launch({kernel, std::array{length}, buffers, true, nullptr, &variant});
    EXPECT_THAT(variant, HasSubstr("split"));
    EXPECT_THAT(output.values(), ElementsAre(length - 1, 40'000, 0)) << device.str();
  }
}

TEST(Reductions, ASumOfExponentialsInPartsAgreesWithTwoPassesOnInfinities) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Graph graph =
      parse("frit 1\ninput x: f32[m, n]\noutput y = sum(exp(x - max(x, 1, true)), 1)");
  std::vector<double> values(4 * length, -infinity);
  values[length - 1] = values[length / 2] = 3;
  values[2 * length + 9] = infinity;
  std::fill_n(values.end() - length, length, std::numeric_limits<float>::lowest());
  for (const Device device : test::devices()) {
    std::vector<StepTime> steps;
    const Tensor x = Tensor::from(values, f32, {4, length}).to(device);
    EXPECT_THAT(compile(graph, {.device = device}).run({x}, {.profile = &steps})[0].values(),
                ElementsAre(2, IsNan(), IsNan(), length))
        << device.str();
    EXPECT_THAT(steps.at(0).variant, HasSubstr("split"));
  }
}

}  // namespace
}  // namespace frit
