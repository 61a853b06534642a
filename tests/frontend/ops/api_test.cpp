// The C++ functions build what the text form does, so the table's cases speak for both.

#include <gtest/gtest.h>

#include "frontend/text/parser.h"

namespace frit {
namespace {

static_assert(!std::is_convertible_v<bool, Axes>, "sum(x, keepdims) must not mean axis 1");

// Equal ops on equal arguments are one node, so two spellings agree if their values are identical.
TEST(Spelling, DefaultsAndArgumentOrderMatchTheTextForm) {
  text::Reading reading;
  const auto read = [&](const std::string& statements) {
    text::Lexer lexer(statements, "text");
    text::read_statements(lexer, reading);
  };
  const auto input = [&](const std::string& name, const std::string& type) {
    read("input " + name + ": " + type);
    return *reading.names.own.at(name).value.get<Value>();
  };
  const Value x = input("x", "f32[a, 4]");
  const Value y = input("y", "f32[a, 4]");
  const Value w = input("w", "f32[4]");
  const Value z = input("z", "f32[4]");
  const Value i = input("i", "i64[a, 4]");
  const Value t = input("t", "i64[a]");
  const Value m = input("m", "bool[a, 4]");
  Graph& g = reading.graph;

  const auto check = [&](const auto& built, const std::string& written) {
    read("result = " + written);
    EXPECT_TRUE(reading.names.own.at("result").value == pack(built)) << written;
  };
#define SAME(call) check(call, #call)
  SAME(div(x, y));
  SAME(div(x, y, "floor"));
  SAME(clamp(x, 0));
  SAME(clamp(x, y, 1.5));
  SAME(masked_fill(x, m, 2));
  SAME(leaky_relu(x));
  SAME(elu(x));
  SAME(gelu(x));
  SAME(softplus(x));
  SAME(softplus(x, 2, 3));
  SAME(swiglu(x));
  SAME(softmax(x));
  SAME(log_softmax(x));
  SAME(dropout(x, 1));
  SAME(dropout(x, 1, 0.2, true));
  SAME(flatten(x));
  SAME(squeeze(unsqueeze(x, 0)));
  SAME(transpose(x, 0, 1));
  SAME(slice(x, 1, 1));
  SAME(slice(x, 1, 1, 4, 2));
  SAME(split(x, 2, 1));
  SAME(chunk(x, 2));
  SAME(flip(x));
  SAME(roll(x, 1));
  SAME(roll(x, 1, 1));
  SAME(full_like(x, 2, i32));
  SAME(one_hot(t, 5));
  SAME(tril(x));
  SAME(triu(x, 1));
  SAME(sum(x));
  SAME(mean(x, 1, true));
  SAME(var(x));
  SAME(var(x, 1, true, 0));
  SAME(logsumexp(x, 1));
  SAME(gather(x, 1, i));
  SAME(index_select(x, 0, t));
  SAME(embedding(t, x));
  SAME(embedding(t, x, 0));
  SAME(scatter(x, 1, i, y));
  SAME(scatter_add(x, 1, i, y));
  SAME(scatter_reduce(x, 1, i, y, "amax"));
  SAME(masked_select(x, m));
  SAME(masked_scatter(x, m, y));
  SAME(linear(x, y));
  SAME(group_norm(x, 2, w, z));
  SAME(instance_norm(x, w, z));
  SAME(batch_norm_update_stats(x, w, z));
  SAME(cross_entropy(x, t));
  SAME(nll_loss(x, t));
  SAME(binary_cross_entropy_with_logits(x, y));
  SAME(mse_loss(x, y));
  SAME(kl_div(x, y));
  SAME(sort(x));
  SAME(argsort(x, 0, true));
  SAME(topk(x, 2, 1, false));
  SAME(searchsorted(w, x, true));
  SAME(norm(x, 1, 0));
  SAME(diagonal(x, 1));
  SAME(repeat_interleave(x, 2, 1));
  SAME(categorical(x, 3, 0));
  SAME(atan2(x, y));
#undef SAME
  const Value p = input("p", "f32[a, 4, 9, 8]");
  const Value k = input("k", "f32[4, 2, 3, 3]");
  check(frit::std(x, 1), "std(x, 1)");
  check(zeros(g, {2, 3}), "zeros([2, 3])");
  check(eye(g, 2, 3, i32), "eye(2, 3, i32)");
  check(linspace(g, 0, 1.5, 4), "linspace(0, 1.5, 4)");
  check(uniform(g, {3}, 1, -2, 2), "uniform([3], 1, low=-2, high=2)");
  check(normal(g, {3}, 1, 4, 2), "normal([3], 1, mean=4, std=2)");
  check(einsum("ij,j", {x, w}), R"(einsum("ij,j", [x, w]))");
  check(scaled_dot_product_attention(x, y, y, {.dropout_p = 0.5, .is_causal = true, .seed = 2}),
        "scaled_dot_product_attention(x, y, y, dropout_p=0.5, is_causal=true, seed=2)");
  check(conv2d(p, k, {.bias = w, .stride = 2, .padding = {1, 0}, .dilation = 3, .groups = 2}),
        "conv2d(p, k, w, stride=2, padding=[1, 0], dilation=3, groups=2)");
  check(conv_transpose2d(p, k, {.stride = 3, .padding = 1, .output_padding = 2, .groups = 4}),
        "conv_transpose2d(p, k, stride=3, padding=1, output_padding=2, groups=4)");
  check(max_pool2d(p, 3, {.stride = 2, .padding = 1}), "max_pool2d(p, 3, 2, 1)");
  check(avg_pool2d(p, 2, {.ceil_mode = true}), "avg_pool2d(p, 2, 2, ceil_mode=true)");
  check(interpolate(p, {.scale_factor = {3}}), "interpolate(p, scale_factor=3)");
  check(split(x, {1, 3}, 1), "split(x, [1, 3], 1)");
  check(stack({x, y}), "stack([x, y])");
  check(roll(x, {1, 2}, {0, 1}), "roll(x, [1, 2], [0, 1])");
  check(pad(x, {1, 2}), "pad(x, [1, 2])");
  check(full(g, {"a"}, 1.0), "full([a], 1.0)");
  check(arange(g, x.size(0)), "arange(a)");
  check(arange(g, 1, 9, 2, f32), "arange(1, 9, 2, f32)");
  check(max(x, {0, 1}, keepdims), "max(x, [0, 1], keepdims=true)");
  check(index_put(x, {t}, y), "index_put(x, [t], y)");
  check(layer_norm(x, {4}, w, z), "layer_norm(x, [4], weight=w, bias=z)");
  check(rms_norm(x, {4}, w), "rms_norm(x, [4], weight=w)");
  check(batch_norm(x, {.running_mean = w, .running_var = z}), "batch_norm(x, w, z)");
  check(batch_norm(x, {.weight = w, .bias = z, .training = true}),
        "batch_norm(x, weight=w, bias=z, training=true)");
  check(cross_entropy(x, t,
                      {.weight = w, .ignore_index = 1, .reduction = "sum", .label_smoothing = 0.1}),
        R"(cross_entropy(x, t, w, 1, "sum", 0.1))");
  check(binary_cross_entropy_with_logits(x, y, {.weight = w, .pos_weight = z}),
        "binary_cross_entropy_with_logits(x, y, weight=w, pos_weight=z)");
}

}  // namespace
}  // namespace frit
