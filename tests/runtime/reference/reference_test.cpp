#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "runtime/reference/compare.h"

namespace frit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Values = std::vector<double>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

Graph program(const std::string& body) { return parse("frit 1\n" + body, "t.frit"); }

Tensor tensor(DType dtype, const Tensor::Sizes& shape, const Values& values) {
  return Tensor::from(values, dtype, shape);
}

Tensor normal(DType dtype, const Tensor::Sizes& shape) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  Values values(reference::count_of(shape));
  for (double& value : values) value = std::normal_distribution<>()(random);
  return tensor(dtype, shape, values);
}

Tensor first_output(const std::string& body, const std::vector<Tensor>& inputs,
                    const reference::Options& options = {}) {
  return *reference::run(program(body), inputs, options).begin();
}

std::string refusal(const std::string& body, const std::vector<Tensor>& inputs) {
  try {
    reference::run(program(body), inputs);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Reference, ComputesEachPrimitive) {
  const std::vector<Tensor> inputs = {tensor(f32, {2, 3}, {1, 2, 3, 4, 5, 6}),
                                      tensor(i64, {3}, {2, 0, 2})};
  for (const auto& [expression, wanted] : std::vector<std::pair<std::string, Values>>{
           {"constant(2.5, f32)", {2.5}},
           {"iota(m) + from_size(n)", {2, 3, 4}},
           {"iota(to_size(sum(i)))", {0, 1, 2, 3}},
           {"x * i", {2, 0, 6, 8, 0, 12}},
           {"permute(reshape(x, [3, 1, 2]), [2, 0, 1])", {1, 3, 5, 2, 4, 6}},
           {"broadcast_to(reshape(i, [3, 1]), [3, 2])", {2, 2, 0, 0, 2, 2}},
           {"window(x, 1, 2, 2, -2)", {3, 1, 6, 4}},
           {"concat([x, window(x, 1, 0, 0), window(x, 1, 0, 1)], 1)", {1, 2, 3, 1, 4, 5, 6, 4}},
           {"reduce(x, [0], \"sum\")", {5, 7, 9}},
           {"reduce(x, [1], \"prod\")", {6, 120}},
           {"reduce(window(x, 1, 0, 0), [1], \"max\")", {-inf, -inf}},
           {"reduce(sqrt(4.5 - x), [1], \"min\")", {std::sqrt(1.5), nan}},
           {"scan(x, 0)", {1, 2, 3, 5, 7, 9}},
           {"scan(x, 1)", {1, 3, 6, 4, 9, 15}},
           {"take_at(x, [i - 1, iota(3)], i > 0)", {4, 0, 6}},
           {"put_at(iota(3), [i], constant(true, bool), cast(x, i64), \"sum\")", {7, 1, 16}},
           {"put_at(iota(3), [i], i < 1, i - 9)", {-9, 1, 2}},
           {"matrix_product(x, permute(x, [1, 0]))", {14, 32, 32, 77}},
           {"matrix_product(reshape(x, [2, 1, 3]), reshape(x, [2, 3, 1]))", {14, 77}}}) {
    EXPECT_THAT(
        first_output("input x: f32[n, m]\ninput i: i64[3]\noutput y = " + expression, inputs)
            .values(),
        testing::Pointwise(testing::NanSensitiveDoubleEq(), wanted))
        << expression;
  }
}

TEST(Reference, IntegersWrapAndTruncate) {
  const std::vector<Tensor> inputs = {tensor(i8, {3}, {-128, -7, 127})};
  for (const auto& [expression, wanted] :
       std::vector<std::pair<std::string, Values>>{{"x + 1", {-127, -6, -128}},
                                                   {"abs(x)", {-128, 7, 127}},
                                                   {"trunc_divide(x, -1)", {-128, 7, -127}},
                                                   {"fmod(x, 4)", {0, -3, 3}},
                                                   {"x % 4", {0, 1, 3}},
                                                   {"x // 4", {-32, -2, 31}},
                                                   {"x << 8", {0, 0, 0}},
                                                   {"x >> -1", {-1, -1, 0}},
                                                   {"~cast(x, u8)", {127, 6, 128}},
                                                   {"~(x < 0)", {0, 0, 1}}}) {
    EXPECT_EQ(first_output("input x: i8[n]\noutput y = " + expression, inputs).values(), wanted)
        << expression;
  }
}

TEST(Reference, RoundsOnlyAtNarrowingCastsUnlessAsked) {
  const std::vector<Tensor> one = {tensor(f32, {}, {1})};
  EXPECT_THAT(first_output("input x: f32[]\noutput y = x / 3", one).values(), ElementsAre(1.0 / 3));
  EXPECT_THAT(first_output("input x: f32[]\noutput y = cast(cast(x / 3, bf16), f64)", one).values(),
              ElementsAre(171.0 / 512));
  const Tensor rounded =
      first_output("input x: f32[]\noutput y = x + 1e-9 - x", one, {.round_each_op = true});
  EXPECT_EQ(rounded.dtype(), f32);
  EXPECT_THAT(rounded.values(), ElementsAre(0));
}

TEST(Reference, ReadsStridedInputs) {
  std::array<float, 3> data = {1, 2, 3};
  EXPECT_THAT(
      first_output("input x: f32[n, m]\noutput x", {Tensor::borrow(&data[2], f32, {2, 2}, {0, -2})})
          .values(),
      ElementsAre(3, 1, 3, 1));
}

TEST(Reference, BindsCompoundSizes) {
  const std::string body =
      "input a: f32[2*n*m, k*k]\ninput b: f32[m + 1]\noutput y = from_size(100*n + 10*m + k)";
  EXPECT_THAT(first_output(body, {normal(f32, {12, 25}), normal(f32, {3})}).values(),
              ElementsAre(325));
  EXPECT_EQ(refusal(body, {normal(f32, {13, 25}), normal(f32, {3})}),
            "input a: expected f32[2*m*n, k*k], got f32[13, 25], where 2*m*n would be 16");
  EXPECT_THAT(refusal(body, {normal(f32, {0, 0}), normal(f32, {0})}),
              HasSubstr("where m + 1 would be 1"));
  EXPECT_EQ(refusal(body, {normal(f64, {1, 1}), normal(f32, {3})}),
            "input a: expected f32[2*m*n, k*k], got f64[1, 1]");
  EXPECT_EQ(refusal(body, {}), "the program takes 2 inputs, got 0");
}

TEST(Reference, GradientsFollowTheBroadcastOfEachCall) {
  const std::string body = "input a: f32[n]\ninput b: f32[m]\noutput da = gradients(sum(a * b), a)";
  const Tensor lone = tensor(f32, {1}, {5});
  const Tensor three = tensor(f32, {3}, {1, 2, 4});
  EXPECT_THAT(first_output(body, {lone, three}).values(), ElementsAre(7));
  EXPECT_THAT(first_output(body, {three, lone}).values(), ElementsAre(5, 5, 5));
  EXPECT_THAT(first_output(body, {three, three}).values(), ElementsAre(1, 2, 4));
  EXPECT_THAT(first_output(body, {lone, normal(f32, {0})}).values(), ElementsAre(0));
  EXPECT_THAT(refusal(body, {three, normal(f32, {2})}),
              HasSubstr("mul: cannot broadcast [3] with [2]"));
}

TEST(Reference, RefusesWhatDependsOnTheData) {
  const auto with = [](const std::string& expression, double value) {
    return refusal("input i: i64[]\noutput y = " + expression, {tensor(i64, {}, {value})});
  };
  EXPECT_EQ(with("take_at(iota(16), [i], i > 0)", 17),
            "t.frit:3:12: take_at: index 17 is out of range for size 16");
  EXPECT_EQ(with("take_at(iota(16), [i], i > 0)", -1), "no error");
  EXPECT_EQ(with("fmod(1, i)", 0), "t.frit:3:12: fmod: integer division by zero");
  EXPECT_EQ(with("iota(to_size(i))", -2), "t.frit:3:17: to_size: the size or index -2 is negative");
  EXPECT_THAT(with("reshape(iota(to_size(i)), [-1, 4])", 6),
              HasSubstr("6 elements do not divide by 4"));
}

TEST(Reference, GivesEveryNodeOfALoweredGraph) {
  const Graph graph = program("input x: f32[n]\noutput y = softmax(x)");
  const std::vector<Tensor> inputs = {tensor(f32, {2}, {1, 3})};
  reference::SizeValues sizes(graph, inputs);
  const std::vector<reference::Estimate> nodes =
      reference::estimate_nodes(reference::lower_for(graph, sizes), inputs, sizes);
  Values firsts;
  for (const auto& [value, error] : nodes) {
    if (value.count() > 0) firsts.push_back(value.real(0));
  }
  EXPECT_THAT(firsts, testing::IsSupersetOf({1.0, 3.0, -2.0, std::exp(-2.0)}));
}

// Rounding each op stands in for a correct program.
TEST(Compare, AllowsWhatRoundingCanDo) {
  for (const DType dtype : {f16, bf16, f32, f64}) {
    for (const std::string expression :
         {"gradients(sum(softmax(x)), x)", "layer_norm(x + 500, [m])", "floor(x * 1000)",
          "argmax(x * 1e-3 + 1, 1)", "exp(x * 50) / exp(x * 49)", "cast(x / 3, f64)",
          "cumsum(x, 1)", "prod(x, 0)", "gradients(sum(max(x / 3, 1)), x)",
          "tanh(x @ permute(x, [1, 0]) / 9) @ x"}) {
      const Graph graph =
          program(fmt::format("input x: {}[n, m]\noutput y = {}", name_of(dtype), expression));
      const std::vector<Tensor> inputs = {normal(dtype, {20, 70})};
      const auto verdict = reference::check(
          graph, inputs, reference::run(graph, inputs, {.round_each_op = true}))[0];
      EXPECT_TRUE(verdict.agrees) << name_of(dtype) << ' ' << expression << ": " << verdict.summary;
    }
  }
}

TEST(Compare, FindsASmallErrorInAnyElement) {
  for (const auto& [expression, relative] :
       std::vector<std::pair<std::string, double>>{{"x * 3", 3e-7},
                                                   {"softmax(x * 10)", 3e-5},
                                                   {"sum(x * x, 1)", 1e-5},
                                                   {"abs(x) @ permute(x * x, [1, 0])", 1e-5}}) {
    const Graph graph = program("input x: f32[n, m]\noutput y = " + expression);
    const reference::Estimate wanted = reference::estimate(graph, {normal(f32, {20, 70})})[0];
    Values values = wanted.value.tensor(f64).values();
    for (double& value : values) value *= 1 + relative;
    EXPECT_EQ(reference::compare(tensor(f32, wanted.value.shape(), values), wanted).wrong,
              values.size())
        << expression;
  }
}

TEST(Compare, NamesTheWorstElementAndHoldsToSpecialValues) {
  const reference::Estimate wanted = reference::estimate(
      program("input x: f32[2, 2]\noutput y = -x"), {tensor(f32, {2, 2}, {1, nan, inf, 4})})[0];
  const auto summary = [&](const Values& values) {
    return reference::compare(tensor(f32, {2, 2}, values), wanted).summary;
  };
  EXPECT_EQ(summary({-1, nan, -inf, -4}), "agrees with the reference; the largest error is 0");
  EXPECT_EQ(summary({-1, nan, inf, -4}),
            "1 of 4 elements differ from the reference; at [1, 0] got inf, expected -inf within 0");
  EXPECT_THAT(summary({-1, 0, -inf, -4}), HasSubstr("at [0, 1] got 0.0"));
  EXPECT_THAT(summary({-1, nan, -inf, nan}), HasSubstr("at [1, 1] got nan, expected -4.0"));
  EXPECT_EQ(reference::compare(normal(f32, {4}), wanted).summary, "expected f32[2, 2], got f32[4]");
}

TEST(Compare, LargeIntegersMustBeExact) {
  const auto wanted = reference::estimate(program("output y = constant(2 ** 60 + 1, i64)"), {})[0];
  EXPECT_FALSE(reference::compare(tensor(i64, {}, {0x1p60}), wanted).agrees);
}

}  // namespace
}  // namespace frit
