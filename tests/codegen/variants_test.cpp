// Each kind of kernel, on both sides of each size at which a back end changes its variant.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <set>

#include "codegen/cpu/variants.h"
#include "codegen/cpu/vector/machine_code.h"
#include "runtime/exec/executable.h"
#include "tests/helpers/compiled.h"

namespace frit {
namespace {

using Sizes = Tensor::Sizes;

const std::vector<Sizes> matrices = {
    {0, 5},   {5, 0},   {1, 1},   {70, 2},   {70, 7},   {3, 7},    {5, 31},    {5, 32},   {17, 8},
    {33, 17}, {9, 128}, {9, 129}, {300, 40}, {5, 1031}, {3, 4097}, {2, 50257}, {1, 65537}};
const std::vector<Sizes> blocks = {{2, 0, 3},    {0, 2, 3},    {2, 3, 0},   {1, 1, 1},
                                   {3, 5, 7},    {2, 130, 7},  {3, 19, 11}, {2, 130, 17},
                                   {2, 3, 1025}, {1, 4100, 33}};

// Every input has the shape of the first, or its last axes.
void sweep(const std::string& body, const std::vector<Sizes>& shapes,
           const std::set<std::string>& on_cpu = {}) {
  const Graph graph = parse("frit 1\n" + body);
  for (const Device device : test::devices()) {
    const test::Compiled compiled(graph, {.device = device});
    std::seed_seq seed{1};
    test::Random random(seed);
    std::vector<StepTime> steps;
    for (const bool strided : {false, true}) {
      EXPECT_EQ(compiled.program().stats().specializations, 0);
      for (const Sizes& shape : shapes) {
        // Each order of axes compiles its own kernels, so the shapes share two.
        std::seed_seq order_seed{2 + (&shape - shapes.data()) % 2};
        test::Random order(order_seed);
        std::vector<Tensor> inputs;
        for (const Port& port : graph.inputs()) {
          const Tensor dense = test::random_tensor(
              random, port.type.dtype, Sizes(shape.end() - port.type.shape.size(), shape.end()));
          inputs.push_back(strided ? test::strided_copy(order, dense) : dense);
        }
        if (strided && inputs[0].numel() > 20000) continue;
        EXPECT_TRUE(compiled.matches_reference(inputs))
            << device.str() << " " << inputs[0].str() << (strided ? " strided" : "");
        if (device == Device::cpu()) compiled.program().run(inputs, {.profile = &steps});
      }
    }
    EXPECT_EQ(compiled.program().stats().graph_compiles, 1);
    std::set<std::string> used;
    for (const StepTime& step : steps) used.insert(step.variant);
    for (const std::string& variant : on_cpu)
      EXPECT_TRUE(device != Device::cpu() || used.contains(variant)) << variant;
  }
}

const std::set<std::string> all = {"tiny", "narrow", "short", "resident", "split", "general"};

TEST(Variants, Pointwise) {
  sweep("input x: f32[m, n]\ninput b: f32[n]\noutput y = tanh(x + b) * x", matrices,
        {"tiny", "narrow", "short", "resident", "general"});
}

TEST(Variants, Transpose) {
  sweep("input x: f32[m, n]\noutput y = transpose(x, 0, 1) + 1", matrices);
}

TEST(Variants, TransposeOfOuterAndInnerAxes) {
  sweep(
      "input x: bf16[a, b, c]\ninput k: bool[a, b, c]\noutput y = permute(where(k, x, 2), [2, 1, "
      "0])",
      {{300, 2, 70}, {9, 3, 130}, {65, 1, 1}});
}

TEST(Variants, SoftmaxAndItsGradient) {
  sweep(
      "input x: f32[m, n]\ninput dy: f32[m, n]\ny = softmax(x)\ndx = gradients([y], [x], "
      "[dy])\noutput y, dx",
      matrices, all);
}

TEST(Variants, SoftmaxOnAMiddleAxis) {
  sweep("input x: f32[a, b, c]\noutput y = softmax(x, axis=1)", blocks,
        {"tiny", "resident", "split", "general"});
}

TEST(Variants, TwoShortAxes) {
  const std::vector<Sizes> shapes = {{16, 2, 3}, {700, 7, 7}, {33, 15, 2}, {40, 1, 1}};
  sweep("input x: f32[a, b, c]\noutput y = softmax(x, axis=1), z = cumsum(flip(x, [1]), 2)", shapes,
        {"tall"});
  sweep("input x: f16[a, b, c]\noutput y = concat([x, flip(x, [2]) * 2, slice(x, 1, 0, 1)], 1)",
        shapes, {"tall"});
}

TEST(Variants, ConcatsOfUnlikePieces) {
  sweep(
      "input x: f32[m, n]\ny = concat([x * 2, slice(x, 1, 0, 3), slice(x, 1, 2)], 1)\noutput y, z "
      "= softmax(y)",
      matrices);
  sweep("input x: i64[a, b, c]\noutput y = roll(x, [2], [1]) + roll(x, [1], [0])", blocks);
}

TEST(Variants, EveryOtherElement) {
  sweep("input x: bf16[m, n]\noutput y = slice(x, 1, step=2) + 1", matrices);
}

TEST(Variants, HalfPrecision) {
  sweep("input x: bf16[m, n]\noutput y = log_softmax(x)", matrices, all);
}

TEST(Variants, Variance) { sweep("input x: f32[m, n]\noutput y = var(x + 100, 1)", matrices, all); }

TEST(Variants, EqualElementsHaveNoVariance) {
  const Graph graph = parse(R"(frit 1
input x: f32[m, n]
output rows = layer_norm(x, [n], eps=1e-12), columns = batch_norm(x, training=true, eps=1e-12)
output spread = var(x, correction=0))");
  for (const Device device : test::devices()) {
    const test::Compiled compiled(graph, {.device = device});
    for (const Sizes& shape : {Sizes{70, 7}, {9, 129}, {2, 50257}, {1100, 26}}) {
      const Tensor x = Tensor::empty(f32, shape);
      std::ranges::fill(x.elements<float>(), 0.1F);
      for (const Tensor& y : compiled.run({x})) {
        EXPECT_EQ(std::ranges::count(y.values(), 0.0), y.numel())
            << device.str() << " " << x.str() << " to " << y.str();
      }
    }
  }
}

// The parts of a long row have means that differ by less than a thousand times their rounding.
TEST(Variants, AVarianceThatIsTakenInPartsKeepsItsDigits) {
  const Graph graph = parse("frit 1\ninput x: f32[n, m]\noutput v = var(x, 0, correction=0)");
  for (const Device device : test::devices()) {
    const test::Compiled compiled(graph, {.device = device});
    for (const int64_t columns : {1, 8}) {
      const Tensor x = Tensor::empty(f32, {70'000, columns});
      const std::span<float> elements = x.elements<float>();
      std::ranges::fill(elements, 1000.1F);
      std::ranges::fill(elements.first(elements.size() / 2), 1000.4F);
      const double half_gap = (double{1000.4F} - double{1000.1F}) / 2;
      for (const double found : compiled.run({x})[0].values())
        EXPECT_NEAR(found / (half_gap * half_gap), 1, 1e-5) << device.str() << " " << x.str();
    }
  }
}

TEST(Variants, ColumnAccumulators) {
  sweep(R"(input x: f32[m, n]
input dy: f32[m, n]
input w: f32[n]
y = x * rsqrt(mean(x * x, -1, keepdims=true) + 0.001) * w
dx, dw = gradients([y], [x, w], [dy])
output dx, dw)",
        matrices, all);
}

TEST(Variants, ReductionsOverAnyAxes) {
  sweep(
      "input x: f32[a, b, c]\noutput p = sum(x, [0, 2])\noutput q = sum(x, [0, 1])\noutput r = "
      "sum(x)",
      blocks);
  sweep("input x: f32[a, b, c]\noutput y = sum(x, 1)", {{2, 70, 1100}}, {"split"});
}

TEST(Variants, Scans) {
  sweep("input x: f32[m, n]\ninput k: i32[m, n]\noutput y = cumsum(x, 1)\noutput z = cumsum(k, 0)",
        matrices);
}

TEST(Variants, CollidingScatters) {
  const test::Compiled scatters(parse(R"(frit 1
input w: f32[v, n]
input dy: f32[m, n]
input row: i64[m]
input x: f32[m, n]
input column: i64[m, n]
output by_rows = gradients([embedding(row % 5, w)], [w], [dy])
output within_rows = scatter_add(x, 1, column % 3, dy))"),
                                {});
  std::seed_seq seed{3};
  test::Random random(seed);
  for (const auto [m, n] : {std::array{9, 3}, {9, 41}, {150, 195}}) {
    const auto make = [&](DType dtype, const Sizes& shape) {
      return test::random_tensor(random, dtype, shape);
    };
    EXPECT_TRUE(scatters.matches_reference({make(f32, {5, n}), make(f32, {m, n}), make(i64, {m}),
                                            make(f32, {m, n}), make(i64, {m, n})}))
        << n;
  }
}

TEST(Variants, RowsThatArePermutedAndTurned) {
  sweep(R"(input x: bf16[a, b, c]
input scale: bf16[c]
turned = concat([-slice(x, -1, start=3), slice(x, -1, end=3)], axis=-1)
output y = transpose(turned * scale + x, 0, 1))",
        {{3, 5, 7}, {2, 70, 19}, {5, 3, 40}, {3, 2, 131}});
}

TEST(Variants, ConcatsOfFixedPieces) {
  for (const int length : {16, 24, 64, 128}) {
    sweep(fmt::format(R"(input x: bf16[a, b, {}]
turned = concat([-slice(x, -1, start=8), slice(x, -1, end=8)], axis=-1)
output y = softmax(turned + x)
output z = turned * x)",
                      length),
          {{3, 5, length}, {1, 70, length}});
  }
}

TEST(Variants, NestedConcatsOfUnlikePieces) {
  sweep(R"(input x: f32[m, n]
joined = concat([concat([x, slice(x, 1, 3)], 1), flip(x, 1)], 1)
output y = joined * 2
output z = concat([concat([joined, x], 1), slice(x, 1, -2)], 1))",
        {{2, 0}, {3, 2}, {5, 31}, {2, 1031}});
}

TEST(Variants, RowsThatAreReadAcrossMemory) {
  sweep(R"(input x: f32[m, n]
y = softmax(transpose(x, 0, 1))
output y
output columns = sum(y * y, 0))",
        {{40, 300}, {1031, 5}, {17, 33}, {129, 70}, {2100, 19}});
}

TEST(Variants, LongColumnsAreSplit) {
  sweep("input x: f32[m, n]\noutput y = (x - mean(x, 0)) / var(x, 0)", {{1100, 260}}, {"split"});
}

TEST(Variants, ReshapesThatCrossRows) {
  sweep(R"(input x: f32[a, b, c]
crossed = reshape(flip(x, 0), [c, a, b])
output y = crossed * 2
output z = softmax(crossed))",
        {{3, 40, 19}, {2, 131, 8}, {5, 9, 64}, {4, 200, 1}, {2, 0, 9}});
}

TEST(Variants, RoundingToBf16KeepsEveryNan) {
  const Program program = compile(parse(R"(frit 1
input x: f32[n]
input h: bf16[n]
output scaled = cast(x * cast(h, f32), bf16)
output largest = maximum(h / h - 1, h) + h
output invalid = h / h * h)"));
  const Tensor x = Tensor::empty(f32, {40});
  for (uint32_t i = 0; i < 40; ++i)
    x.elements<float>()[i] = std::bit_cast<float>((i << 31) | (0x7fffffff - i));
  for (const Tensor& output : program.run({x, Tensor::from(std::vector(40, 0.0), bf16, {40})})) {
    for (const double value : output.values()) EXPECT_TRUE(std::isnan(value));
  }
}

// Outputs this large bypass the cache, directly or through scratch, and begin within a cache line.
template <class T>
void expect_large_sums(const std::vector<int64_t>& lengths) {
  constexpr int64_t count = (int64_t{33} << 20) / sizeof(T);
  constexpr DType dtype = dtype_of<T>();
  const Program program = compile(parse(fmt::format(
      "frit 1\ninput x: {0}[m, n]\ninput b: {0}[n]\noutput y = x + b", name_of(dtype))));
  std::vector<T> x(count);
  std::vector<T> y(count + 64);
  for (int64_t i = 0; i < count; ++i) x[i] = static_cast<T>(i % 61);
  for (const int64_t n : lengths) {
    const int64_t m = count / n;
    std::ranges::fill(y, T{127});
    T* first = y.data() + 1 +
               (n % 16 == 0 ? -reinterpret_cast<uintptr_t>(y.data() + 1) % 64 / sizeof(T) : 0);
    program.run({Tensor::borrow(x.data(), dtype, {m, n}), Tensor::borrow(x.data() + 1, dtype, {n})},
                {.outputs = {Tensor::borrow(first, dtype, {m, n})}});
    int64_t wrong = 0;
    for (int64_t row = 0; row < m * n; row += n) {
      for (int64_t j = 0; j < n; ++j) wrong += first[row + j] != x[row + j] + x[j + 1];
    }
    EXPECT_EQ(wrong, 0) << n;
    EXPECT_EQ(first[-1], 127) << n;
    EXPECT_EQ(first[m * n], 127) << n;
  }
}

TEST(Variants, OutputsLargerThanTheCache) {
  expect_large_sums<float>({5, 16, 17, 48, 100, 301, 1031, 4099});
  expect_large_sums<uint8_t>({45, 1031});
}

// Runs with every unit of work as a range of its own, last first. Gives the most that a kernel had.
int64_t most_units(const Program& program, const std::vector<Tensor>& inputs, Outputs& outputs) {
  int64_t most = 0;
  set_parallel_for([&](int64_t count, const std::function<void(int64_t, int64_t)>& body) {
    most = std::max(most, count);
    for (int64_t unit = count; unit-- > 0;) body(unit, unit + 1);
  });
  outputs = program.run(inputs);
  set_parallel_for({});
  return most;
}

TEST(Variants, SixtyFourThreadsHaveWorkAndChangeNoBit) {
  const std::string norm =
      "input w: f32[n]\ny = layer_norm(x, shape(w), w)\ndx, dw = gradients([y], [x, w], "
      "[x])\noutput dx, dw";
  const std::vector<std::pair<std::string, std::vector<Sizes>>> cases = {
      {"output y = exp(x)", {{1, 1 << 18}}},
      {"output y = softmax(x)", {{1, 1 << 18}, {3, 100003}, {256, 1024}, {1 << 16, 3}}},
      {"output y = sum(x, 1)", {{16, 1 << 16}}},
      {"output y = sum(x, 0)", {{1 << 16, 4}, {1 << 13, 64}}},
      {norm, {{2, 1 << 18}, {2048, 200}}},
      {"output y = scatter_add(x, 1, cast(x > 0, i64), x)", {{2048, 200}}},
      {"output y = gradients([embedding(cast(sum(x, 1) > 0, i64), x)], [x], [x])", {{16, 4096}}}};
  std::seed_seq seed{5};
  test::Random random(seed);
  const Tensor pool = test::random_tensor(random, f32, {1 << 21});
  for (const auto& [body, shapes] : cases) {
    const Graph graph = parse("frit 1\ninput x: f32[m, n]\n" + body);
    const Program program = compile(graph);
    for (const Sizes& shape : shapes) {
      // A single long row is shared out whatever its stride.
      for (int64_t step = 1; step <= (shape[0] == 1 ? 2 : 1); ++step) {
        std::vector inputs = {Tensor::borrow(pool.data(), f32, shape, {shape[1] * step, step})};
        if (graph.inputs().size() > 1)
          inputs.push_back(Tensor::borrow(pool.data(), f32, {shape[1]}));
        Outputs apart;
        EXPECT_GE(most_units(program, inputs, apart), 64) << body << inputs[0].str();
        const Outputs usual = program.run(inputs);
        for (size_t i = 0; i < usual.size(); ++i) {
          EXPECT_TRUE(std::ranges::equal(usual[i].elements<float>(), apart[i].elements<float>()))
              << body << inputs[0].str();
        }
      }
    }
  }
}

TEST(Variants, TransposedInputs) {
  const test::Compiled compiled(parse("frit 1\ninput x: f32[m, n]\noutput y = exp(x)"), {});
  std::seed_seq seed{7};
  test::Random random(seed);
  for (const int64_t n : {5, 64, 197}) {
    const Tensor columns = test::random_tensor(random, f32, {n, 35});
    EXPECT_TRUE(compiled.matches_reference({Tensor::borrow(columns.data(), f32, {35, n}, {1, 35})}))
        << n;
  }
}

TEST(Variants, StridedRowsAreSplitToo) {
  const test::Compiled compiled(parse("frit 1\ninput x: f32[m, n]\noutput y = softmax(x)"), {});
  std::seed_seq seed{6};
  test::Random random(seed);
  const Tensor x = test::strided_copy(random, test::random_tensor(random, f32, {1, 65539}));
  EXPECT_TRUE(compiled.matches_reference({x}));
  std::vector<StepTime> steps;
  compiled.program().run({x}, {.profile = &steps});
  EXPECT_EQ(steps.at(0).variant, "general_split");
}

// Row reductions, a column accumulator, a transpose, a checked gather and halves.
const char* const medley = R"(frit 1
input x: f32[m, n]
input w: bf16[n]
input label: i64[m]
y = softmax(x * w)
dx, dw = gradients([y], [x, w], [x])
output dx, dw
output t = transpose(x, 0, 1)
output loss = cross_entropy(x, label))";

TEST(Variants, RunAtOtherVectorWidths) {
  std::seed_seq seed{4};
  test::Random random(seed);
  std::vector<std::string> targets = {"native/128", "native/512"};
  if (cpu::Target::host().is_x86()) targets[0] = "x86-64";
  for (const std::string& arch : targets) {
    const test::Compiled compiled(parse(medley), {.arch = arch});
    for (const auto [m, n] :
         {std::array{70, 5}, {70, 9}, {17, 21}, {35, 43}, {5, 1031}, {1, 65537}}) {
      Tensor label = Tensor::empty(i64, {m});
      for (int64_t& value : label.elements<int64_t>()) value = static_cast<int64_t>(random() % n);
      EXPECT_TRUE(compiled.matches_reference({test::random_tensor(random, f32, {m, n}),
                                              test::random_tensor(random, bf16, {n}), label}))
          << arch << " " << n;
    }
  }
  EXPECT_THAT([] { compile(parse(medley), {.arch = "native/100"}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("'100' is not a vector width")));
}

// The function of each variant of each kernel.
void for_each_function(const cpu::Target& target,
                       const std::function<void(const cpu::Emitted&)>& body) {
  const Program program = compile(parse(medley));
  const std::vector inputs = {Tensor::empty(f32, {0, 0}), Tensor::empty(bf16, {0}),
                              Tensor::empty(i64, {0})};
  for (const auto& info :
       Executable::of(program).specialization_for(inputs)->forward.plan->kernels) {
    const auto table = cpu::variants_of(info.kernel, target);
    for (const auto& row : table.rows()) body(row.emit().function);
  }
}

// Its vectors lie across the rows, and a kernel may have just one.
bool may_be_scalar(const cpu::Emitted& function) { return function.name.ends_with("_tiny"); }

TEST(Variants, GenerateCodeForAvx512) {
  if (!cpu::Target::host().is_x86()) GTEST_SKIP() << "this build generates no x86 code";
  for_each_function(cpu::Target::named("skylake-avx512"), [](const cpu::Emitted& function) {
    const std::string assembly = cpu::compile_listing(function.unit).assembly;
    EXPECT_TRUE(may_be_scalar(function) || assembly.find("%zmm") != std::string::npos)
        << function.name;
    EXPECT_THAT(assembly, testing::Not(testing::HasSubstr("call"))) << function.name;
  });
}

// LLVM's own driver has the AArch64 back end, which would add a fifth to the library's size.
TEST(Variants, GenerateCodeForNeon) {
  const cpu::Target neon{.name = "neoverse-n1", .features = "+neon", .foreign = true};
  const std::filesystem::path file =
      std::filesystem::path(testing::TempDir()) / fmt::format("frit_neon_{}.ll", getpid());
  const std::string command = fmt::format("'{}' -O1 -mtriple=aarch64-linux-gnu -mcpu={} -o - '{}'",
                                          FRIT_LLC, neon.name, file.string());
  for_each_function(neon, [&](const cpu::Emitted& function) {
    std::ofstream(file) << cpu::print_ir(function.unit);
    FILE* llc = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
    ASSERT_NE(llc, nullptr);
    std::string assembly;
    for (int c = std::fgetc(llc); c != EOF; c = std::fgetc(llc)) assembly += static_cast<char>(c);
    EXPECT_EQ(pclose(llc), 0) << function.name;
    EXPECT_TRUE(may_be_scalar(function) || assembly.find(".4s") != std::string::npos)
        << function.name;
    EXPECT_THAT(assembly, testing::Not(testing::HasSubstr("\tbl\t"))) << function.name;
  });
  std::filesystem::remove(file);
}

TEST(Variants, ComparisonsOfAnIndex) {
  const test::Compiled masks(parse(R"(frit 1
input k: i64[m, 1]
input x: f32[n]
column = arange(n)
gathered = unsqueeze(index_select(arange(n) * 2, 0, squeeze(k, 1) % n), 1)
output same = column == k
output before = 3 - column < k
output after = gathered <= column)"),
                             {});
  Tensor k = Tensor::empty(i64, {7, 1});
  std::ranges::copy(
      std::array<int64_t, 7>{INT64_MIN, -5, 0, 17, (int64_t{1} << 32) + 2, 299, INT64_MAX},
      k.elements<int64_t>().begin());
  std::seed_seq seed{2};
  test::Random random(seed);
  for (const int n : {20, 300})
    EXPECT_TRUE(masks.matches_reference({k, test::random_tensor(random, f32, {n})}));
}

TEST(Variants, SmallProducts) {
  const test::Compiled products(parse(R"(frit 1
input a: f32[t, m, k]
input b: f32[t, k, n]
input c: f32[n, k]
output plain = a @ b
output flipped = linear(a, c)
output summed = transpose(a, 1, 2) @ (a @ b))"),
                                {});
  std::seed_seq seed{2};
  test::Random random(seed);
  for (const auto [t, m, k, n] : {std::array{1, 1, 1, 8},
                                  {3, 7, 5, 24},
                                  {1, 64, 64, 64},
                                  {1, 9, 65, 64},
                                  {5, 1001, 8, 16},
                                  {2, 70, 3, 12}}) {
    const auto make = [&](const Sizes& shape) { return test::random_tensor(random, f32, shape); };
    EXPECT_TRUE(products.matches_reference({make({t, m, k}), make({t, k, n}), make({n, k})}))
        << m << " " << k << " " << n;
  }
}

TEST(Variants, Compaction) {
  sweep(
      "input x: f32[m, n]\ny = masked_select(x, x > 0)\ndx = gradients(sum(y * y), [x])\noutput y, "
      "dx",
      matrices);
}

}  // namespace
}  // namespace frit
