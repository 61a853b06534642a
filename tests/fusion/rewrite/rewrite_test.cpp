#include "fusion/rewrite/driver.h"

#include <gmock/gmock.h>

#include "frontend/primitives/primitives.h"
#include "fusion/rewrite/rebuild.h"
#include "fusion/rewrite/simplify.h"
#include "tests/helpers/programs.h"

namespace frit {
namespace {

using End = RewriteReport::End;
using testing::ElementsAre;

Graph lowered(const std::string& body) {
  const Graph graph = parse("frit 1\ninput x: f32[n]\n" + body);
  return rebuild(graph, Module::of(graph).empty_lowered_copy({}));
}

const Rule<Value> add_to_mul{"add_to_mul", [](Value v) -> std::optional<Value> {
                               const Map* sum = as_map(v, ScalarOp::add);
                               if (sum == nullptr || !identical(sum->operands[0], sum->operands[1]))
                                 return {};
                               return sum->operands[0] * 2;
                             }};
const Rule<Value> mul_to_add{"mul_to_add", [](Value v) -> std::optional<Value> {
                               const Map* product = as_map(v, ScalarOp::mul);
                               if (product == nullptr) return {};
                               return product->operands[0] + product->operands[0];
                             }};
// Each firing leaves a new `abs` inside its result, for the next sweep.
const Rule<Value> grow{"grow", [](Value v) -> std::optional<Value> {
                         if (as_map(v, ScalarOp::abs) == nullptr) return {};
                         return -(-v);
                       }};
const Rule<Value> once{"once", [](Value v) -> std::optional<Value> {
                         const Map* op = as_map(v, ScalarOp::sub);
                         if (op == nullptr) return {};
                         return op->operands[0] + -op->operands[1];
                       }};

std::vector<double> result_of(const Graph& graph) {
  verify(graph);
  return test::reference_outputs(graph, {Tensor::from(std::vector{-3.0, 5.0}, f32, {2})})[0]
      .values();
}

TEST(Rewrite, StopsRulesThatUndoEachOtherWithinASweep) {
  Graph graph = lowered("a = x - 1\noutput y = a + a");
  const RewriteReport report =
      rewrite(graph, 4, std::vector{once, add_to_mul, mul_to_add}, {.rewrites_per_node = 25});
  EXPECT_EQ(report.end, End::rewrite_limit);
  EXPECT_EQ(report.sweeps, 1);
  EXPECT_EQ(report.rewrites, 100);
  EXPECT_THAT(report.restless, ElementsAre("add_to_mul", "mul_to_add"));
  EXPECT_THAT(report.str(), testing::HasSubstr("still firing: add_to_mul, mul_to_add"));
  EXPECT_THAT(result_of(graph), ElementsAre(-8, 8));
}

TEST(Rewrite, StopsARuleThatFiresInEverySweep) {
  Graph graph = lowered("output y = abs(x - 1)");
  const RewriteReport report = rewrite(graph, 4, std::vector{once, grow}, {});
  EXPECT_EQ(report.end, End::sweep_limit);
  EXPECT_EQ(report.sweeps, 10);
  EXPECT_THAT(report.restless, ElementsAre("grow"));
  EXPECT_THAT(result_of(graph), ElementsAre(4, 4));
}

void expect_simplifies(const std::string& from, const std::string& to) {
  Graph graph = lowered("output y = " + from);
  EXPECT_EQ(simplify(graph, {}).end, End::converged) << from;
  Graph wanted = lowered("output y = " + to);
  EXPECT_EQ(graph.str(false), rebuild(wanted).str(false)) << from;
}

TEST(Simplify, RemovesWhatDoesNothing) {
  expect_simplifies("exp(-(-(x * 1)) / 1 - 0.0)", "exp(x)");
  expect_simplifies("exp(view(unsqueeze(x, 0), [-1]))", "exp(x)");
  expect_simplifies("exp(cast(cast(x, f64), f32))", "exp(x)");
  expect_simplifies("exp(broadcast_to(x, [3, n]))", "broadcast_to(exp(x), [3, n])");
  expect_simplifies("window(concat([exp(x), x]), 0, 0, n)", "exp(x)");
}

TEST(Simplify, KeepsWhatMattersForSpecialValues) {
  for (const char* kept : {"x * 0", "x - x", "x / x", "x + 0", "cast(cast(x, bf16), f32)",
                           "cast(cast(x, i64), f32)"}) {
    expect_simplifies(kept, kept);
  }
}

TEST(Simplify, LimitsLeaveAWorkingProgram) {
  const Graph graph = parse("frit 1\ninput x: f32[n]\noutput y = sum(unsqueeze(-(-x) * 1, 1), 1)");
  for (const RewriteLimits limits :
       {RewriteLimits{0, 100}, RewriteLimits{10, 0}, RewriteLimits{1, 1}}) {
    const Outputs out = compile(graph, {.rewrite_limits = limits})
                            .run({Tensor::from(std::vector{-3.0, 5.0}, f32, {2})});
    EXPECT_THAT(out["y"].values(), ElementsAre(-3, 5));
  }
}

}  // namespace
}  // namespace frit
