#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "frit/program.h"
#include "frontend/text/printer.h"
#include "fusion/rewrite/rebuild.h"

namespace frit {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

Graph program(const std::string& body) { return parse("frit 1\n" + body, "t.frit"); }

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string refusal(const std::string& body) {
  return error_of([&] { program(body); });
}

// The printed text without its version line, once it is known to read back as itself.
std::string printed(const Graph& graph) {
  EXPECT_EQ(parse(graph.str()).str(), graph.str());
  const std::string text = graph.str(false);
  return text.substr(text.find('\n') + 1);
}

Graph lowered(const Graph& graph) {
  const Module& module = Module::of(graph);
  std::vector<Condition> assumed;
  for (const auto& [a, b] : module.sizes().broadcast_pairs()) assumed.push_back(equal(a, b));
  return rebuild(graph, module.empty_lowered_copy(assumed));
}

std::string size_of_expression(const std::string& expression) {
  const Graph graph = program("input a: f32[n, m]\ninput x: f32[" + expression + "]");
  return graph.inputs()[1].type.shape[0].str();
}

TEST(Text, ReadsABoundThatTheApiStates) {
  Graph built;
  built.output("y", -built.input("x", f32, {"n"}));
  built.require_at_least("n", 2);
  const Program program = compile(parse(built.str()));
  EXPECT_EQ(program.run({Tensor::from(std::vector{1.0, 2.0}, f32, {2})})[0].values()[1], -2);
  EXPECT_THROW(program.run({Tensor::empty(f32, {1})}), Error);
}

TEST(Text, ReadsWhatTheApiBuilds) {
  Graph built;
  const Value x = built.input("x", f32, {"b", "s", 8});
  const Value dy = built.input("dy", f32, {"b", "s", 8});
  built.require_equal(Dim("s") % 8, 0);
  const Value y = softmax(x * 0.125 + 1, 1);
  built.output("y", y);
  built.output("dx", gradients({y}, {x}, {dy})[0]);

  EXPECT_EQ(printed(program(R"(
# A comment.
input x: f32[b, s, 8]
input dy: f32[b, s, size(x, -1)]
require s % 8 == 0
y: f32[b, s, 8] = softmax(x * 0.125 + 1,  # Another.
                          axis=1,)
output y, dx = gradients([y], [x], [dy]))")),
            printed(built));
}

TEST(Text, PrintsLiveNodesWithTypesAndInlineConstants) {
  const Graph graph = program(R"(
input x: f32[n, 4]
input h: f16[4]
dead = exp(x)
y = where(x < 0.1, -x, x / 3) + h
output y, joined = concat([y, x], 0), wide = concat([y, x], 1), x, one = constant(1, i32))");
  EXPECT_EQ(printed(graph), R"(input x: f32[n, 4]
input h: f16[4]
v0: bool[n, 4] = x < 0.1
v1: f32[n, 4] = -x
v2: f32[n, 4] = x / 3.0
v3: f32[n, 4] = where(v0, v1, v2)
v4: f32[4] = cast(h, f32)
v5: f32[n, 4] = v3 + v4
v6: f32[2*n, 4] = concat([v5, x])
v7: f32[n, 8] = concat([v5, x], axis=1)
output y = v5
output joined = v6
output wide = v7
output x
output one = constant(1, i32)
)");
  const int y = id_of(Module::of(graph).outputs()[0].value);
  EXPECT_THAT(print_with_node_ids(graph), testing::HasSubstr(fmt::format("output y = v{}\n", y)));
}

TEST(Text, KeepsAConstantWholeWhereABareNumberWouldDiffer) {
  const std::string text = printed(program(R"(
input h: f16[n]
output a = h * constant(0.5, f16), b = map("pow", [h, constant(2, f16)], f16)
output c = constant(1, f64) + constant(2, f64))"));
  EXPECT_THAT(text, HasSubstr("= h * constant(0.5, f16)\n"));
  EXPECT_THAT(text, HasSubstr("= map(\"pow\", [h, constant(2.0, f16)], f16)\n"));
  EXPECT_THAT(text, HasSubstr("= constant(1.0, f64) + constant(2.0, f64)\n"));
}

TEST(Text, ExtremeLiteralsSurvive) {
  for (const std::string number :
       {"inf", "-inf", "nan", "-0.0", "5e-324", "1.7976931348623157e+308"}) {
    EXPECT_THAT(printed(program("input x: f64[]\noutput y = x * " + number)),
                HasSubstr("= x * " + number + "\n"));
  }
  EXPECT_THAT(printed(program("input x: i64[]\noutput y = x + -9223372036854775808")),
              HasSubstr("x + -9223372036854775808\n"));
  for (const char* size : {"n + -9223372036854775808", "m + -9223372036854775808*n"})
    EXPECT_EQ(size_of_expression(size), size);
}

TEST(Text, OperatorsBindAsInPython) {
  for (const auto& [expression, value] :
       std::vector<std::pair<std::string, std::string>>{{"2 + 3 * 4", "14"},
                                                        {"20 - 3 - 4", "13"},
                                                        {"2 ** 3 ** 2", "512"},
                                                        {"9 + -2 ** 2", "5"},
                                                        {"9 + -7 // 2", "5"},
                                                        {"-7 % 4", "1"},
                                                        {"1 << 2 + 1", "8"},
                                                        {"1 | 6 ^ 3 & 2", "5"},
                                                        {"~-4", "3"},
                                                        {"+(n + 1) * 2", "2*n + 2"},
                                                        {"8 * n // 8", "n"},
                                                        {"(n + 1) ** 2", "n*n + 2*n + 1"},
                                                        {"max(n, min(m, 3))", "max(min(m, 3), n)"},
                                                        {"shape(a)[-1]", "m"}}) {
    EXPECT_EQ(size_of_expression(expression), value) << expression;
  }
  EXPECT_THAT(printed(program("input x: f64[]\noutput y = x * (1 / 4 + 2 ** -1 + 7.5 % -2)")),
              HasSubstr("x * 0.25\n"));
}

TEST(Text, SizesReadBackAsTheyPrint) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  const std::function<Dim(int)> draw = [&](int depth) -> Dim {
    if (depth == 0)
      return random() % 2 == 0 ? Dim(random() % 7) - 2 : random() % 2 == 0 ? "n" : "m";
    const Dim a = draw(depth - 1);
    const Dim b = draw(static_cast<int>(random() % depth));
    return std::array{a + b, a - b, a * b, a / b, a % b, min(a, b), max(a, b)}[random() % 7];
  };
  for (int i = 0; i < 1000; ++i) {
    const Dim size = draw(3);
    if (size.constant()) continue;
    EXPECT_EQ(size_of_expression(size.str()), size.str());
  }
}

TEST(Text, AssignsListsAndSingleGradients) {
  const std::string inputs = "input x: f32[]\ninput w: f32[]\n";
  const std::string wanted = printed(program(inputs + "dx, = gradients(x * w, [x])\noutput dx"));
  for (const std::string line :
       {"dx = gradients(x * w, [x])", "dx = gradients(x * w, x)",
        "dx = gradients(x * w, [x, w])[0]", "dx, dw = gradients(x * w, [x, w])"}) {
    EXPECT_EQ(printed(program(inputs + line + "\noutput dx")), wanted) << line;
  }
}

TEST(Text, PrintsOnlyTheRequirementsThatNoNodeRestates) {
  const std::string inputs = "input a: f32[n]\ninput b: f32[m]\n";
  EXPECT_THAT(printed(program(inputs + "output c = a + b")), testing::Not(HasSubstr("require")));
  EXPECT_THAT(
      printed(program(inputs + "c = a + b\noutput a")),
      HasSubstr(
          "require broadcastable(n, m), \"t.frit:4:7: add: cannot broadcast [{n}] with [{m}]"));
  EXPECT_THAT(printed(program(inputs + "output c = reshape(a, [-1, 4])")),
              HasSubstr("require n%4 == 0, "));
  EXPECT_EQ(printed(program(inputs + R"(require n < m
require n >= 0
require m <= 9, "{{m}} is {m + 0}: \"big\"\x0a")")),
            inputs + R"(require m >= n + 1
require 9 >= m, "{{m}} is {m}: \"big\"\x0a"
)");
}

TEST(Text, ComputedSizesComeBeforeTheirRequirements) {
  const Graph graph = program(R"(input count: i64[]
input x: f32[n]
k = to_size(count)
require k % 2 == 0
output y = reshape(window(x, 0, 0, k), [-1, 2]))");
  EXPECT_THAT(printed(graph), HasSubstr("_k0 = to_size(count)\nrequire _k0%2 == 0\n"));
  EXPECT_THAT(printed(lowered(graph)), HasSubstr("_k0 = to_size(count)\n"));
}

TEST(Text, LoweredGraphsReadBack) {
  const Graph graph = program(R"(input x: f32[b, s]
input w: f32[t]
input z: f32[p, q]
y = log_softmax(reshape(x * w, [b, s // 4, 4]))
loss = sum_to_shape(y, []) + sum_to_shape(matrix_product(x, z), []) + sum_to_shape(reshape(z, [-1, b]), [])
require s % 4 == 0
dx, dw, dz = gradients(loss, [x, w, z])
output loss, dx, dw, dz)");
  EXPECT_THAT(printed(graph), HasSubstr("log_softmax("));
  EXPECT_THAT(printed(lowered(graph)), testing::Not(HasSubstr("= log_softmax(")));
}

TEST(Text, PrinterCopesWithAwkwardNames) {
  Graph graph;
  Value total = graph.input("x", f32, {"b", "inf", "v1"});
  for (const char* name : {"b", "true", "f32", "v0", "input", "as", "b_", "größe"}) {
    total = total + graph.input(name, f32, {});
  }
  graph.output("none", cast(total, f64));
  graph.output("k", from_size(graph, to_size(graph.input("_k0", i64, {}))));
  const std::string text = printed(graph);
  EXPECT_THAT(text, StartsWith("input x: f32[b, inf_, v1]\ninput b as b_: f32[]\n"));
  const Graph again = program(text);
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    EXPECT_EQ(again.inputs()[i].name, graph.inputs()[i].name);
  }
  EXPECT_EQ(again.outputs()[0].name, "none");
}

TEST(Text, StatementWordsAndOpNamesAreGoodNames) {
  EXPECT_EQ(printed(program("input input: f32[]\nexp = exp(input)\noutput = exp\noutput output")),
            "input input: f32[]\nv0: f32[] = exp(input)\noutput output = v0\n");
}

TEST(Text, ErrorsNameThePlaceAndTheCause) {
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"y = reshape(x, [7])", "3:5: reshape: cannot view f32[n, 4] as [7]"},
           {"y = softmax(x, axes=1)", "3:5: softmax(x, axis=-1) has no argument axes"},
           {"y = softmax(axis=1, x)", "3:21: expected name=value"},
           {"y = sofmax(x)", "3:5: there is no op named sofmax; did you mean softmax?"},
           {"größe = x + z", "3:13: 'z' is not defined"},
           {"y = x +", "3:8: expected a value, got the end of the text"},
           {"y = exp(x\noutput y", "4:1: expected ',' or the ')' that closes the '(' at 3:8"},
           {"y = x x", "3:7: expected the end of the line, got 'x'"},
           {"y = 0 < x < 1", "3:11: comparisons do not chain"},
           {"y = x[0]", "3:6: only a list can be indexed"},
           {"y = shape(x)[2]", "3:13: index 2 is out of range for a list of 2"},
           {"y = size(x, 2)", "3:5: axis 2 is out of range for f32[n, 4]"},
           {"y: f32[4, n] = x", "3:1: y is declared as f32[4, n], but is the tensor f32[n, 4]"},
           {"a, b = gradients([x], [x], [x])", "3:6: expected a list of 2, got a list of 1"},
           {"a = gradients(x, [x])", "3:5: gradients: the loss must have one element"},
           {"x = x + 1", "3:1: x is already an input"},
           {"inf = 1", "3:1: inf is a reserved word"},
           {"input n: f32[]",
            "3:7: n is already a size; choose another name, or write 'input n as"},
           {"input y: f32[x]", "3:14: x is already a tensor, so it cannot name a size"},
           {"input x: f32[]", "3:7: there is already an input named x"},
           {"input y: float[]", "3:10: expected a dtype"},
           {"input y: f32[?]", "3:14: unexpected character '?'; give an unknown size a name"},
           {"output n", "3:8: an output must be a tensor, but n is the size n"},
           {"output x, x", "3:11: there is already an output named x"},
           {"require n < 0", "3:1: the program requires 0 >= n + 1"},
           {"require n != 1", "3:11: expected ==, <, <=, > or >="},
           {"require n > 1, \"{m}\"", "3:16: in {m}:1:1: 'm' is not defined"},
           {"require n > 1, \"{n\"", "3:16: this message has an unmatched brace"},
           {"y = \"abc", "3:5: this string has no closing quote"},
           {"y = \"a\\q\"", "3:7: unknown escape"},
           {"y = 3x", "3:5: '3x' is not a number"},
           {"y = 9223372036854775808", "3:5: the number '9223372036854775808' does not fit i64"},
           {"y = 1e999", "3:5: the number '1e999' does not fit f64"},
           {"y = 2 ** 64", "3:7: size overflow"},
           {"y = n // 0", "3:7: division by zero"},
           {"y = n ** 99999", "3:7: this size has more than 1000 factors"},
           {"y = input(\"y\", f32, [])", "3:5: input is a statement"},
           {"y = array_sizes(x)", "3:5: array_sizes: expected an array"},
           {"y = tensor_array(f32, [], 2147483647)", "3:5: tensor_array: the nesting must be from"},
           {"y = [[[1]]]", "3:5: lists nest at most two deep"},
           {"y = " + std::string(100000, '('),
            "3:105: this expression is nested more than 100 deep"},
           {"y = " + std::string(100000, '-'),
            "3:105: this expression is nested more than 100 deep"},
           {std::string("y = \0", 5), "3:5: unexpected byte 0x00"}}) {
    EXPECT_THAT(refusal("input x: f32[n, 4]\n" + line), StartsWith("t.frit:" + message));
  }
}

TEST(Text, ANearMissIsToldTheMend) {
  for (const auto& [line, mend] : std::vector<std::pair<std::string, std::string>>{
           {"y = Softmax(x)", "did you mean softmax?"},
           {"y = GELU(x)", "did you mean gelu?"},
           {"y = LayerNorm(x)", "did you mean layer_norm?"},
           {"y = cat([x, x])", "did you mean concat?"},
           {"y = gradient(x, x)", "did you mean gradients?"},
           {"y = fourier(x)", "`frit ops` lists them"},
           {"y = X", "did you mean x?"},
           {"y = sum(x, keepdims=True)", "did you mean true?"},
           {"y = sum(x, None)", "did you mean none?"},
           {"y = cast(x, int64)", "did you mean i64?"},
           {"y = cast(x, long)", "did you mean i64?"},
           {"input y: float32[]", "did you mean f32?"},
           {"input y: BFloat16[]", "did you mean bf16?"},
           {"input y: uint8[]", "did you mean u8?"},
           {"input y: int16[]", "got 'int16'"},
           {"input y: f32", "or f32[] for a scalar"},
           {"Input y: f32[]", "did you mean input?"},
           {"outputs x", "did you mean output?"},
           {"y: f32[n]", "start the line with 'input'"},
           {"// y", "a comment starts with #"},
           {"y = x.sum()", "write sum(x) or shape(x)"},
           {"y = x; z = x", "a line of its own"},
           {"y = mse_loss(x, x, 'sum')", "as in \"mean\""},
           {"y = mse_loss(x, x, “sum”)", "as in \"mean\""},
           {"y = x−1", "'−' (U+2212); write -"},
           {"y = 2×x", "write *"},
           {"y = add(x，x)", "write ,"},
           {"gr\xf6sse = x", "3:3: the byte 0xf6 is not UTF-8; save the file as UTF-8"}}) {
    EXPECT_THAT(refusal("input x: f32[n]\n" + line), testing::EndsWith(mend));
  }
  EXPECT_THAT(error_of([] {
                parse(
                    {"\xff\xfe"
                     "f\0r\0",
                     6});
              }),
              HasSubstr("UTF-16; save it as UTF-8"));
}

TEST(Text, TheApiTakesOnlyNamesThatTheTextCanHold) {
  for (const std::string name :
       {"", "1x", "../x", "a/b", "a.b", "a b", "a\n", "a\"", "a\\", "*/", "a\u00a0", "a\u202e",
        "a／b", "\xff", "a\xc3", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    Graph graph;
    const Value x = graph.input("x", f32, {});
    EXPECT_THAT(error_of([&] { graph.input(name, f32, {}); }), HasSubstr("cannot name an input"));
    EXPECT_THAT(error_of([&] { graph.output(name, x); }), HasSubstr("cannot name an output"));
    EXPECT_THAT(error_of([&] { Dim::symbol(name); }), HasSubstr("cannot name a size"));
  }
  for (const std::string name : {"µ", "Δt", "вес", "重み", "भार", "e\u0301", "x₁", "𝑥"}) {
    Graph graph;
    graph.output(name, graph.input(name, f32, {Dim::symbol(name + "_size")}));
    EXPECT_EQ(parse(graph.str()).outputs()[0].name, name);
  }
}

TEST(Text, LimitsRankAndNestedLoops) {
  const auto ones = [](int rank) { return Type{f32, Shape(rank, 1)}.str(); };
  EXPECT_THAT(refusal("input x: " + ones(64) + "\ny = unsqueeze(x, 0)"),
              HasSubstr("3:5: unsqueeze: a tensor may have at most 64 axes, got 65"));
  EXPECT_THAT(refusal("input x: " + ones(50000)), HasSubstr("at most 64 axes, got 50000"));
  const auto loops = [](int depth) {
    std::string text = "input x: f32[]\ny = ";
    for (int i = 0; i < depth; ++i) text += "while_loop(fn(x) { return x < 0 }, fn(x) { return ";
    text += "-x";
    for (int i = 0; i < depth; ++i) text += "}, x)";
    return refusal(text);
  };
  EXPECT_EQ(loops(10), "no error");
  EXPECT_THAT(loops(11), HasSubstr("loops nest at most 10 deep"));
}

TEST(Text, NeedsAVersionThatItKnows) {
  EXPECT_EQ(error_of([] { parse(""); }),
            "<text>:1:1: expected the version line, 'frit 1', got the end of the text");
  EXPECT_THAT(error_of([] { parse("input x: f32[]"); }), HasSubstr("version line"));
  EXPECT_EQ(error_of([] { parse("frit 2\n$ new syntax"); }),
            "<text>:1:6: this file is in format version 2, but this frit reads version 1");
}

TEST(Text, AcceptsAByteOrderMarkAnyLineEndAndAnyComment) {
  EXPECT_EQ(printed(parse("\xef\xbb\xbf# \xff\r\nfrit 1\r\n\tinput x: f32[]\r\n\r\noutput x\r\n")),
            "input x: f32[]\noutput x\n");
  EXPECT_EQ(printed(parse("frit 1\r# c\rinput x: f32[]\r")), "input x: f32[]\n");
}

TEST(Text, DamagedTextIsReadOrRefusedWithAPlace) {
  const std::string whole = R"(frit 1
input x: f32[b, 2*s]
input i: i64[]
k = to_size(i)
require k <= b, "{k} > {b}"
y: f32[k, 2*s] = softmax(window(x, 0, 0, k) ** 2 / 1e3, axis=-1)
output y, dx = gradients([y], [x], [-y]))";
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  for (int i = 0; i < 2000; ++i) {
    std::string text = whole;
    const char other = i % 4 == 0 ? static_cast<char>(random()) : whole[random() % whole.size()];
    text.replace(random() % text.size(), random() % 3, random() % 2, other);
    const std::string error = error_of([&] { printed(parse(text, "t")); });
    if (error != "no error") {
      EXPECT_THAT(error, testing::ContainsRegex("^t:[0-9]+:[0-9]+: ")) << text;
    }
  }
}

TEST(Text, AnyOpOnAnyArgumentsIsReadOrRefused) {
  const std::string inputs =
      "input x: f32[n, m]\ninput i: i64[n]\ninput k: i64[]\ninput b: bool[n, m]\na = "
      "array_of([x])\n";
  const std::vector<std::string> arguments = {
      "x",      "x",    "x",    "x",          "i",
      "k",      "b",    "a",    "n",          "0",
      "0",      "1",    "-1",   "2147483647", "-9223372036854775808",
      "0.5",    "true", "none", "[]",         "[1, 0]",
      "[n, m]", "[x]",  "[i]",  "f32",        "\"sum\""};
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  for (const auto& [name, op] : all_ops()) {
    for (int round = 0; round < 50; ++round) {
      std::string call = name + "(";
      for (const OpDef::Parameter& parameter : op.parameters) {
        if (parameter.fallback && random() % 3 > 0) continue;
        call += fmt::format("{}={}, ", parameter.name, arguments[random() % arguments.size()]);
      }
      SCOPED_TRACE(call);
      Graph graph;
      const std::string error =
          error_of([&] { graph = program(fmt::format("{}output y = {})", inputs, call)); });
      if (error != "no error") {
        EXPECT_THAT(error, StartsWith("t.frit:7:"));
      }
      printed(graph);
    }
  }
}

TEST(Text, LoadsFiles) {
  const std::filesystem::path path =
      std::filesystem::path(testing::TempDir()) / fmt::format("frit{}.frit", getpid());
  EXPECT_THAT(error_of([&] { load(path); }), HasSubstr(".frit: No such file"));
  EXPECT_THAT(error_of([&] { load(path.parent_path()); }), HasSubstr("Is a directory"));
  std::ofstream(path) << "frit 1\ninput x: f32[n]";
  EXPECT_EQ(load(path).inputs().size(), 1);
  std::ofstream(path) << "frit 1\n# " << '\0' << "\ninput x: f32[n]";
  EXPECT_EQ(error_of([&] { load(path); }), path.string() + ":2:3: unexpected byte 0x00");
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace frit
