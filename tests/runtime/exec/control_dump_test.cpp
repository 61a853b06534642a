// What the dump shows of loops, and how the reference judges them.

#include <gmock/gmock.h>

#include <regex>
#include <set>

#include "runtime/dump/contents.h"
#include "runtime/exec/executable.h"
#include "runtime/reference/compare.h"
#include "tests/helpers/compiled.h"

namespace frit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// The state has another number of rows in each iteration.
const std::string growing = R"(frit 1
input x: f32[n, 16]
input w: f32[16]
y, i = while_loop(fn(y, i) { return i < 3 }, fn(y, i) {
  return softmax(tanh(concat([y, x])) * w), i + 1
}, [x, 0])
loss = sum(y * y)
output loss
)";

Files dump_of(const std::string& text) {
  const Program program = compile(parse(text));
  Contents contents;
  Executable::of(program).dump("", contents);
  for (const auto& [folder, code] : contents.listings()) {
    for (const auto& [name, listing] : code->dump()) contents.add_file(folder + name, listing);
  }
  return std::move(contents).finish({}).files;
}

std::multiset<std::string> matches(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), {}};
}

size_t launches(const std::string& plan) { return matches(plan, "(launch) ").size(); }

TEST(ControlDump, PoppedValuesHaveTheShapesThatWerePushed) {
  const std::string listing =
      dump_of(growing + "dx, dw = gradients(loss, [x, w])\noutput dx, dw").at("2-simplify.frit");
  const std::string forward = listing.substr(0, listing.find("running=v"));
  const std::string body = forward.substr(forward.find("region("));
  std::multiset<std::string> pushed;
  for (const std::string& name : matches(body, R"(output pushed\w* = (\w+))")) {
    EXPECT_THAT(name, testing::AllOf(testing::Ne("x"), testing::Ne("w"))) << "unchanged values";
    pushed.merge(matches(body, " " + name + R"(: (\w+\[.*\]) =)"));
  }
  EXPECT_EQ(matches(listing, R"(: (\w+\[.*\]) = get_element)"), pushed) << listing;
  EXPECT_THAT(pushed, testing::Contains(testing::ContainsRegex(R"(f32\[_k[0-9]+ \+ n, )")));
  // Neither w nor the integer counter is among them.
  EXPECT_THAT(pushed, testing::Each(HasSubstr("_k")));
}

TEST(ControlDump, BodiesFuseAsTheSameCodeDoesOutsideALoop) {
  Files looped = dump_of(growing + "dx, dw = gradients(loss, [x, w])\noutput dx, dw");
  const Vjp straight = compile_vjp(parse(R"(frit 1
    input y: f32[m, 16]
    input x: f32[n, 16]
    input w: f32[16]
    output next = softmax(tanh(concat([y, x])) * w))"),
                                   {"y", "x", "w"});
  // The loop has one more kernel for its counter, and one for the running total of dw.
  EXPECT_LE(launches(looped.at("region0/plan.txt")) + launches(looped.at("region1/plan.txt")),
            straight.stats().kernels + 2)
      << looped.at("region0/plan.txt") << looped.at("region1/plan.txt");
}

TEST(ControlDump, NoGradientNoStack) {
  for (const auto& [name, text] : dump_of(growing)) {
    if (name.starts_with("kernels/")) continue;
    for (const char* word : {"pushed", "collected", "array("})
      EXPECT_THAT(text, Not(HasSubstr(word))) << name;
  }
}

TEST(ControlDump, EveryListingOfAPairReadsBack) {
  const auto folder = std::filesystem::path(testing::TempDir()) / fmt::format("pair{}", getpid());
  compile_vjp(parse(growing), {"x", "w"}).dump(folder);
  EXPECT_THAT(load(folder / "backward/graph.frit").str(), HasSubstr(": array(f32["));
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (file.path().extension() != ".frit") continue;
    EXPECT_THAT(load(file).str(), HasSubstr("loop(region(")) << file;
  }
  EXPECT_THAT(test::error_of([&] { compile(load(folder / "backward/graph.frit")); }),
              HasSubstr("a call passes only tensors, not array("));
  std::filesystem::remove_all(folder);
}

TEST(ControlReference, ABroadcastMattersOnlyWhereItRuns) {
  const Graph graph = parse(R"(frit 1
    input x: f32[n]
    input y: f32[m]
    z = cond(sum(x) > 0, fn() { return x * y }, fn() { return x * 2 })
    output z, dx = gradients(sum(z), x))");
  const test::Compiled compiled(graph, {});
  const auto given = [](double x, int64_t m) {
    return std::vector{Tensor::from(std::vector(2, x), f32, {2}),
                       Tensor::from(std::vector(m, 3.0), f32, {m})};
  };
  EXPECT_THAT(compiled.run(given(-1, 3))[0].values(), ElementsAre(-2, -2));
  for (const auto& fine : {given(-1, 3), given(1, 1), given(1, 2)})
    EXPECT_TRUE(compiled.matches_reference(fine));
  const auto refusal = HasSubstr("mul: cannot broadcast [2] with [3]");
  EXPECT_THAT(test::error_of([&] { compiled.run(given(1, 3)); }), refusal);
  EXPECT_THAT(test::error_of([&] { reference::run(graph, given(1, 3)); }), refusal);
}

TEST(ControlReference, BoundsCoverAnIterationThatRoundingCouldAdd) {
  const auto error_until = [](const std::string& limit) {
    const Graph graph = parse("frit 1\ninput x: f32[]\noutput y = while_loop(fn(y) { return y < " +
                              limit + " }, fn(y) { return y + 0.1 }, x)");
    return reference::estimate(graph, {Tensor::from(std::vector{0.0}, f32, {})})[0].error.real(0);
  };
  EXPECT_THAT(error_until("0.95"), testing::AllOf(testing::Gt(1e-7), testing::Lt(1e-6)));
  EXPECT_NEAR(error_until("1.0"), 0.1, 1e-5);
}

}  // namespace
}  // namespace frit
