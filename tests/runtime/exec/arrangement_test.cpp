// Calls whose tensors have their axes in other orders, and calls that update their inputs.

#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "runtime/exec/executable.h"
#include "tests/helpers/compiled.h"

namespace frit {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using Sizes = Tensor::Sizes;
using Tensors = std::vector<Tensor>;

test::Random fixed_random() {
  std::seed_seq seed{1};
  return test::Random(seed);
}

Tensor with_strides(const Tensor& x, Sizes shape, Sizes strides) {
  return Tensor::borrow(x.data(), x.dtype(), std::move(shape), std::move(strides), x.device(),
                        x.owner());
}

// Its axes lie in this order, outermost first.
Tensor in_order(const Tensor& x, const std::vector<int>& order) {
  Sizes strides(x.rank());
  int64_t step = 1;
  for (int at = x.rank(); at-- > 0;)
    strides[order[at]] = std::exchange(step, step * x.shape()[order[at]]);
  return with_strides(x, x.shape(), strides);
}

Tensor indices(std::vector<double> values) {
  return Tensor::from(values, i64, {std::ssize(values)});
}

std::vector<std::string> variants_of(const Program& program, const Tensors& inputs) {
  std::vector<StepTime> steps;
  program.run(inputs, {.profile = &steps});
  std::vector<std::string> names;
  std::ranges::transform(steps, std::back_inserter(names), &StepTime::variant);
  return names;
}

constexpr auto norms = R"(frit 1
input x: f32[n, 8, h, w]
input dy: f32[n, 8, h, w]
input weight: f32[8]
y = group_norm(x, 2, weight) + batch_norm(x, training=true) + softmax(x, axis=2)
dx, dweight = gradients([y], [x, weight], [dy])
output y, dx, dweight)";

TEST(Layouts, EveryOrderRunsTunedCodeAndIsKept) {
  const Graph graph = parse(norms);
  test::Random random = fixed_random();
  for (const Device device : test::devices()) {
    const test::Compiled compiled(graph, {.device = device, .keep_layout = true});
    int64_t count = 0;
    for (const std::vector<int>& order : {std::vector{0, 2, 3, 1}, {3, 2, 1, 0}}) {
      for (const Sizes& shape : {Sizes{2, 8, 5, 9}, {3, 8, 4, 10}}) {
        const Tensors inputs = {in_order(test::random_tensor(random, f32, shape), order),
                                in_order(test::random_tensor(random, f32, shape), order),
                                test::random_tensor(random, f32, {8})};
        EXPECT_TRUE(compiled.matches_reference(inputs)) << device.str();
        const Tensors placed = {test::placed_on(device, inputs[0]),
                                test::placed_on(device, inputs[1]), inputs[2].to(device)};
        EXPECT_THAT(variants_of(compiled.program(), placed), Each(Not(StartsWith("general"))));
        const Outputs outputs = compiled.program().run(placed);
        EXPECT_EQ(outputs["y"].strides(), inputs[0].strides());
        EXPECT_EQ(outputs["dx"].strides(), inputs[0].strides());
      }
      EXPECT_EQ(compiled.program().stats().specializations, ++count);
    }
  }
}

TEST(Layouts, OutputsAreRowMajorUnlessAskedOtherwise) {
  const Program program = compile(parse("frit 1\ninput x: f32[m, n]\noutput y = x + 1"));
  const Tensor x = in_order(Tensor::from(std::array{1., 2., 3., 4., 5., 6.}, f32, {2, 3}), {1, 0});
  EXPECT_THAT(program.run({x})[0].elements<float>(), testing::ElementsAre(2, 4, 6, 3, 5, 7));
}

TEST(Layouts, SlicedRowsAndRepeatsRunTunedCode) {
  const Graph graph =
      parse("frit 1\ninput x: f32[m, n]\ninput b: f32[m, n]\noutput y = softmax(x * b)");
  const test::Compiled compiled(graph, {});
  test::Random random = fixed_random();
  for (const auto& [length, variant] : std::map<int64_t, std::string>{
           {3, "tiny"}, {20, "short"}, {300, "resident"}, {70'000, "split"}}) {
    const Tensor wide = test::random_tensor(random, f32, {3, length + 5});
    const Tensor sliced = with_strides(wide, {3, length}, {length + 5, 1});
    for (const Sizes& strides : {Sizes{0, 1}, {1, 0}}) {
      const Tensors inputs = {sliced, with_strides(wide, {3, length}, strides)};
      EXPECT_TRUE(compiled.matches_reference(inputs)) << length;
      EXPECT_THAT(variants_of(compiled.program(), inputs), Each("sliced_" + variant));
    }
  }
}

TEST(Layouts, OnlyTheLatestAreKept) {
  const Program program =
      compile(parse("frit 1\ninput x: i64[a, b, c, d, e]\noutput y = x"), {.keep_layout = true});
  test::Random random = fixed_random();
  const Tensor x = test::random_tensor(random, i64, {2, 2, 2, 2, 2});
  std::vector<int> order = {0, 1, 2, 4, 3};
  const Tensor first = in_order(x, order);
  for (size_t count = 0; count <= Executable::most_arrangements; ++count) {
    EXPECT_EQ(program.run({in_order(x, order)})[0].values(), in_order(x, order).values());
    std::ranges::next_permutation(order);
  }
  program.run({first});
  EXPECT_EQ(program.stats().specializations, Executable::most_arrangements + 2);
}

// The first outputs update the first inputs. Gives the bytes that the call allocated at its peak.
int64_t check_update(const std::string& text, const Tensors& inputs, size_t count) {
  const Graph graph = parse("frit 1\n" + text);
  const Tensors wanted = test::reference_outputs(graph, inputs);
  int64_t peak = 0;
  for (const Device device : test::devices()) {
    std::map<void*, Tensor> copies;
    Tensors given;
    for (const Tensor& x : inputs) {
      Tensor& copy = copies[x.data()];
      if (!copy.defined()) {
        // All of its memory, since the first tensor there may be a part.
        const Tensor& whole = *std::ranges::find(inputs, x.data(), &Tensor::data);
        copy = with_strides(whole, {whole.numel()}, {1}).clone().to(device);
      }
      given.push_back(with_strides(copy, x.shape(), x.strides()));
    }
    const Program program = compile(graph, {.device = device});
    const Outputs outputs = program.run(given, {.outputs = {given.begin(), given.begin() + count}});
    for (size_t port = 0; port < wanted.size(); ++port) {
      const Tensor& found = port < count ? given[port] : outputs[port];
      EXPECT_TRUE(test::is_close(found.to(Device::cpu()), wanted[port], 1e-6))
          << device.str() << ", output " << port << " of\n"
          << text;
    }
    peak = std::max(peak, program.stats().peak_bytes);
  }
  return peak;
}

TEST(Updates, CostWhatTheyTouch) {
  test::Random random = fixed_random();
  const std::string inputs = "input x: f32[n, d]\ninput m: f32[n, d]\ninput i: i64[k]\n";
  for (const auto& [body, count] : std::map<std::string, size_t>{
           {"a = m * 0.9 + x\noutput y = x - a / (abs(m) + 1), z = a", 2},
           {"output y = index_put(x, [i], 7)", 1},
           {"output y = index_put(x, [i], index_select(x, 0, i - 1) * 2, accumulate=true)", 1},
           {"a = index_put(x, [i], 1)\nb = index_put(a, [i + 1], index_select(a, 0, i - 1))\n"
            "output y = index_put(b, [i + 2], 3), z = m, total = sum(x), later = sum(b)",
            2},
           {"output y = reshape(index_put(flatten(x), [i], 5), [n, d])", 1},
           {"output y = softmax(x) + m", 1}}) {
    for (const std::vector<int>& order : {std::vector{0, 1}, {1, 0}}) {
      const Tensors given = {in_order(test::random_tensor(random, f32, {200, 33}), order),
                             in_order(test::random_tensor(random, f32, {200, 33}), order),
                             indices({3, 100})};
      const int64_t peak = check_update(inputs + body, given, count);
      // A column-major matrix has no flat view.
      if (order[0] == 1 && body.find("flatten") != std::string::npos) continue;
      EXPECT_LT(peak, 2000) << body;
    }
  }
}

TEST(Updates, ThoseThatCannotBeInPlaceAreCopied) {
  test::Random random = fixed_random();
  const std::string inputs = "input x: f32[n, n]\ninput m: f32[n, n]\ninput i: i64[k]\n";
  for (const auto& [body, count] :
       std::map<std::string, size_t>{{"output y = m, z = x", 2},
                                     {"output y = transpose(x, 0, 1)", 1},
                                     {"output y = roll(x, [1], [0]) + flip(x, [1])", 1},
                                     {"output y = matmul(x, m), z = x", 2},
                                     {"a = index_put(x, [i], 1)\noutput y = a, z = x + a", 1},
                                     {"a = x + 1\noutput y = a, z = a, w = matmul(a, x)", 2},
                                     {"output y = x - index_select(x, 0, slice(i, 0, 0, 1))", 1}}) {
    const Tensor x = test::random_tensor(random, f32, {40, 40});
    check_update(inputs + body, {x, test::random_tensor(random, f32, {40, 40}), indices({3, 9})},
                 count);
  }
  const Tensor x = test::random_tensor(random, f32, {40, 40});
  for (const Tensor& alias : {x, in_order(x, {1, 0})})
    check_update(inputs + "output y = x * 2 + m, z = sum(m)", {x, alias, indices({})}, 1);
}

TEST(Updates, NothingIsWrittenIfAnIndexIsBad) {
  const Graph graph = parse(R"(frit 1
input x: f32[n]
input i: i64[k]
input j: i64[k]
output y = index_put(x, [i], gather(x, 0, j) + 1))");
  for (const Device device : test::devices()) {
    const Program program = compile(graph, {.device = device});
    const Tensor x = Tensor::from(std::array{1., 2., 3.}, f32, {3}).to(device);
    const Tensor good = indices({0, 1, 2}).to(device);
    const Tensor bad = indices({0, 3, 2}).to(device);
    bool began = false;
    const auto run = [&](const Tensor& i, const Tensor& j) {
      return test::error_of([&] {
        program.run({x, i, j}, {.outputs = {x}, .began_updating = &began});
        synchronize(device);
      });
    };
    EXPECT_THAT(run(bad, good), HasSubstr("index_put: index 3 is out of range"));
    // A GPU goes on after a bad index, with a zero for what it could not read.
    if (device == Device::cpu()) {
      EXPECT_THAT(run(good, bad), HasSubstr("gather: index 3 is out of range"));
      EXPECT_FALSE(began);
    }
    EXPECT_THAT(x.values(), testing::ElementsAre(1, 2, 3));
    EXPECT_EQ(run(good, good), "no error");
    EXPECT_THAT(x.values(), testing::ElementsAre(2, 3, 4));
    EXPECT_TRUE(began);
  }
}

TEST(Updates, ADonatedInputIsTakenOnlyWhereThatIsSafe) {
  const Program program = compile(
      parse("frit 1\ninput x: f32[n]\ninput g: f32[n]\noutput s = cast(g, f64), y = x - g"));
  const auto fresh = [] { return Tensor::from(std::array{1., 2., 3., 4.}, f32, {4}); };
  const Tensor x = fresh();
  EXPECT_EQ(program.run({x, fresh()}, {.donated = {0}})["y"].data(), x.data());
  EXPECT_THAT(x.values(), Each(0));

  const Tensor shared = fresh();
  EXPECT_NE(program.run({shared, shared}, {.donated = {0}})["y"].data(), shared.data());
  const Tensor repeated = with_strides(shared, {4}, {0});
  EXPECT_THAT(program.run({repeated, fresh()}, {.donated = {0}})["y"].values(),
              testing::ElementsAre(0, -1, -2, -3));
  EXPECT_EQ(shared.values(), fresh().values());
  EXPECT_EQ(test::error_of([&] { program.run({x, x}, {.donated = {2}}); }),
            "cannot donate input 2: the program has 2");
}

TEST(Updates, BuffersThatCannotBeWrittenAreRefused) {
  const Graph graph = parse(
      "frit 1\ninput x: f32[n]\ninput g: f32[n]\noutput y = x - g, z = sum(g, 0, keepdims=true)");
  const Tensor x = Tensor::from(std::array{1., 2., 3., 4.}, f32, {4});
  const Tensor g = x.clone();
  const auto error = [&](const Tensors& inputs, Tensors outputs) {
    return test::error_of([&] { compile(graph).run(inputs, {.outputs = std::move(outputs)}); });
  };
  EXPECT_EQ(error({x, x}, {x, x}), "output z: its buffer overlaps output y");
  EXPECT_EQ(error({x, g}, {{}, g}),
            "output z: the result is f32[1], but the buffer for it is f32[4]");
  const Tensor repeated = with_strides(x, {4}, {0});
  EXPECT_EQ(error({repeated, g}, {repeated}),
            "output y: its buffer's strides make elements overlap");
  EXPECT_EQ(test::error_of([&] { compile_vjp(graph, {"x"}).forward({x, g}, {.outputs = {x}}); }),
            "output y: its buffer overlaps input x");
}

}  // namespace
}  // namespace frit
