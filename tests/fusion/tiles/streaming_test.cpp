// Loss heads in blocks of rows, against the reference interpreter on the graph as it was written.

#include <gmock/gmock.h>

#include <cmath>

#include "fusion/rewrite/rebuild.h"
#include "fusion/rewrite/simplify.h"
#include "fusion/tiles/stream.h"
#include "runtime/exec/signature.h"
#include "tests/helpers/compiled.h"

namespace frit::test {
namespace {

using testing::HasSubstr;

constexpr int64_t depth = 3;
constexpr int64_t classes = 11;

// `body` makes `loss` of some of these.
std::string head(const std::string& body, const std::string& weights = "v, h") {
  return fmt::format(R"(frit 1
input x: f32[b, s, h]
input w: f32[{}]
input bias: f32[v]
input label: i64[b, s]
input other: f32[v, h]
input share: f32[v]
y = view(label, [b * s])
{}
)",
                     weights, body);
}

const std::string logits = "z = view(linear(x, w, bias), [b * s, v])\n";
const std::string with_gradients =
    "dx, dw, dbias = gradients(loss, [x, w, bias])\noutput loss, dx, dw, dbias\n";

struct Case {
  const char* name;
  std::string body;
  bool skips_rows;
};

const std::vector<Case> cases = {
    {"plain", logits + "loss = cross_entropy(z, y)", true},
    {"weighted", logits + "loss = cross_entropy(z, y, weight=share, label_smoothing=0.1)", true},
    {"capped", logits + "loss = cross_entropy(tanh(z / 0.7 / 3) * 3, y, reduction=\"sum\")", true},
    {"log_softmax", logits + "loss = nll_loss(log_softmax(z), y)", true},
    {"z_loss", logits + "l = logsumexp(z, -1)\nloss = cross_entropy(z, y) + mean(l * l) * 0.1",
     false},
    {"masked_z_loss",
     logits + "l = logsumexp(z, -1)\nloss = cross_entropy(z, y) + sum(where(y != -100, l * l, 0))",
     true},
    {"by_hand",
     logits + "p = gather(log_softmax(z), 1, unsqueeze(maximum(y, 0), 1))\n"
              "loss = -sum(masked_fill(squeeze(p, 1), y < 0, 0))",
     true},
    {"two_heads",
     "p = log_softmax(linear(x, w, bias))\nq = log_softmax(linear(x * x, other))\n"
     "loss = sum(exp(q) * (q - p))",
     false},
    {"tied",
     "e = x + embedding(maximum(label, 0), w)\n"
     "loss = cross_entropy(view(linear(e, w, bias), [b * s, v]), y)",
     true},
    {"classes_second", "loss = cross_entropy(transpose(linear(x, w, bias), 1, 2), label)", true},
    {"shifted",
     "z = slice(tanh(linear(x, w, bias)), 1, 0, -1)\n"
     "loss = cross_entropy(reshape(z, [-1, v]), reshape(slice(label, 1, 1), [-1]))",
     true},
    {"perplexity", logits + "loss = exp(cross_entropy(z, y, reduction=\"sum\") / 64)", true},
    {"root_of_mean", logits + "loss = sqrt(cross_entropy(z, y))", true},
    {"by_sequence",
     logits + "each = view(cross_entropy(z, y, reduction=\"none\"), [b, s])\n"
              "loss = sum(sum(each, 1) * sum(x, [1, 2]))",
     true},
};

// With blocks of 4 rows, so that small inputs take several.
Streamed in_small_blocks(const Graph& graph, Device device = {}) {
  Signature signature(graph.inputs(), "input");
  signature.add_requirements(Module::of(graph));
  Graph lowered = rebuild(graph, Module::of(graph).empty_lowered_copy(signature.conditions("")));
  simplify(lowered, {});
  return stream_rows(lowered, graph.inputs().size(), {},
                     {4, 4, 0, BlockLimits::of(device).drops_rows});
}

std::vector<Tensor> inputs_for(int64_t b, int64_t s, double ignored, int64_t width = classes) {
  std::seed_seq seed{b, s, width};
  Random random(seed);
  const Tensor label = random_tensor(random, i64, {b, s}, Interval{0, static_cast<double>(width)});
  for (int64_t& each : std::span(static_cast<int64_t*>(label.data()), label.numel())) {
    if (std::bernoulli_distribution(ignored)(random)) each = -100;
  }
  const Interval small{-1, 1};
  return {random_tensor(random, f32, {b, s, depth}, small),
          random_tensor(random, f32, {width, depth}, small),
          random_tensor(random, f32, {width}, small),
          label,
          random_tensor(random, f32, {width, depth}, small),
          random_tensor(random, f32, {width}, Interval{0.5, 2})};
}

void expect_close(const std::vector<Tensor>& got, const std::vector<Tensor>& want) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], want[i], 1e-5)) << i;
}

std::string report_of(const std::string& text) { return in_small_blocks(parse(text)).report; }

class Heads : public testing::TestWithParam<Case> {};

TEST_P(Heads, MatchTheUnblockedProgram) {
  const Graph graph = parse(head(GetParam().body) + with_gradients);
  const Streamed streamed = in_small_blocks(graph);
  ASSERT_EQ(streamed.loops, 1) << streamed.report;
  EXPECT_THAT(streamed.report, HasSubstr(GetParam().skips_rows ? "without those" : "every row"));
  const Graph masking = in_small_blocks(graph, Device::cuda()).graph;
  std::vector<std::pair<Graph, Device>> runs;
  for (const Device device : devices())
    runs.emplace_back(device == Device::cpu() ? streamed.graph : masking, device);
  if (GetParam().skips_rows) runs.emplace_back(masking, Device::cpu());
  for (const auto& [blocks, device] : runs) {
    // Compiling for CUDA is slow, so the CPU runs its form of the blocks too.
    const bool sampled = GetParam().name == std::string("weighted") || exhaustive();
    if (device != Device::cpu() && !sampled) continue;
    const Compiled program(blocks, {.device = device});
    for (const auto& [b, s, ignored] :
         {std::tuple(0, 3, 0.0), {1, 1, 0.0}, {2, 4, 0.0}, {3, 7, 0.3}, {2, 3, 1.0}}) {
      SCOPED_TRACE(fmt::format("{} x {} on {}", b, s, device.str()));
      const std::vector<Tensor> inputs = inputs_for(b, s, ignored);
      expect_close(program.run(inputs), reference_outputs(graph, inputs));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Streaming, Heads, testing::ValuesIn(cases),
                         [](const auto& each) { return each.param.name; });

TEST(Streaming, ASeparateBackwardPassOnlyScalesTheGradients) {
  const std::string text = head(cases[5].body);
  const Vjp pair = compile_vjp(parse(text + "output loss"), {"x", "w", "bias"});
  const std::vector<Tensor> inputs = inputs_for(3, 200, 0.2, 1100);
  std::vector<StepTime> steps;
  const Vjp::Forward forward = pair.forward(inputs);
  float scale = -2.5;
  const Outputs got =
      pair.backward(forward.saved, {Tensor::borrow(&scale, f32, {})}, {.profile = &steps});
  EXPECT_THAT(steps, testing::Each(testing::Field(&StepTime::variant, testing::Ne("matmul"))));
  EXPECT_LE(forward.saved.bytes(), 4 * (600 * depth + 1100 * depth + 1100));

  const Outputs want =
      compile(parse(text + "dx, dw, db = gradients(loss * -2.5, [x, w, bias])\noutput dx, dw, db"),
              {.fuse = false})
          .run(inputs);
  expect_close({got.begin(), got.end()}, {want.begin(), want.end()});
}

void expect_ignored_rows_add_nothing(const std::string& text) {
  const Graph graph = parse(text + with_gradients);
  const std::vector<Tensor> clean = inputs_for(3, 7, 0.4);
  const std::vector<Tensor> dirty = inputs_for(3, 7, 0.4);
  for (int64_t at = 0; at < dirty[0].numel(); ++at) {
    if (static_cast<int64_t*>(dirty[3].data())[at / depth] == -100)
      static_cast<float*>(dirty[0].data())[at] = NAN;
  }
  const Compiled program(graph, {});
  const std::vector<Tensor> want = program.run(clean);
  expect_close(want, reference_outputs(graph, clean));
  const std::vector<Tensor> got = program.run(dirty);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_close(got[i], want[i])) << i;

  static_cast<int64_t*>(dirty[3].data())[5] = classes;
  EXPECT_THAT(error_of([&] { program.run(dirty); }), HasSubstr("cross_entropy: "));
}

TEST(Streaming, IgnoredRowsAddExactlyNothingEvenIfTheyHoldNaN) {
  const std::string text = head(cases[2].body);
  expect_ignored_rows_add_nothing(text);
  // Weights this small mask the rows, rather than leave them out.
  expect_ignored_rows_add_nothing(head(cases[2].body, "11, 3"));
}

TEST(Streaming, ASmallHeadAddsUpItsLongSumsOverSeveralBlocks) {
  const Graph graph = parse(R"(frit 1
input x: f32[n, 8]
input w: f32[16, 8]
input label: i64[n]
loss = cross_entropy(linear(x, w), label, ignore_index=3)
dx, dw = gradients(loss * 1000, [x, w])
output loss, dx, dw)");
  std::seed_seq seed{3};
  Random random(seed);
  const std::vector inputs = {random_tensor(random, f32, {11001, 8}),
                              random_tensor(random, f32, {16, 8}),
                              random_tensor(random, i64, {11001}, Interval{0, 16})};
  expect_close(Compiled(graph, {}).run(inputs), reference_outputs(graph, inputs));
}

TEST(Streaming, HoldsOneBlockOfLogitsAndMultipliesOnlyTheScoredRows) {
  constexpr int64_t width = 2000;
  constexpr int64_t block = int64_t{256} * width * 4;
  const Program program = compile(parse(head(cases[0].body) + with_gradients));
  std::vector<StepTime> steps;
  program.run(inputs_for(8, 256, 0.0, width), {.profile = &steps});
  EXPECT_GT(program.stats().peak_bytes, block);
  EXPECT_LT(program.stats().peak_bytes, block * 3 / 2);
  EXPECT_EQ(std::ranges::count(steps, "matmul", &StepTime::variant), 3 * 8);

  steps.clear();
  program.run(inputs_for(8, 256, 0.9, width), {.profile = &steps});
  const auto has_rows = [](const StepTime& step) {
    return step.variant == "matmul" && step.bytes > 4 * width * depth;
  };
  EXPECT_EQ(std::ranges::count_if(steps, has_rows), 3);
}

TEST(Streaming, ALayerBeforeTheHeadDoesNotTakeItsPlace) {
  EXPECT_THAT(report_of(R"(frit 1
input x: f32[n, h]
input dense: f32[k, h]
input w: f32[v, k]
input label: i64[n]
output loss = cross_entropy(linear(softmax(linear(x, dense)), w), label))"),
              HasSubstr("f32[n, v] is streamed"));
}

TEST(Streaming, SaysWhyItStepsAside) {
  EXPECT_THAT(report_of(head(cases[0].body) + "output z, loss"),
              HasSubstr("linear: f32[b*s, v] is not streamed: the output z is as wide"));
  EXPECT_THAT(report_of(head(logits + "output loss = sum(logsumexp(softmax(z, 0), 1))")),
              HasSubstr("needs a value that is known only after the last row"));
  EXPECT_THAT(report_of(head(logits + "output loss = sum(cumsum(z, 0))")),
              HasSubstr("from cumsum does not go row by row"));
  EXPECT_THAT(report_of("frit 1\ninput x: f32[n, 8]\ninput w: f32[10, 8]\n"
                        "output loss = sum(logsumexp(linear(x, w), 1))"),
              HasSubstr("it is not twice as wide as its operand"));
}

TEST(Reuse, AKernelWritesOverAProductThatItReadsForTheLastTime) {
  const Graph graph = parse(
      "frit 1\ninput x: f32[n, k]\ninput w: f32[k, m]\noutput y = softmax(tanh(matmul(x, w)))");
  std::seed_seq seed{1};
  Random random(seed);
  for (const Device device : devices()) {
    for (const int64_t m : {5, 67, 1001}) {
      const Compiled program(graph, {.device = device});
      EXPECT_TRUE(program.matches_reference(
          {random_tensor(random, f32, {9, 2}), random_tensor(random, f32, {2, m})}));
      EXPECT_EQ(program.program().stats().peak_bytes, 9 * m * 4);
      if (device != Device::cpu()) break;
    }
  }
}

TEST(Reuse, AValueIsConsumedBeforeTheNextIsMade) {
  const Graph graph = parse(R"(frit 1
input x: f32[n, k]
input u: f32[k, k]
input w: f32[k, k]
a = matmul(x, u)
b = matmul(x, w)
output p = max(a, 0)
output q = max(b, 0))");
  std::seed_seq seed{2};
  Random random(seed);
  const Compiled program(graph, {});
  EXPECT_TRUE(program.matches_reference({random_tensor(random, f32, {100, 8}),
                                         random_tensor(random, f32, {8, 8}),
                                         random_tensor(random, f32, {8, 8})}));
  EXPECT_EQ(program.program().stats().peak_bytes, (100 + 2) * 8 * 4);
}

}  // namespace
}  // namespace frit::test
