// The reference's error bounds, over every op and its gradient: wide enough for a program that
// rounds each op, and narrow enough to mean something.

#include <gtest/gtest.h>

#include "runtime/reference/compare.h"
#include "tests/frontend/ops/table.h"
#include "tests/helpers/programs.h"

namespace frit::test {
namespace {

// Calls `visit` for each case that takes `dtype`.
void for_each_run(DType dtype, Fill fill,
                  const std::function<void(const Graph&, const std::vector<Tensor>&)>& visit) {
  for (const Case& each : op_cases()) {
    SCOPED_TRACE(each.line);
    const SizeValues sizes = each.sizes()[0];
    Graph graph;
    if (error_of([&] { graph = each.build(dtype, Form::fixed, sizes, 1).graph; }) != "no error")
      continue;
    std::seed_seq seed(each.expression.begin(), each.expression.end());
    Random random(seed);
    visit(graph, each.draw(random, dtype, sizes, fill));
  }
}

TEST(ErrorBounds, HoldWhenEachOpRounds) {
  for (const DType dtype : {f16, bf16, f32}) {
    for (const Fill fill : {Fill::random, Fill::coarse, Fill::special}) {
      for_each_run(dtype, fill, [&](const Graph& graph, const std::vector<Tensor>& inputs) {
        const Outputs rounded = reference::run(graph, inputs, {.round_each_op = true});
        for (const reference::Comparison& verdict : reference::check(graph, inputs, rounded)) {
          EXPECT_TRUE(verdict.agrees) << name_of(dtype) << ' ' << verdict.summary;
        }
      });
    }
  }
}

TEST(ErrorBounds, CatchMostErrorsOfOnePartInTenThousand) {
  int64_t planted = 0;
  int64_t caught = 0;
  for_each_run(f32, Fill::random, [&](const Graph& graph, const std::vector<Tensor>& inputs) {
    for (const reference::Estimate& wanted : reference::estimate(graph, inputs)) {
      if (wanted.value.dtype() != f32) continue;
      std::vector<double> values = wanted.value.tensor(f64).values();
      for (double& value : values) {
        planted += static_cast<int64_t>(std::isnormal(value));
        value *= 1 + 1e-4;
      }
      caught += reference::compare(Tensor::from(values, f32, wanted.value.shape()), wanted).wrong;
    }
  });
  EXPECT_GT(caught, planted * 95 / 100);
}

}  // namespace
}  // namespace frit::test
