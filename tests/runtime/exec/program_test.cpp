// The compile-and-run API.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "tests/helpers/compiled.h"
#include "tests/helpers/files.h"

namespace frit {
namespace {

using test::error_of;
using test::is_close;
using testing::ElementsAre;
using testing::HasSubstr;

Tensor randoms(DType dtype, const Tensor::Sizes& shape,
               std::optional<test::Interval> interval = {}) {
  static std::seed_seq seed{3};
  static test::Random random(seed);
  return test::random_tensor(random, dtype, shape, interval);
}

Graph program(const std::string& body) { return parse("frit 1\n" + body, "test.frit"); }

std::vector<Tensor> predictor_inputs(int64_t b, int64_t s,
                                     const std::function<bool(int64_t)>& selected) {
  std::vector<double> mask(b * s);
  for (int64_t i = 0; i < b * s; ++i) mask[i] = selected(i) ? 1 : 0;
  const auto count = static_cast<int64_t>(std::reduce(mask.begin(), mask.end()));
  return {randoms(f32, {b, s, 8}), Tensor::from(mask, boolean, {b, s}),
          randoms(i64, {count}, {{0, 16}}), randoms(f32, {16, 8}), randoms(f32, {16})};
}

TEST(Predictor, RunsEveryMaskAndSizeFromOneCompile) {
  for (const Device device : test::devices()) {
    const test::Compiled step(load(test::source_file("examples/predictor.frit")),
                              {.device = device});
    for (const auto& [b, s] : {std::pair(3, 5), {1, 1}, {0, 4}, {40, 33}}) {
      EXPECT_TRUE(step.matches_reference(predictor_inputs(b, s, [](int64_t) { return true; })));
      EXPECT_TRUE(step.matches_reference(predictor_inputs(b, s, [](int64_t) { return false; })));
      EXPECT_TRUE(step.matches_reference(predictor_inputs(b, s, [](int64_t i) { return i == 0; })));
      EXPECT_TRUE(
          step.matches_reference(predictor_inputs(b, s, [](int64_t i) { return i % 3 != 1; })));
    }
    EXPECT_EQ(step.program().stats().graph_compiles + step.program().stats().specializations, 1);
  }
}

TEST(Predictor, KnowsThatItSelectsWholeRows) {
  Graph g;
  const Value x = g.input("x", f32, {"b", "s", 8});
  const Value selected =
      masked_select(x, expand_as(unsqueeze(g.input("mask", boolean, {"b", "s"}), -1), x));
  EXPECT_EQ(selected.size(0) % 8, Dim(0));
  g.output("viewed", view(selected, {-1, 8}));
  g.output("reshaped", reshape(selected, {-1, 8}));
  std::vector<Tensor> inputs = predictor_inputs(4, 3, [](int64_t i) { return i % 2 == 0; });
  inputs.resize(2);
  const Outputs out = compile(g).run(inputs);
  EXPECT_THAT(out["viewed"].shape(), ElementsAre(6, 8));
  EXPECT_EQ(out["viewed"].values(), out["reshaped"].values());
}

TEST(Predictor, RefusesABadCallAndThenRunsAGoodOne) {
  for (const Device device : test::devices()) {
    const test::Compiled step(load(test::source_file("examples/predictor.frit")),
                              {.device = device});
    const std::vector<Tensor> good = predictor_inputs(3, 5, [](int64_t i) { return i < 2; });
    const auto with = [&](int position, const Tensor& tensor) {
      std::vector<Tensor> inputs = good;
      inputs[position] = tensor;
      return error_of([&] { step.run(inputs); });
    };
    EXPECT_EQ(with(0, randoms(f64, {3, 5, 8})),
              "input x: expected f32[b, s, 8], got f64[3, 5, 8]: the dtypes differ");
    EXPECT_EQ(with(0, randoms(f32, {15, 8})),
              "input x: expected f32[b, s, 8], got f32[15, 8]: the ranks differ");
    EXPECT_EQ(with(1, randoms(boolean, {3, 4})),
              "input mask: expected bool[b, s], got bool[3, 4]: axis 1 must be 5, as x has s = 5");
    EXPECT_THAT(with(2, randoms(i64, {3}, {{0, 16}})),
                HasSubstr("cross_entropy: f32[2, 16] has 2 rows, but got 3 labels"));
    EXPECT_THAT(with(2, Tensor::from(std::vector{1.0, 16.0}, i64, {2})),
                HasSubstr("cross_entropy: index 16 is out of range for size 16"));
    EXPECT_EQ(error_of([&] { step.run({}); }),
              "the program takes 5 inputs (x, mask, label, w, bias), got 0");
    EXPECT_TRUE(step.matches_reference(good));
  }
}

TEST(Softmax, IsAccurateHoweverItsSizesAreDeclared) {
  const std::vector inputs = {randoms(f32, {30, 200, 40}), randoms(f32, {30, 200, 40}, {{-1, 1}})};
  for (const char* shape : {"a, b, c", "a, b, 40", "30, 200, c"}) {
    const auto graph_in = [&](const char* dtype) {
      return program(
          fmt::format("input x: f32[{0}]\ninput dy: f32[{0}]\nz = cast(x, {1})\ny = softmax(z)\n"
                      "dx = gradients([y], [z], [cast(dy, {1})])\noutput y, dx",
                      shape, dtype));
    };
    const std::vector<Tensor> exact = test::reference_outputs(graph_in("f64"), inputs);
    for (const Device device : test::devices()) {
      const std::vector<Tensor> got =
          test::Compiled(graph_in("f32"), {.device = device}).run(inputs);
      for (const int i : {0, 1})
        EXPECT_THAT(got[i].values(),
                    testing::Pointwise(testing::DoubleNear(1e-6), exact[i].values()));
    }
  }
}

TEST(Softmax, OfAScalarIsOneWithNoGradient) {
  const Outputs out =
      compile(program("input x: f32[]\ny = softmax(x)\ndx = gradients(y, [x])\noutput y, dx"))
          .run({randoms(f32, {})});
  EXPECT_THAT(out["y"].values(), ElementsAre(1));
  EXPECT_THAT(out["dx"].values(), ElementsAre(0));
}

TEST(Program, CompilesAFewVariantsWhateverSizesArrive) {
  const Program softmax = compile(program("input x: f32[m, n]\noutput y = softmax(x)"));
  for (int64_t n = 0; n < 300000; n = n * 3 / 2 + 1)
    softmax.run({randoms(f32, {1 + 900 / (n + 1), n})});
  EXPECT_EQ(softmax.stats().kernel_compiles, 5);
}

TEST(Program, CompilesKernelsThatDifferOnlyInNamesOnce) {
  const Program both = compile(program(
      "input x: f32[m, n]\ninput z: f32[p, q]\noutput a = softmax(x)\noutput b = softmax(z)"));
  both.run({randoms(f32, {2, 20}), randoms(f32, {3, 30})});
  EXPECT_EQ(both.stats().kernels, 2);
  EXPECT_EQ(both.stats().kernel_compiles, 1);
}

TEST(Program, SpecializesWhenAnUnknownSizeIsBroadcast) {
  const Graph graph = program(
      "input a: f32[i, j, k]\ninput b: f32[p, q, r]\ny = a * b\ndb = gradients([y], [b], "
      "[y])\noutput y, db");
  for (const Device device : test::devices()) {
    const test::Compiled step(graph, {.device = device});
    EXPECT_TRUE(step.matches_reference({randoms(f32, {3, 20, 40}), randoms(f32, {3, 20, 40})}));
    EXPECT_TRUE(step.matches_reference({randoms(f32, {1, 1, 1}), randoms(f32, {1, 1, 1})}));
    EXPECT_EQ(step.program().stats().specializations, 0);
    EXPECT_TRUE(step.matches_reference({randoms(f32, {30, 200, 40}), randoms(f32, {1, 1, 40})}));
    EXPECT_TRUE(step.matches_reference({randoms(f32, {2, 7, 5}), randoms(f32, {1, 1, 5})}));
    EXPECT_EQ(step.program().stats().specializations, 1);
    EXPECT_THAT(
        error_of([&] { step.run({randoms(f32, {2, 7, 5}), randoms(f32, {3, 1, 5})}); }),
        HasSubstr(
            "test.frit:4:7: mul: cannot broadcast [2, 7, 5] with [3, 1, 5]: sizes 2 and 3 differ"));
  }
}

TEST(Program, WritesToTheCallersStridedBuffers) {
  const Program twice = compile(program("input x: f32[m, n]\noutput y = x * 2"));
  std::vector<float> memory = {1, 2, -1, -1, 3, 4, -1, -1};
  const Tensor left = Tensor::borrow(memory.data(), f32, {2, 2}, {4, 1});
  const Tensor right = Tensor::borrow(&memory[3], f32, {2, 2}, {4, -1});
  EXPECT_EQ(twice.run({left}, {.outputs = {right}})["y"].data(), right.data());
  EXPECT_THAT(memory, ElementsAre(1, 2, 4, 2, 3, 4, 8, 6));
  EXPECT_EQ(twice.stats().peak_bytes, 0);

  const auto into = [&](const Tensor& buffer) {
    return error_of([&] { twice.run({left}, {.outputs = {buffer}}); });
  };
  EXPECT_EQ(into(Tensor::borrow(memory.data(), f32, {2, 2}, {1, 4})),
            "output y: its buffer overlaps input x");
  EXPECT_EQ(into(Tensor::borrow(&memory[2], f32, {2, 2}, {0, 1})),
            "output y: its buffer's strides make elements overlap");
  EXPECT_EQ(into(Tensor::empty(f32, {4})),
            "output y: the result is f32[2, 2], but the buffer for it is f32[4]");
}

TEST(Program, RefusesAnOverlappingBufferForARepeatedGradient) {
  const Vjp pair = compile_vjp(
      program("input a: f32[n]\ninput b: f32[n]\ninput c: f32[n]\noutput y = a + b + c * 3"),
      {"a", "b", "c"});
  const Tensor x = randoms(f32, {2});
  const Tensor buffer = randoms(f32, {2});
  const Saved saved = pair.forward({x, x, x}).saved;
  EXPECT_EQ(error_of([&] { pair.backward(saved, {x}, {.outputs = {Tensor(), buffer, buffer}}); }),
            "output b: its buffer overlaps output c");
}

TEST(Program, GivesTheSameBitsOnAnyThreads) {
  const Program step =
      compile(program("input x: f32[m, n]\ny = x / sum(x * x, 1, keepdims=true)\noutput c = sum(y, "
                      "0)\noutput t = sum(y)"));
  const std::vector<Tensor> cases = {randoms(f32, {2000, 300}), randoms(f32, {2, 200000}),
                                     randoms(f32, {9000, 5})};
  const auto results = [&] {
    std::vector<std::vector<double>> all;
    for (const Tensor& x : cases) {
      for (const Tensor& output : step.run({x})) all.push_back(output.values());
    }
    return all;
  };
  std::array<std::vector<std::vector<double>>, 3> seen;
  {
    const std::jthread other([&] { seen[0] = results(); });
    seen[1] = results();
  }
  int ranges = 0;
  set_parallel_for([&](int64_t count, const std::function<void(int64_t, int64_t)>& body) {
    for (int64_t i = count; i-- > 0; ++ranges) body(i, i + 1);
  });
  seen[2] = results();
  set_parallel_for({});
  EXPECT_GT(ranges, 16);
  EXPECT_EQ(seen[0], seen[1]);
  EXPECT_EQ(seen[0], seen[2]);
}

TEST(Vjp, SavesLittleAndChecksItsCotangents) {
  const Vjp loss = compile_vjp(program("input x: f32[n, v]\ninput z: f32[n, v]\ninput t: i64[n]\n"
                                       "output loss = cross_entropy(x + z, t, reduction=\"none\")"),
                               {"x", "z"});
  const std::vector inputs = {randoms(f32, {6, 100}), randoms(f32, {6, 100}),
                              randoms(i64, {6}, {{0, 100}})};
  const auto [outputs, saved] = loss.forward(inputs);
  EXPECT_LE(saved.bytes(), 6 * (4 + 4 + 1));

  const Tensor dloss = randoms(f32, {6});
  const Tensor for_z = Tensor::empty(f32, {6, 100});
  const Outputs gradients = loss.backward(saved, {dloss}, {.outputs = {Tensor(), for_z}});
  const Graph whole = program(
      "input x: f32[n, v]\ninput z: f32[n, v]\ninput t: i64[n]\ninput d: f32[n]\n"
      "output dx = gradients([cross_entropy(x + z, t, reduction=\"none\")], [x], [d])");
  const Tensor wanted = test::reference_outputs(whole, {inputs[0], inputs[1], inputs[2], dloss})[0];
  EXPECT_TRUE(is_close(gradients["x"], wanted, 1e-6));
  EXPECT_TRUE(is_close(for_z, wanted, 1e-6));
  EXPECT_EQ(error_of([&] { loss.backward(saved, {randoms(f32, {5})}); }),
            "cotangent loss: expected f32[n], got f32[5]: axis 0 must be 6");
  EXPECT_THAT(error_of([&] { loss.backward({}, {dloss}); }),
              HasSubstr("needs the Saved from this program's own forward"));
}

TEST(Dump, ShowsEveryStageAndVariant) {
  const std::filesystem::path folder = testing::TempDir() + "frit_dump_" + std::to_string(getpid());
  compile_vjp(program("input x: f32[m, n]\noutput y = softmax(x)"), {"x"}).dump(folder);
  const auto text = [&](const std::string& name) {
    std::ifstream file(folder / name);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  EXPECT_THAT(text("0-differentiate.frit"), HasSubstr("f32[m, n] = softmax(x)"));
  EXPECT_THAT(text("2-simplify.frit"), HasSubstr("f32[m, 1] = reduce(x, [1], \"max\")"));
  EXPECT_THAT(text("rewrites.txt"), HasSubstr("converged"));
  EXPECT_THAT(text("forward/groups.dot"), HasSubstr("digraph"));
  EXPECT_THAT(text("backward/plan.txt"), HasSubstr("launch softmax_backward("));
  EXPECT_THAT(text("forward/kernels/softmax/form.txt"), HasSubstr("load x[i0, r1]: proved"));
  EXPECT_THAT(text("forward/kernels/softmax/variants.txt"), HasSubstr("short: n <= 128"));
  EXPECT_THAT(text("forward/kernels/softmax/resident.ll"), HasSubstr(" x float>"));
  EXPECT_THAT(text("forward/kernels/softmax/resident.s"), HasSubstr("softmax_resident:"));
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace frit
