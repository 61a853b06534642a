#include "frontend/module.h"

#include <gmock/gmock.h>

#include <ctime>

#include "frit/control.h"
#include "frontend/rebuild.h"

namespace frit {
namespace {

using testing::ThrowsMessage;

TEST(Module, SharesEqualNodes) {
  Graph g;
  const Value x = g.input("x", f32, {"n"});
  EXPECT_TRUE(identical(exp(x) + 1, exp(x) + 1.0));
  EXPECT_FALSE(identical(x * 0.0, x * -0.0));
}

TEST(Module, IsFreedWithItsLastHandle) {
  std::weak_ptr<Module> module;
  Value kept;
  {
    Graph g;
    const Value x = g.input("x", f32, {"n"});
    const Value y = softmax(concat({x, cast(x, f16)}));
    g.output("y", y);
    kept = gradients({y}, {x}, {y})[0];
    module = Module::of(g).weak_from_this();
  }
  EXPECT_EQ(kept.type().str(), "f32[n]");
  kept = {};
  EXPECT_TRUE(module.expired());
}

TEST(Module, ForgetsAFailedOp) {
  Graph g;
  const Value a = g.input("a", f32, {"n", 3, 2});
  const Value b = g.input("b", f32, {"m", 4, 2});
  EXPECT_THAT(
      [&] { concat({a, b}, 2); },
      ThrowsMessage<Error>(
          "concat: cannot join f32[n, 3, 2] and f32[m, 4, 2] along axis 2: they differ in axis 1"));
  EXPECT_TRUE(Module::of(g).requirements().empty());
  EXPECT_FALSE(Module::of(g).facts().same(Dim("n"), Dim("m")));
}

TEST(Module, RefusesAnInputWhileARegionIsOpen) {
  Graph g;
  const Value flag = g.input("flag", boolean, {});
  const auto declares = [&](const Values& /*none*/) {
    return Values{g.input("x", f32, Shape(65, 1))};
  };
  EXPECT_THAT([&] { cond(flag, declares, declares); },
              ThrowsMessage<Error>("input: a tensor may have at most 64 axes, got 65"));
  g.output("y", ~flag);
  EXPECT_EQ(g.inputs().size(), 1);
}

// If isl is asked about every link of the chain, this takes many seconds.
TEST(Module, BroadcastsManyUnknownSizesQuickly) {
  const std::clock_t start = std::clock();
  Graph g;
  const Value first = g.input("x0", f32, {"n0"});
  Value y = first;
  for (int i = 1; i < 16; ++i)
    y = y * g.input(fmt::format("x{}", i), f32, {Dim::symbol(fmt::format("n{}", i))});
  g.output("dx", gradients(sum(y), {first})[0]);
  EXPECT_EQ(Module::of(g).requirements().size(), 15);
  EXPECT_LT(std::clock() - start, 3 * CLOCKS_PER_SEC);
}

TEST(Module, SettlesBroadcastsWhenLowered) {
  Graph g;
  const Value a = g.input("a", f32, {"n"});
  const Value b = g.input("b", f32, {"m"});
  const Value y = log_softmax(a * b);
  EXPECT_EQ(y.type().str(), "f32[broadcast(m, n)]");
  g.output("y", y);
  g.output("db", gradients({y}, {b}, {y})[0]);

  const Condition m_is_one = equal("m", 1);
  const Graph lowered = rebuild(g, Module::of(g).empty_lowered_copy({&m_is_one, 1}));
  verify(lowered);
  EXPECT_EQ(lowered.outputs()[0].type.str(), "f32[n]");
  EXPECT_EQ(lowered.outputs()[1].type.str(), "f32[1]");
}

}  // namespace
}  // namespace frit
