#include "frontend/ir/module.h"

#include <gmock/gmock.h>

#include <ctime>

#include "frit/control.h"
#include "frontend/primitives/primitives.h"
#include "fusion/rewrite/rebuild.h"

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
  EXPECT_TRUE(Module::of(g).sizes().requirements().empty());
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
  // One check for each product, and a few for its gradient where a name hides what was broadcast.
  EXPECT_EQ(Module::of(g).sizes().requirements().size(), 15 + 5);
  EXPECT_LT(std::clock() - start, 3 * CLOCKS_PER_SEC);
}

TEST(Module, GivesEverySliceThePlacesThatPythonWould) {
  Graph g;
  const Value x = g.input("x", f32, {"n"});
  // With two more inputs, a bound can also be a size of unknown sign.
  const Dim unknown = g.input("a", f32, {"a"}).size(0) - g.input("b", f32, {"b"}).size(0);
  const std::vector<std::optional<Dim>> bounds = {{}, -3, -1, 0, 1, 3, unknown, unknown + 1};
  for (const std::optional<Dim>& start : bounds) {
    for (const std::optional<Dim>& end : bounds) {
      const Dim length = slice(x, 0, start, end, 2).size(0);
      for (int point = 0; point < 6 * 13; ++point) {
        const int64_t n = point % 6;
        const auto value_of = [&](const Atom* symbol) {
          return symbol->name == "n" ? n : symbol->name == "a" ? point / 6 : 6;
        };
        const auto place = [&](Dim bound) {
          const int64_t at = evaluate(bound, value_of);
          return std::clamp<int64_t>(at < 0 ? at + n : at, 0, n);
        };
        int64_t count = 0;
        for (int64_t at = place(start.value_or(0)); at < place(end.value_or(n)); at += 2) ++count;
        ASSERT_EQ(evaluate(length, value_of), count) << length.str() << " at " << point;
      }
    }
  }
}

TEST(Module, KeepsTheSizesOfRepeatedSlicesSmall) {
  Graph g;
  const Value x = g.input("x", f32, {"n"});
  const auto after_50 = [&](const std::function<Value(Value)>& step) {
    Value y = x;
    for (int i = 0; i < 50; ++i) y = step(y);
    return y.size(0).str();
  };
  EXPECT_EQ(after_50([](Value y) { return slice(y, 0, 1) - slice(y, 0, 0, -1); }),
            "max(n - 50, 0)");
  EXPECT_EQ(after_50([](Value y) { return slice(y, 0, 1, -1); }), "max(n - 100, 0)");
  EXPECT_EQ(after_50([](Value y) { return slice(y, 0, -9); }), "min(n, 9)");
  EXPECT_EQ(after_50([](Value y) { return concat({slice(y, 0, 2), slice(y, 0, 0, 2)}, 0); }), "n");
  EXPECT_EQ(after_50([](Value y) { return concat({slice(y, 0, -2), slice(y, 0, 0, -2)}, 0); }),
            "n");
  EXPECT_TRUE(Module::of(g).sizes().requirements().empty());
}

TEST(Module, NamesASizeThatDoublesWithEachOp) {
  Graph g;
  Value y = g.input("x", f32, {"n"});
  int64_t wanted = 7;
  for (int i = 0; i < 100; ++i) {
    y = i % 2 == 0 ? pad(y, {0, y.size(0) / 3}) : slice(y, 0, y.size(0) / 5);
    wanted += i % 2 == 0 ? wanted / 3 : -(wanted / 5);
    ASSERT_LE(makeup_of(y.size(0)).weight, most_weight);
    ASSERT_EQ(evaluate(y.size(0), [](const Atom* /*n*/) { return 7; }), wanted);
  }
  g.output("y", y);
  const std::string listing = g.str();
  EXPECT_LT(listing.size(), 200'000);
  const Graph read = parse(listing);
  EXPECT_EQ(read.str(), listing);
  EXPECT_EQ(evaluate(read.outputs()[0].type.shape[0], [](const Atom* /*n*/) { return 7; }), wanted);
}

TEST(Module, ProvesAsMuchAmongManyFacts) {
  Graph g;
  const Dim n = "n";
  const Value x = g.input("x", f32, {n});
  for (int i = 0; i < 50; ++i) {
    const Value other = g.input(fmt::format("x{}", i), f32, {Dim::symbol(fmt::format("m{}", i))});
    window(other, 0, 0, n);
  }
  const Dim a = n / 2 + (n + 1) / 2;
  g.output("y", reshape(x, {a}) + x);
  const Facts& facts = Module::of(g).facts();
  EXPECT_TRUE(facts.same(a, n));
  EXPECT_NO_THROW(verify(g));
  EXPECT_TRUE(facts.can_differ(n, "m0"));
  EXPECT_TRUE(facts.can_differ(n, n + 1));
}

TEST(Module, StaysValidWhenTheProverNoLongerShowsWhatItDid) {
  Graph g;
  const Dim n = "n";
  const Value x = g.input("x", f32, {n});
  g.output("y", reshape(x, {n / 2 + (n + 1) / 2}) + x);
  const Facts& facts = Module::of(g).facts();
  const auto shows_for = [&](Dim m) { return facts.same(m / 2 + (m + 1) / 2, m); };
  ASSERT_TRUE(shows_for(n));
  // Questions that only isl can answer use up its budget.
  int asked = 0;
  while (asked < 1000 && shows_for(Dim::symbol(fmt::format("m{}", asked)))) ++asked;
  EXPECT_LT(asked, 1000);
  const Graph lowered = rebuild(g, Module::of(g).empty_lowered_copy({}));
  EXPECT_NO_THROW(verify(g));
  EXPECT_NO_THROW(verify(lowered));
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
