// Functions and regions in the text form.

#include <gmock/gmock.h>

#include "frontend/text/printer.h"
#include "runtime/reference/reference.h"
#include "tests/helpers/programs.h"

namespace frit {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

Graph program(const std::string& body) {
  return parse("frit 1\ninput x: f32[n]\n" + body, "t.frit");
}

std::vector<double> result(const Graph& graph) {
  return reference::run(graph, {Tensor::from(std::vector{1.0, 2.0}, f32, {2})})[0].values();
}

TEST(Blocks, NamesInAFunctionAreItsOwn) {
  EXPECT_THAT(result(program(R"(
    k = 3
    y, i = while_loop(fn(x, i) { return i < n }, fn(x, i) {
      # A comment, with a } in it.
      k = k * 2
      x = concat([x,
                  x * k])

      return [x, i + 1]
    }, [x, 0],)
    output z = y + k + sum(x) * cond(i == 2, fn() { return 100.0 }, fn() { return 0.0 }))")),
              ElementsAre(304, 305, 309, 315, 309, 315, 339, 375));
}

TEST(Blocks, AFunctionMayTakeGradients) {
  EXPECT_THAT(result(program(R"(
    output y = while_loop(fn(y) { return sum(y) > 1 }, fn(y) {
      return y - gradients(sum(y * y), y) / 4
    }, x))")),
              ElementsAre(0.25, 0.5));
}

TEST(Blocks, ARegionIsPrintedAsItIsWritten) {
  const std::string listing = R"(v3 = loop(region(
    step _k0,
    y: f32[_k1] = x,
    n as n_: f32[n] = x) {
  require _k1 >= 1
  v0: i64[] = from_size(_k0)
  v1: f32[_k1 + n] = concat([y, n_])
  v2: f32[_k1 + n] = sin(v1)
  output y = v1
  output seen = v0
  output waves = v2
}, count=n)
v4: array(i64[]) = collected(v3, "seen")
size _k2
v5: i64[_k2] = join_array(v4, 0, true, [_k2], binds=[_k2])
output steps = v5
)";
  const Graph graph = parse("frit 1\ninput x: f32[n]\n" + listing);
  EXPECT_EQ(graph.str(false), "frit 1\ninput x: f32[n]\n" + listing);
  EXPECT_THAT(result(graph), ElementsAre(0, 1));
}

TEST(Blocks, NestedGradientsReadBackWithTheirMeaning) {
  const Graph graph = program(R"(
    y, i = while_loop(fn(y, i) { return i < 3 }, fn(y, i) {
      kept = masked_select(y, y > 0.3)
      z, j = while_loop(fn(z, j) { return j < i }, fn(z, j) {
        return cond(j == 0, fn() { return concat([z, x]) }, fn() { return sin(z) * sum(x) }), j + 1
      }, [kept, 0])
      return cos(z), i + 1
    }, [x, 0])
    dx = gradients(sum(y * y), x)
    output both = concat([dx, gradients(sum(dx * dx), x)]))");
  const std::vector<double> wanted = result(graph);
  reference::SizeValues sizes;
  sizes.set("n", 2);
  for (const Graph& form : {graph, reference::lower_for(graph, sizes)}) {
    const std::string text = form.str();
    EXPECT_EQ(parse(text).str(), text);
    EXPECT_EQ(result(parse(text)), wanted);
    EXPECT_EQ(result(parse(print_with_node_ids(form))), wanted);
  }
}

TEST(Blocks, ErrorsNameThePlaceAndTheCause) {
  const std::string keep = "fn() { return x }";
  std::string deep;
  for (int i = 0; i < 200; ++i) deep += "cond(true, fn() { return ";
  for (int i = 0; i < 200; ++i) deep += "x }, fn() { return x })";
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"y = cond(true, x, x)", "3:16: expected a function, as in fn(x)"},
      {"f = " + keep, "3:5: a function can only be an argument of cond or while_loop"},
      {"y = cond(true, fn() { return x", "3:21: this '{' is never closed"},
      {"y = cond(true, fn() { z = x }, " + keep + ")", "3:29: expected 'return', got '}'"},
      {"y = cond(true, fn(z) { return z }, " + keep + ")",
       "3:16: this function takes 1 values, but is given 0"},
      {"y = cond(true, fn(z, z) {", "3:22: there is already a parameter named z"},
      {"y = cond(true, fn(n) { return n }, " + keep + ", x)", "3:19: n is already a size"},
      {"y = cond(true, fn() {\nreturn x\nz = x }, " + keep + ")",
       "5:1: expected the '}' that ends the function"},
      {"y = cond(true, fn() {\n  return view(x, [-1, -1]) }, " + keep + ")", "4:10: view: "},
      {"y = cond(true, fn() { return none }, " + keep + ")", "3:30: expected a tensor, an"},
      {"y = cond(true, fn() { output x }, " + keep + ")", "3:23: a function has no outputs"},
      {"y = cond(true, fn() { input z: f32[] }, " + keep + ")", "3:23: an input cannot be"},
      {"y = cond(x, " + keep + ", " + keep + ")", "3:5: cond: the condition must be one bool"},
      {"y = cond(true, fn() {\nz = x\nreturn z }, " + keep + ") + z", "5:34: 'z' is not"},
      {"y = while_loop(fn(y) { return true, y }, fn(y) { return y }, x)",
       "3:16: a condition returns one bool, not 2 values"},
      {"y = while_loop(fn(y) { return true }, fn(y) { return y, y }, x)",
       "3:5: while_loop: the loop starts with 1 values, but its body gives 2"},
      {"y = while_loop(" + keep + ", " + keep + ", [])", "3:5: while_loop: the state needs"},
      {"return x", "3:1: only a function can return"},
      {"y = x }", "3:7: expected a statement, got '}'"},
      {"y: array(f32[n]) = x", "3:1: y is declared as array(f32[n]), but is the tensor"},
      {"size k\ny = iota(k)", "4:5: iota: no input has the size"},
      {"y = loop(region(z: i64[n] = x) {}, count=1)",
       "3:5: loop: the region's input z is i64[n], but is given f32[n]"},
      {"y = loop(region(z: f32[2 * k] = x) {}, count=1)", "3:5: loop: the region's input z"},
      {"y = loop(region(z: f32[] = 1) {}, count=1)", "3:26: expected a tensor or an array"},
      {"y = loop(region() {", "3:20: expected '}'"}};
  for (const auto& [line, message] : mistakes) {
    EXPECT_THAT(error_of([&] { program(line); }), StartsWith("t.frit:" + message)) << line;
  }
  EXPECT_THAT(error_of([&] { program("y = " + deep); }), HasSubstr("nested more than 100 deep"));
}

}  // namespace
}  // namespace frit
