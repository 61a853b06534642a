// Tile kernels on tensor cores. Each result must be about as near to that of f64 as the reference
// interpreter's is, which rounds after each op.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "runtime/copy.h"
#include "tests/runtime/cuda/harness.h"

namespace frit::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr auto heads = R"(
input q: T[b, m, d]
input k: T[b, n, d]
input v: T[b, n, e]
input dy: T[b, m, e]
s = matmul(q, transpose(k, 1, 2))
distance = unsqueeze(arange(m), 1) - arange(n)
)";

std::string forward(const std::string& y) { return heads + y + "\noutput y"; }
std::string training(const std::string& y) {
  return heads + y + "\ndq, dk, dv = gradients([y], [q, k, v], [dy])\noutput y, dq, dk, dv";
}

constexpr auto plain = "y = matmul(softmax(s / 8), v)";
constexpr auto causal = "y = matmul(softmax(where(distance < 0, -inf, s / 8)), v)";

constexpr auto biased = R"(
bias = embedding(clamp(distance, -4, 3) + 4, reshape(dy, [-1, 1]))
y = matmul(softmax(s / 4 + squeeze(bias, 2)), v))";

std::vector<Tensor::Sizes> sizes(int64_t b, int64_t m, int64_t n, int64_t d, int64_t e) {
  return {{b, m, d}, {b, n, d}, {b, n, e}, {b, m, e}};
}

Tensor shifted(const Tensor& x, double by) {
  std::vector<double> values = x.values();
  for (double& value : values) value += by;
  return Tensor::from(values, x.dtype(), x.shape());
}

class Tiled {
 public:
  Tiled(const std::string& text, DType dtype)
      : own(std::regex_replace(text, std::regex("\\bT\\b"), std::string(name_of(dtype)))),
        dtype_(dtype),
        exact_(
            compile(parse("frit 1\n" + std::regex_replace(text, std::regex("\\bT\\b"), "f64")))) {}

  std::string at(const std::vector<Tensor::Sizes>& shapes) { return run(own.inputs(shapes)); }

  // Gives the variants of the products and tile kernels that ran.
  std::string run(std::vector<Tensor> inputs, RunOptions options = {}) {
    std::vector<Tensor> placed;
    std::vector<Tensor> wide;
    std::vector<StepTime> profile;
    for (Tensor& x : inputs) {
      placed.push_back(x.device() == gpu() ? x : placed_on(gpu(), x));
      x = x.to(Device::cpu());
      wide.push_back(x.dtype() == dtype_ ? Tensor::from(x.values(), f64, x.shape()) : x);
    }
    options.profile = &profile;
    const std::vector<Tensor> found = own.program.run(placed, options).tensors();
    const std::vector<Tensor> exact = exact_.run(wide).tensors();
    const std::vector<Tensor> rounded = reference_outputs(own.graph, inputs);
    std::string variants;
    for (const StepTime& step : profile) {
      if (step.variant.starts_with("tile") || step.variant == "matmul")
        variants += step.variant + " ";
    }
    for (size_t at = 0; at < found.size(); ++at) {
      SCOPED_TRACE(fmt::format("output {} of {}, by {}", at, inputs[0].str(), variants));
      compare(found[at].values(), rounded[at].values(), exact[at].values(), options.allow_tf32);
    }
    return variants;
  }

  OnGpu own;

 private:
  void compare(const std::vector<double>& found, const std::vector<double>& rounded,
               const std::vector<double>& exact, bool is_tf32) const {
    double error = 0;
    double usual = 0;
    double largest = 0;
    for (size_t at = 0; at < found.size(); ++at) {
      ASSERT_EQ(std::isnan(found[at]), std::isnan(rounded[at])) << at;
      if (!std::isfinite(exact[at])) continue;
      error = std::max(error, std::abs(found[at] - exact[at]));
      usual = std::max(usual, std::abs(rounded[at] - exact[at]));
      largest = std::max(largest, std::abs(exact[at]));
    }
    const double unit = dtype_ == bf16 ? 0x1p-8 : dtype_ == f16 ? 0x1p-11 : 0x1p-18;
    EXPECT_LE(error, 2 * usual + (is_tf32 ? 0x1p-8 : unit) * largest);
  }

  DType dtype_;
  Program exact_;
};

TEST(Sweeps, TakeEveryDepthAndLength) {
  Tiled attention(forward(causal), bf16);
  EXPECT_EQ(attention.at(sizes(2, 150, 150, 64, 64)), "tile mma64 ");
  EXPECT_EQ(attention.at(sizes(1, 1, 1, 40, 33)), "tile mma64 ");
  EXPECT_EQ(attention.at(sizes(3, 17, 70, 1, 20)), "tile mma32 ");
  EXPECT_EQ(attention.at(sizes(1, 70, 33, 80, 72)), "tile mma96 ");
  EXPECT_EQ(attention.at(sizes(1, 130, 97, 128, 128)), "tile mma128 ");
  EXPECT_EQ(attention.at(sizes(1, 65, 40, 256, 130)), "tile mma256 ");
  for (const auto& shapes :
       {sizes(1, 5, 5, 257, 8), sizes(1, 5, 0, 8, 8), sizes(1, 5, 5, 0, 8), sizes(0, 5, 5, 8, 8)})
    EXPECT_THAT(attention.at(shapes), Not(HasSubstr("tile")));
}

TEST(Sweeps, GiveGradientsWithNoScoresInMemory) {
  for (const DType dtype : {bf16, f16}) {
    Tiled attention(training(causal), dtype);
    const std::string variants = attention.at(sizes(2, 150, 131, 24, 32));
    EXPECT_THAT(variants, HasSubstr("tile mma32+mma32"));
    EXPECT_THAT(variants, Not(HasSubstr("matmul")));
  }
  EXPECT_THAT(Tiled(training(plain), bf16).at(sizes(1, 70, 40, 256, 256)),
              HasSubstr("tile mma256+mma256"));
}

TEST(Sweeps, TakeF32OnlyWhereTheCallAllowsTf32) {
  Tiled attention(training(plain), f32);
  const std::vector<Tensor> inputs = attention.own.inputs(sizes(2, 70, 90, 20, 32));
  EXPECT_THAT(attention.run(inputs), Not(HasSubstr("tile")));
  EXPECT_THAT(attention.run(inputs, {.allow_tf32 = true}), HasSubstr("tile mma32"));
}

TEST(Sweeps, ShareTheKeysOfFewQueries) {
  Tiled attention(training(plain), bf16);
  std::vector<Tensor> inputs = attention.own.inputs(sizes(2, 3, 1700, 32, 32));
  EXPECT_THAT(attention.run(inputs), HasSubstr("tile split_mma32"));
  EXPECT_THAT(attention.at(sizes(1, 1100, 9, 32, 32)), HasSubstr("+split_mma32"));
}

// Scores that keep rising make each step rescale its sums.
TEST(Sweeps, FollowHugeAndRisingScores) {
  for (const DType dtype : {bf16, f16}) {
    Tiled attention(forward("y = scaled_dot_product_attention(q, k, v, scale=1.0)"), dtype);
    std::vector<Tensor> inputs = attention.own.inputs(sizes(1, 20, 1100, 8, 8));
    for (const double slope : {0.05, 30.0, -30.0}) {
      std::vector<double> keys(8800);
      for (size_t at = 0; at < keys.size(); at += 8) keys[at] = slope * static_cast<double>(at) / 8;
      inputs[1] = Tensor::from(keys, dtype, {1, 1100, 8});
      EXPECT_THAT(attention.run(inputs), HasSubstr("tile"));
    }
  }
}

TEST(Sweeps, GiveWhatTheProgramDoesForRowsThatAreAllMasked) {
  for (const std::string y : {"y = matmul(softmax(where(distance < 140, -inf, s)), v)",
                              "y = matmul(softmax(where(distance < 140, -1e4, s)), v)",
                              "y = scaled_dot_product_attention(q, k, v, distance >= 140)"})
    EXPECT_THAT(Tiled(training(y), bf16).at(sizes(1, 200, 100, 16, 16)), HasSubstr("tile")) << y;
}

TEST(Sweeps, TakeAnyWorkBetweenTheProducts) {
  for (const std::string y :
       {"y = matmul(softmax(where((distance < 0) | (distance >= 40), -inf, 20 * tanh(s / 20))), v)",
        biased, "y = matmul(softmax(where(unsqueeze(sum(v, 2), 1) < 0, -inf, s / 4)), v)",
        "y = matmul(relu(s) * relu(s) / 16, v)", "y = matmul(abs(s) / sum(abs(s), 2, true), v)"})
    EXPECT_THAT(Tiled(training(y), bf16).at(sizes(2, 140, 100, 16, 16)), HasSubstr("tile")) << y;
}

TEST(Sweeps, ClampDistancesIn64BitsWhere32WouldWrap) {
  for (const std::string bias : {"clamp(distance, -4, 3) + 1", "clamp(distance, -4294967295, 3)",
                                 "clamp(clamp(distance, -4, 3) + 2147483647, 0, 2147483649) % 5"}) {
    const std::string y = "y = matmul(softmax(s / 4 + cast(" + bias + ", T)), v)";
    EXPECT_THAT(Tiled(forward(y), bf16).at(sizes(1, 70, 100, 16, 16)), HasSubstr("tile")) << y;
  }
}

// What all the values share cancels in the softmax's gradient, and no rounding may be left of it.
TEST(Sweeps, KeepGradientsAccurateWhereValuesHaveAMean) {
  Tiled attention(training(plain), bf16);
  std::vector<Tensor> inputs = attention.own.inputs(sizes(1, 37, 512, 16, 16));
  inputs[1] = shifted(inputs[1], 4);
  inputs[2] = shifted(inputs[2], 30);
  EXPECT_THAT(attention.run(inputs), HasSubstr("tile"));
}

TEST(Sweeps, RescaleOnlyWhereThatIsSafe) {
  // The masked scores are the largest by far.
  Tiled masked(heads + std::string(R"(
wide = cast(s, f32) + where(distance < 0, 200.0, 0.0)
z = max(wide, 2)
y = matmul(cast(where(distance < 0, 0, exp(wide - max(where(distance < 0, -inf, wide), 2, true))), T), v)
output y, z)"),
               bf16);
  EXPECT_THAT(masked.at(sizes(1, 20, 40, 8, 8)), HasSubstr("tile"));
  // Only the division by the sum keeps these weights within f16.
  Tiled weighted(forward("y = matmul(softmax(s / 100) * 300 * 300, v) / 1000"), f16);
  EXPECT_THAT(weighted.at(sizes(1, 20, 300, 8, 8)), HasSubstr("tile"));
}

// A step's worth of such rows spans more than 2^31 elements.
TEST(Sweeps, TakeKeysThatLieFarApart) {
  constexpr int64_t gap = (1 << 23) + 8;
  for (const auto& [dtype, step] : {std::pair(bf16, gap), {bf16, -gap}, {f32, gap}}) {
    Tiled attention(training(plain), dtype);
    std::vector<Tensor> inputs = attention.own.inputs(sizes(1, 20, 2, 8, 8));
    const Tensor keys = view_of(Tensor::empty(dtype, {gap + 8}, gpu()), {1, 2, 8}, {0, step, 1},
                                step < 0 ? gap : 0);
    copy_strided(keys, inputs[1].to(gpu()), nullptr);
    inputs[1] = keys;
    const std::string variants = attention.run(inputs, {.allow_tf32 = dtype == f32});
    EXPECT_THAT(variants, HasSubstr(dtype == f32 ? "matmul" : step > 0 ? "general" : "mma32"));
  }
}

TEST(Sweeps, ReadHeadsWhereTheyLie) {
  Tiled attention(R"(
input x: T[b, n, 144]
input dy: T[b, n, 48]
heads = permute(reshape(x, [b, n, 6, 24]), [0, 2, 1, 3])
mixed = scaled_dot_product_attention(slice(heads, 1, 0, 2), slice(heads, 1, 2, 3), slice(heads, 1, 5, 6), is_causal=true, enable_gqa=true)
y = reshape(permute(mixed, [0, 2, 1, 3]), [b, n, 48])
dx = gradients([y], [x], [dy])
output y, dx)",
                  bf16);
  EXPECT_THAT(attention.at({{2, 45, 144}, {2, 45, 48}}), HasSubstr("tile mma+mma"));
}

TEST(Sweeps, ReportAnIndexThatIsOutOfRange) {
  OnGpu indexed(
      std::regex_replace(forward("y = matmul(softmax(s + squeeze(embedding(distance + n - "
                                 "1, reshape(dy, [-1, 1])), 2)), v)"),
                         std::regex("\\bT\\b"), "bf16"));
  EXPECT_THAT(indexed.at(sizes(1, 5, 36, 8, 8)), HasSubstr("tile"));
  EXPECT_THAT(error_of([&] { indexed.at(sizes(1, 5, 37, 8, 8)); }),
              HasSubstr("index 40 is out of range for size 40"));
}

}  // namespace
}  // namespace frit::test
