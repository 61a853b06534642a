// Each variant on both sides of its limits, against the reference.

#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "fusion/kernel/builder.h"
#include "runtime/backend.h"
#include "tests/runtime/cuda/harness.h"

namespace frit::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string softmax_of(const std::string& dtype) {
  return "input x: " + dtype + "[m, n]\noutput y = softmax(x)";
}

constexpr auto middle_softmax = "input x: f32[a, b, c]\noutput y = softmax(x, 1)";

constexpr auto layer_norm_gradients = R"(
input x: f32[m, n]
input w: f32[n]
input b: f32[n]
input dy: f32[m, n]
dx, dw, db = gradients([layer_norm(x, [n], w, b)], [x, w, b], [dy])
output dx, dw, db)";

TEST(Rows, TakeTheVariantThatHoldsThem) {
  OnGpu softmax(softmax_of("f32"));
  const std::pair<int64_t, const char*> cases[] = {{0, "empty"},
                                                   {4, "resident1_aligned"},
                                                   {128, "resident1_aligned"},
                                                   {132, "resident2_aligned"},
                                                   {256, "resident2_aligned"},
                                                   {260, "resident4_aligned"},
                                                   {4096, "resident4_aligned"},
                                                   {4100, "resident8_aligned"},
                                                   {32768, "resident8_aligned"},
                                                   {32772, "split_aligned"},
                                                   {1, "resident1_ragged"},
                                                   {125, "resident1_ragged"},
                                                   {126, "resident2_ragged"},
                                                   {253, "resident2_ragged"},
                                                   {254, "resident4_ragged"},
                                                   {4093, "resident4_ragged"},
                                                   {4094, "resident8_ragged"},
                                                   {24573, "resident8_ragged"},
                                                   {24574, "split_ragged"},
                                                   {50257, "split_ragged"}};
  for (const auto& [length, variant] : cases)
    EXPECT_EQ(softmax.at({{5, length}}), variant) << length;
  EXPECT_EQ(softmax.at({{1001, 7}}), "resident1_ragged");
  EXPECT_EQ(softmax.at({{0, 8}}), "empty");
  EXPECT_EQ(softmax.program.stats().kernel_compiles, 10);
}

TEST(Rows, AreSplitOnlyWhileFew) {
  OnGpu sums("input x: f32[m, n]\noutput y = sum(x, 1)");
  EXPECT_EQ(sums.at({{2, 4096}}), "resident4_aligned");
  EXPECT_EQ(sums.at({{527, 4100}}), "split_aligned");
  EXPECT_EQ(sums.at({{528, 4100}}), "streamed_aligned");
  EXPECT_EQ(sums.at({{3, 0}}), "resident1_aligned");
}

TEST(Rows, WorkAtEveryAlignment) {
  OnGpu gradient(R"(
input y: f32[m, n]
input dy: f32[m, n]
input w: f32[n]
output dx = y * (dy - sum(dy * y * w, 1, true)), twice = dy * 2)");
  for (const int64_t length : {1, 2, 8, 37, 1021, 50257}) {
    const auto inputs = gradient.inputs({{3, length}, {3, length}, {length}});
    for (const int skew : {0, 1, 2, 3})
      EXPECT_THAT(gradient.run(inputs, {skew, 3 - skew, 1}, skew / 2), HasSubstr("ragged"));
  }
}

TEST(Rows, WorkInEveryFloatingType) {
  for (const char* dtype : {"f16", "bf16", "f64"}) {
    OnGpu softmax(softmax_of(dtype));
    EXPECT_EQ(softmax.at({{9, 64}}), "resident1_aligned");
    EXPECT_EQ(softmax.run(softmax.inputs({{9, 1001}}), {1}), "resident4_ragged");
    EXPECT_EQ(softmax.at({{2, 50257}}), "split_ragged");
  }
}

TEST(Rows, OfHalvesWorkAtEveryAlignment) {
  for (const std::string dtype : {"f16", "bf16"}) {
    OnGpu program(fmt::format(
        "input x: {0}[m, n]\ninput z: {0}[m, n]\noutput y = exp(x) * z, t = x - z", dtype));
    const auto inputs = program.inputs({{9, 301}, {9, 301}});
    for (int skew = 0; skew < 8; ++skew)
      EXPECT_THAT(program.run(inputs, {skew, 7 - skew}, skew / 2), HasSubstr("ragged"));
  }
}

TEST(Rows, MaySpanSeveralAxes) {
  OnGpu norm("input x: f32[a, b, c]\noutput y = x - mean(x, [0, 2], true), v = var(x, [0, 2])");
  EXPECT_EQ(norm.at({{3, 5, 8}}), "resident1_aligned");
  EXPECT_EQ(norm.at({{30, 5, 7}}), "resident4_ragged");
  EXPECT_EQ(norm.at({{300, 2, 131}}), "split_ragged");
}

TEST(OnlineForms, AgreeWithTwoPassesOnInfinitiesAndNan) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr int64_t length = 40000;
  OnGpu program(R"(
input x: f32[m, n]
output total = sum(exp(x - max(x, 1, true)), 1), spread = var(x, 1))");
  const auto inputs = program.inputs({{6, length}});
  const auto row = [&](int at) { return inputs[0].elements<float>().subspan(at * length, length); };
  std::ranges::fill(row(0).first(length - 3), -infinity);
  std::ranges::fill(row(1), -infinity);
  row(2)[length / 2] = infinity;
  row(3)[7] = std::nanf("");
  std::ranges::fill(row(4), std::numeric_limits<float>::lowest());
  for (float& x : row(5)) x += 1e4;
  EXPECT_THAT(program.run(inputs), StartsWith("split_aligned"));

  const Outputs outputs = program.program.run({inputs[0].to(gpu())});
  EXPECT_THAT(outputs["total"].values(),
              testing::ElementsAre(testing::Ge(1), testing::IsNan(), testing::IsNan(),
                                   testing::IsNan(), length, testing::Ge(1)));
  EXPECT_NEAR(outputs["spread"].values()[5], 3, 0.1);
}

TEST(SumsOfExponentials, AreAsAccurateAsTheirTerms) {
  OnGpu program("input x: f32[m, n]\noutput y = sum(exp(x - max(x, 1, true)), 1)");
  constexpr int64_t rows = 100;
  constexpr int64_t length = 4096;
  const auto level = [](int64_t row) { return -0.0671F * static_cast<float>(row); };
  // The equal terms are two to a thread, and away from the largest, so only the last sum rounds.
  const Tensor x = Tensor::empty(f32, {rows, length});
  std::ranges::fill(x.elements<float>(), -std::numeric_limits<float>::infinity());
  for (int64_t row = 0; row < rows; ++row) {
    x.elements<float>()[row * length] = 0;
    for (int64_t at = 512; at < 1024; at += 2) x.elements<float>()[row * length + at] = level(row);
  }
  const std::vector<double> sums = program.program.run({x.to(gpu())})[0].values();
  for (int64_t row = 0; row < rows; ++row) {
    const double wanted = 1 + 256 * std::exp(double{level(row)});
    EXPECT_NEAR(sums[row], wanted, 3 * 0x1p-23 * wanted) << row;
  }
}

TEST(SumsOfExponentials, TakeHugeScoresInfinitiesAndNan) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr double huge = 0x1p127;
  OnGpu program(
      "input x: bf16[m, n]\nw = cast(x, f32)\noutput y = sum(exp(w - max(w, 1, true)), 1)");
  // Two elements of each row, and all the others.
  const double rows[][3] = {{huge, huge, -huge},         {-huge, -huge, -infinity},
                            {0x1p40, 0x1p40, 0x1.fep39}, {1, infinity, 0},
                            {1, std::nan(""), 0},        {-infinity, -infinity, -infinity}};
  for (const int64_t length : {1000, 50257}) {
    std::vector<double> values;
    for (const auto& [first, middle, others] : rows) {
      values.insert(values.end(), length, others);
      values.end()[-length] = first;
      values.end()[-length / 2] = middle;
    }
    EXPECT_THAT(
        program.program.run({Tensor::from(values, bf16, {6, length}).to(gpu())})[0].values(),
        testing::ElementsAre(2, 2, 2, testing::IsNan(), testing::IsNan(), testing::IsNan()));
  }
}

TEST(Sums, StayAccurateAndRepeatExactly) {
  OnGpu total("input x: f32[n]\noutput y = sum(x)");
  const Tensor x = Tensor::empty(f32, {3'000'001});
  std::ranges::fill(x.elements<float>(), 0.1F);
  const Tensor placed = x.to(gpu());
  const double first = total.program.run({placed})[0].values()[0];
  EXPECT_NEAR(first, 3'000'001 * double{0.1F}, 0.1);
  EXPECT_EQ(total.program.run({placed})[0].values()[0], first);
}

TEST(Columns, TakeTheVariantThatHoldsThem) {
  OnGpu softmax(middle_softmax);
  const std::pair<int64_t, const char*> cases[] = {{0, "empty"},
                                                   {4, "resident1_aligned"},
                                                   {5, "resident2_aligned"},
                                                   {8, "resident2_aligned"},
                                                   {9, "resident4_aligned"},
                                                   {128, "resident4_aligned"},
                                                   {129, "resident8_aligned"},
                                                   {1025, "resident8_aligned"},
                                                   {4096, "resident8_aligned"},
                                                   {4097, "split_aligned"}};
  for (const auto& [length, variant] : cases)
    EXPECT_EQ(softmax.at({{2, length, 36}}), variant) << length;
  EXPECT_EQ(softmax.at({{70, 3, 4}}), "resident1_aligned");
  EXPECT_EQ(softmax.at({{3, 1024, 37}}), "resident8_ragged");
  EXPECT_EQ(softmax.at({{3, 1025, 37}}), "split_ragged");
  EXPECT_EQ(softmax.at({{3, 1000, 3}}), "resident8_ragged");
}

TEST(Columns, HaveOnlineVariance) {
  OnGpu spread("input x: f32[m, n]\noutput y = var(x, 0)");
  EXPECT_EQ(spread.at({{5000, 12}}), "split_aligned");
  EXPECT_EQ(spread.at({{5000, 13}}), "split_ragged");
}

TEST(Totals, AreKeptInRegistersOrInTheirPart) {
  OnGpu backward(layer_norm_gradients);
  const auto at = [&](int64_t m, int64_t n) { return backward.at({{m, n}, {n}, {n}, {m, n}}); };
  EXPECT_THAT(at(1, 8), StartsWith("resident1_aligned"));
  EXPECT_THAT(at(9000, 8), StartsWith("resident1_aligned"));
  EXPECT_THAT(at(70, 768), StartsWith("resident"));
  EXPECT_THAT(at(70, 333), HasSubstr("ragged"));
  EXPECT_THAT(at(35, 9000), StartsWith("split_aligned"));
  EXPECT_THAT(at(35, 9001), StartsWith("split_ragged"));
  EXPECT_THAT(at(0, 8), StartsWith("empty"));
  std::vector<Tensor> inputs = backward.inputs({{40, 50}, {50}, {50}, {40, 50}});
  inputs[0] = Tensor::borrow(inputs[0].data(), f32, {40, 50}, {1, 40}, {}, inputs[0].owner());
  EXPECT_THAT(backward.run(inputs), StartsWith("resident"));
  inputs[0] = Tensor::borrow(inputs[0].data(), f32, {40, 50}, {49, 1}, {}, inputs[0].owner());
  EXPECT_THAT(backward.run(inputs), StartsWith("general"));
}

TEST(Slices, AlignedRowsMayHaveGapsBetweenThem) {
  for (const char* result : {"x * b", "softmax(x + b)", "sum(x, 0) + b"}) {
    OnGpu program(std::string("input x: f32[m, n]\ninput b: f32[n]\noutput y = ") + result);
    for (const auto& [pitch, variant] : {std::pair(72, "sliced_aligned"), {71, "general"}}) {
      std::vector<Tensor> inputs = program.inputs({{9, pitch}, {64}});
      inputs[0] = Tensor::borrow(inputs[0].data(), f32, {9, 64}, {pitch, 1}, {}, inputs[0].owner());
      EXPECT_THAT(program.run(inputs), HasSubstr(variant)) << result;
    }
  }
}

TEST(Totals, NeedNoReductionAlongTheRow) {
  const Dim m = "m";
  const Dim n = "n";
  const Dim i = index_symbol("i");
  const Dim r = index_symbol("r");
  Backend& backend = backend_for(gpu());
  const Dim parts = backend.parts(m, n);
  KernelBuilder builder({.name = "column_sums",
                         .axes = {{i, m}, {r, n, true}},
                         .buffers = {{"x", i32, {m, n}}, {"parts", i32, {parts, n}, true}},
                         .sizes = {m, n},
                         .parts = parts});
  const int x = builder.add({.opcode = Opcode::load, .dtype = i32, .size = i * n + r, .buffer = 0});
  builder.add({.opcode = Opcode::total,
               .dtype = i32,
               .operands = {x},
               .combiner = Combiner::sum,
               .size = r,
               .buffer = 1});
  const auto kernel = std::make_shared<const Kernel>(builder.kernel());
  std::atomic<int64_t> compiles = 0;
  const auto variants = backend.prepare(kernel, "", compiles);

  for (const int64_t columns : {4, 600, 601}) {
    constexpr int64_t rows = 100;
    std::vector<double> values(rows * columns);
    std::iota(values.begin(), values.end(), 0);
    const Tensor input = Tensor::from(values, i32, {rows, columns}).to(gpu());
    const Tensor output =
        Tensor::empty(i32, {*substitute(parts, m, rows).constant(), columns}, gpu());
    const std::array<BufferArgument, 2> buffers{
        {{input.data(), nullptr}, {output.data(), nullptr}}};
    variants->launch({kernel, std::array{rows, columns}, buffers, true, nullptr, nullptr});
    const auto column_sums = [&](const std::vector<double>& matrix) {
      std::vector<double> sums(columns);
      for (size_t at = 0; at < matrix.size(); ++at) sums[at % columns] += matrix[at];
      return sums;
    };
    EXPECT_EQ(column_sums(output.values()), column_sums(values));
  }
}

TEST(Pointwise, TakesTheVariantThatHoldsARow) {
  OnGpu biased("input x: f32[m, n]\ninput b: f32[n]\ninput s: f32[m, 1]\noutput y = (x + b) * s");
  const std::pair<int64_t, const char*> cases[] = {{0, "empty"},
                                                   {128, "pointwise1_aligned"},
                                                   {132, "pointwise2_aligned"},
                                                   {256, "pointwise2_aligned"},
                                                   {260, "pointwise4_aligned"},
                                                   {4100, "pointwise4_aligned"},
                                                   {1, "pointwise1_ragged"},
                                                   {126, "pointwise2_ragged"},
                                                   {50257, "pointwise4_ragged"}};
  for (const auto& [length, variant] : cases)
    EXPECT_EQ(biased.at({{7, length}, {length}, {7, 1}}), variant) << length;
}

TEST(Pointwise, MasksTheLoadsOfAConcat) {
  OnGpu joined(
      "input a: f32[m, p]\ninput b: bf16[m, q]\ninput c: bool[m, p + q]\n"
      "output y = where(c, concat([a, cast(b, f32)], 1), -1)");
  for (const auto& [p, q] : {std::pair{8, 16}, {5, 7}, {0, 9}, {130, 301}})
    EXPECT_THAT(joined.at({{6, p}, {6, q}, {6, p + q}}), StartsWith("pointwise"));
}

TEST(Pointwise, PairsTheHalvesOfARotation) {
  OnGpu turned(R"(
input x: f32[m, 2*h]
input c: f32[2*h]
output y = x * c + concat([-slice(x, 1, start=h), slice(x, 1, end=h)], 1))");
  EXPECT_EQ(turned.at({{5, 256}, {256}}), "pointwise1_aligned");
  EXPECT_EQ(turned.at({{5, 14}, {14}}), "pointwise1_ragged");
}

TEST(Rows, GiveUpThePickedElement) {
  for (const std::string dtype : {"f32", "bf16", "i32"}) {
    OnGpu picked("input x: " + dtype +
                 "[m, n]\ninput at: i64[m, 1]\n"
                 "output y = max(x, 1, true) - gather(x, 1, at)");
    for (const int64_t length : {5, 16, 40000}) {
      std::vector<Tensor> inputs = picked.inputs({{20, length}, {20, 1}}, length);
      if (length < 100) inputs[0] = with_special_values(picked.random, inputs[0], 0.05);
      EXPECT_THAT(picked.run(inputs), StartsWith(length < 100 ? "resident" : "split"));
    }
  }
}

TEST(Transposes, AreTiledOnceBothSidesFillHalfATile) {
  for (const std::string dtype : {"f32", "f16", "i64", "u8"}) {
    OnGpu turned("input x: " + dtype + "[b, m, n]\noutput y = transpose(x, 1, 2) + 1");
    EXPECT_EQ(turned.at({{2, 16, 16}}), "transpose");
    EXPECT_EQ(turned.at({{3, 65, 33}}), "transpose");
    EXPECT_THAT(turned.at({{2, 15, 40}}), StartsWith("pointwise"));
  }
}

TEST(Scans, CarryAcrossStepsAndBlocks) {
  OnGpu rows("input x: f32[m, n]\noutput y = cumsum(x, 1)");
  EXPECT_EQ(rows.at({{70, 3}}), "resident1_ragged");
  EXPECT_EQ(rows.at({{3, 4096}}), "resident4_aligned");
  EXPECT_EQ(rows.at({{3, 4100}}), "split_aligned");
  EXPECT_EQ(rows.at({{1, 50257}}), "split_ragged");
  OnGpu columns("input x: i64[m, n]\noutput y = cumsum(x, 0)");
  EXPECT_EQ(columns.at({{100, 20}}), "resident4_aligned");
  EXPECT_EQ(columns.at({{1000, 20}}), "split_aligned");
  EXPECT_EQ(columns.at({{1000, 21}}), "split_ragged");
}

TEST(Scans, CarryAMaximumToo) {
  OnGpu running("input x: f32[m, n]\ny, at = cummax(-abs(x), 1)\noutput y, at");
  running.at({{70, 3}});
  running.at({{2, 9001}});
}

TEST(Sorts, TakeRowsWithinATileAndAcrossSeveral) {
  for (const std::string dtype : {"f32", "i64"}) {
    OnGpu sorted("input x: " + dtype +
                 "[m, n]\ny = argsort(x)\nv, at = topk(x, 1)\noutput y, v, at");
    for (const auto& [rows, length] : {std::pair(700, 5), {3, 1}, {2, 2048}, {2, 2049}, {1, 9000}})
      sorted.at({{rows, length}});
  }
}

TEST(Compaction, UsesManyBlocksForALongMask) {
  OnGpu selected("input x: f32[n]\ninput mask: bool[n]\noutput y = masked_select(x, mask)");
  EXPECT_THAT(selected.at({{77}, {77}}), HasSubstr("resident1"));
  EXPECT_THAT(selected.at({{100003}, {100003}}), testing::Not(HasSubstr("streamed")));
}

TEST(Gathers, MoveWholeVectorsOfARow) {
  OnGpu lookup("input index: i64[m]\ninput table: f32[v, n]\noutput y = embedding(index, table)");
  EXPECT_EQ(lookup.at({{50}, {5, 64}}), "pointwise1_aligned");
  EXPECT_EQ(lookup.at({{50}, {5, 67}}), "pointwise1_ragged");
}

TEST(Scatters, MergeCollisionsInEveryType) {
  for (const std::string dtype : {"f32", "f64", "f16", "i64", "i32", "i8"}) {
    for (const std::string combiner : {"sum", "amax"}) {
      OnGpu scattered(fmt::format(R"(
input x: {0}[v]
input index: i64[m]
input source: {0}[m]
output y = scatter_reduce(x, 0, index, source, "{1}"))",
                                  dtype, combiner));
      EXPECT_THAT(scattered.at({{5}, {100}, {100}}), HasSubstr("pointwise"));
    }
  }
}

TEST(General, TakesAnyStrides) {
  for (const std::string& text :
       {softmax_of("f32"), std::string("input x: f32[m, n]\noutput y = softmax(x, 0)"),
        std::string("input x: f32[m, n]\noutput y = cumsum(x, 1) * 2")}) {
    OnGpu program(text);
    for (const Tensor::Sizes& shape : {Tensor::Sizes{9, 5}, {2, 3000}, {3000, 2}}) {
      const Tensor x = strided_copy(program.random, program.inputs({shape})[0]);
      const bool may_be_sliced = std::ranges::count(x.strides(), 1) > 0;
      EXPECT_THAT(program.run({x}),
                  testing::ContainsRegex(may_be_sliced ? "general|sliced_aligned" : "general"));
    }
  }
}

}  // namespace
}  // namespace frit::test
