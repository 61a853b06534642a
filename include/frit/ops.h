#pragma once

// The ops. Names, defaults and type promotion follow PyTorch; `frit ops` describes each one.

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "frit/graph.h"

namespace frit {

/// One axis or several; none means all. Negative axes count from the end.
struct Axes {
  Axes() = default;
  Axes(int axis) : list{axis} {}
  Axes(bool) = delete;  // `sum(x, keepdims)` would mean axis 1.
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::vector<int> list;
};

/// One size for all of an image's axes, or one for each.
struct Extents {
  template <std::convertible_to<Dim> Size>
  Extents(Size all) : list{all} {}
  Extents(std::initializer_list<Dim> each) : list(each) {}
  Extents(Shape each) : list(std::move(each)) {}

  Shape list;
};

inline constexpr bool keepdims = true;

#pragma GCC visibility push(default)

// Elementwise

Value neg(Value x);
Value abs(Value x);
Value sign(Value x);
Value reciprocal(Value x);
Value sqrt(Value x);
Value rsqrt(Value x);
Value exp(Value x);
Value exp2(Value x);
Value expm1(Value x);
Value log(Value x);
Value log2(Value x);
Value log1p(Value x);
Value sin(Value x);
Value cos(Value x);
Value tanh(Value x);
Value erf(Value x);
Value floor(Value x);
Value ceil(Value x);
Value round(Value x);
Value trunc(Value x);
Value isnan(Value x);
Value isinf(Value x);
Value logical_not(Value x);
Value bitwise_not(Value x);
Value cast(Value x, DType dtype);
Value clone(Value x);
Value stop_gradient(Value x);
/// Gives `x`, and writes it to the standard output each time that the program gets here.
Value debug_print(Value x, const std::string& label = "");

Value add(Operand a, Operand b);
Value sub(Operand a, Operand b);
Value mul(Operand a, Operand b);
/// The rounding mode is "floor" or "trunc".
Value div(Operand a, Operand b, const std::optional<std::string>& rounding_mode = {});
Value true_divide(Operand a, Operand b);
Value floor_divide(Operand a, Operand b);
Value trunc_divide(Operand a, Operand b);
Value pow(Operand a, Operand b);
Value remainder(Operand a, Operand b);
Value fmod(Operand a, Operand b);
Value minimum(Operand a, Operand b);
Value maximum(Operand a, Operand b);
Value clamp(Value x, std::optional<Operand> min = {}, std::optional<Operand> max = {});
Value copysign(Operand a, Operand b);
Value atan2(Operand y, Operand x);
Value eq(Operand a, Operand b);
Value ne(Operand a, Operand b);
Value lt(Operand a, Operand b);
Value le(Operand a, Operand b);
Value gt(Operand a, Operand b);
Value ge(Operand a, Operand b);
Value logical_and(Operand a, Operand b);
Value logical_or(Operand a, Operand b);
Value logical_xor(Operand a, Operand b);
Value bitwise_and(Operand a, Operand b);
Value bitwise_or(Operand a, Operand b);
Value bitwise_xor(Operand a, Operand b);
Value bitwise_left_shift(Operand a, Operand b);
Value bitwise_right_shift(Operand a, Operand b);
Value where(Value condition, Operand a, Operand b);
Value masked_fill(Value x, Value mask, Operand value);

// Activations

Value sigmoid(Value x);
Value silu(Value x);
Value relu(Value x);
Value leaky_relu(Value x, double negative_slope = 0.01);
Value elu(Value x, double alpha = 1);
/// The approximation is "none" or "tanh".
Value gelu(Value x, const std::string& approximate = "none");
Value softplus(Value x, double beta = 1, double threshold = 20);
Value hardswish(Value x);
/// `silu` of the first half of an axis, times the second half.
Value swiglu(Value x, int axis = -1);

// Shape

/// One size may be -1, and is then inferred.
Value reshape(Value x, const Shape& shape);
Value view(Value x, const Shape& shape);
Value flatten(Value x, int start_axis = 0, int end_axis = -1);
Value squeeze(Value x, const Axes& axis = {});
Value unsqueeze(Value x, int axis);
Value permute(Value x, const std::vector<int>& axes);
Value transpose(Value x, int axis0, int axis1);
Value broadcast_to(Value x, const Shape& shape);
/// As `broadcast_to`, where -1 keeps a size.
Value expand(Value x, const Shape& shape);
Value expand_as(Value x, Value other);
Value sum_to_shape(Value x, const Shape& shape);
Value tile(Value x, const Shape& repeats);
/// `repeats` is a size, or a vector with a count for each element of the axis.
Value repeat_interleave(Value x, Operand repeats, std::optional<int> axis = {});
Value diagonal(Value x, Dim offset = 0, int axis1 = 0, int axis2 = 1);

/// Python's `start:end:step` along one axis.
Value slice(Value x, int axis, std::optional<Dim> start = {}, std::optional<Dim> end = {},
            int64_t step = 1);
std::vector<Value> split(Value x, Dim size, int axis = 0);
std::vector<Value> split(Value x, const Shape& sizes, int axis = 0);
std::vector<Value> chunk(Value x, int chunks, int axis = 0);
Value flip(Value x, const Axes& axis = {});
Value concat(const std::vector<Value>& values, int axis = 0);
Value stack(const std::vector<Value>& values, int axis = 0);
Value roll(Value x, Dim shift, const Axes& axis = {});
Value roll(Value x, const Shape& shifts, const Axes& axis);
/// `widths` holds a pair (before, after) for the last axis, then for the one before it, and so on.
/// The mode is "constant", "reflect", "replicate" or "circular".
Value pad(Value x, const Shape& widths, const std::string& mode = "constant", Operand value = 0);

// Creation

Value full(Graph& graph, const Shape& shape, Operand value, std::optional<DType> dtype = {});
Value zeros(Graph& graph, const Shape& shape, DType dtype = f32);
Value ones(Graph& graph, const Shape& shape, DType dtype = f32);
Value eye(Graph& graph, Dim n, std::optional<Dim> m = {}, DType dtype = f32);
Value linspace(Graph& graph, Operand start, Operand end, Dim steps, DType dtype = f32);
Value full_like(Value x, Operand value, std::optional<DType> dtype = {});
Value zeros_like(Value x, std::optional<DType> dtype = {});
Value ones_like(Value x, std::optional<DType> dtype = {});
/// With no `end`, counts from 0 up to `start`.
Value arange(Graph& graph, Operand start, std::optional<Operand> end = {}, Operand step = 1,
             std::optional<DType> dtype = {});
Value one_hot(Value x, Dim num_classes);
Value tril(Value x, Dim diagonal = 0);
Value triu(Value x, Dim diagonal = 0);

// Random draws. Each depends only on the integer `seed` and on its row-major position.

Value uniform(Graph& graph, const Shape& shape, Operand seed, Operand low = 0, Operand high = 1,
              DType dtype = f32);
Value normal(Graph& graph, const Shape& shape, Operand seed, Operand mean = 0, Operand std = 1,
             DType dtype = f32);
Value categorical(Value logits, Operand seed, int axis = -1);

// Reductions

Value sum(Value x, const Axes& axis = {}, bool keepdims = false);
Value prod(Value x, const Axes& axis = {}, bool keepdims = false);
Value mean(Value x, const Axes& axis = {}, bool keepdims = false);
Value var(Value x, const Axes& axis = {}, bool keepdims = false, double correction = 1);
Value std(Value x, const Axes& axis = {}, bool keepdims = false, double correction = 1);
Value norm(Value x, double p = 2, const Axes& axis = {}, bool keepdims = false);
Value max(Value x, const Axes& axis = {}, bool keepdims = false);
Value min(Value x, const Axes& axis = {}, bool keepdims = false);
Value argmax(Value x, const Axes& axis = {}, bool keepdims = false);
Value argmin(Value x, const Axes& axis = {}, bool keepdims = false);
Value any(Value x, const Axes& axis = {}, bool keepdims = false);
Value all(Value x, const Axes& axis = {}, bool keepdims = false);
Value logsumexp(Value x, const Axes& axis = {}, bool keepdims = false);
Value cumsum(Value x, int axis);
Value cumprod(Value x, int axis);
/// These two give the values, and then their positions.
std::vector<Value> cummax(Value x, int axis);
std::vector<Value> cummin(Value x, int axis);

// Sorting. NaN is the largest, and equal elements keep their order.

/// These two give the values, and then their positions.
std::vector<Value> sort(Value x, int axis = -1, bool descending = false);
std::vector<Value> topk(Value x, Dim k, int axis = -1, bool largest = true);
Value argsort(Value x, int axis = -1, bool descending = false);
Value searchsorted(Value sorted_sequence, Operand values, bool right = false);

// Indexing

Value gather(Value x, int axis, Value index);
Value index_select(Value x, int axis, Value index);
Value embedding(Value index, Value weight, std::optional<int64_t> padding_idx = {});
Value index_put(Value x, const std::vector<Value>& indices, Operand values,
                bool accumulate = false);
Value scatter(Value x, int axis, Value index, Operand source);
Value scatter_add(Value x, int axis, Value index, Value source);
/// `reduce` is "sum", "prod", "mean", "amax" or "amin".
Value scatter_reduce(Value x, int axis, Value index, Value source, const std::string& reduce,
                     bool include_self = true);
Value masked_select(Value x, Value mask);
Value masked_scatter(Value x, Value mask, Value source);
Value nonzero(Value x);

// Layers

/// With an `out_dtype` of f32, a product of halves is not rounded.
Value matmul(Value a, Value b, std::optional<DType> out_dtype = {});
Value bmm(Value a, Value b);
Value linear(Value x, Value weight, std::optional<Value> bias = {});
Value einsum(const std::string& equation, const std::vector<Value>& operands);
Value softmax(Value x, int axis = -1);
Value log_softmax(Value x, int axis = -1);
/// The mask depends only on the integer `seed` and on each element's row-major position.
Value dropout(Value x, Operand seed, double p = 0.5, bool training = true);

struct AttentionOptions {
  /// True where a query may see a key, or else what is added to their score.
  std::optional<Value> attn_mask{};
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<Operand> scale{};
  bool enable_gqa = false;
  std::optional<Operand> seed{};  ///< For dropout.
};

Value scaled_dot_product_attention(Value query, Value key, Value value,
                                   const AttentionOptions& options = {});

struct ConvOptions {
  std::optional<Value> bias{};
  Extents stride = 1;
  Extents padding = 0;
  Extents output_padding = 0;  ///< Only for the transposes.
  Extents dilation = 1;
  Dim groups = 1;
};

Value conv1d(Value x, Value weight, const ConvOptions& options = {});
Value conv2d(Value x, Value weight, const ConvOptions& options = {});
Value conv_transpose1d(Value x, Value weight, const ConvOptions& options = {});
Value conv_transpose2d(Value x, Value weight, const ConvOptions& options = {});

struct PoolOptions {
  std::optional<Extents> stride{};  ///< The kernel's size by default.
  Extents padding = 0;
  Extents dilation = 1;  ///< Only for the maximum.
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< Only for the average.
};

Value max_pool2d(Value x, const Extents& kernel_size, const PoolOptions& options = {});
Value avg_pool2d(Value x, const Extents& kernel_size, const PoolOptions& options = {});
Value adaptive_avg_pool2d(Value x, const Extents& output_size);

struct InterpolateOptions {
  /// One of these two is given.
  std::optional<Extents> size{};
  std::vector<double> scale_factor{};
  /// "nearest", "nearest-exact", "linear", "bilinear" or "trilinear".
  std::string mode = "nearest";
  bool align_corners = false;
};

Value interpolate(Value x, const InterpolateOptions& options);

Value layer_norm(Value x, const Shape& normalized_shape, std::optional<Value> weight = {},
                 std::optional<Value> bias = {}, double eps = 1e-5);
Value rms_norm(Value x, const Shape& normalized_shape, std::optional<Value> weight = {},
               std::optional<double> eps = {});
Value group_norm(Value x, Dim num_groups, std::optional<Value> weight = {},
                 std::optional<Value> bias = {}, double eps = 1e-5);
Value instance_norm(Value x, std::optional<Value> weight = {}, std::optional<Value> bias = {},
                    double eps = 1e-5);

struct BatchNormOptions {
  std::optional<Value> running_mean{};
  std::optional<Value> running_var{};
  std::optional<Value> weight{};
  std::optional<Value> bias{};
  bool training = false;
  double eps = 1e-5;
};

Value batch_norm(Value x, const BatchNormOptions& options);
/// The running mean and variance after a training step on `x`.
std::vector<Value> batch_norm_update_stats(Value x, Value running_mean, Value running_var,
                                           double momentum = 0.1);

// Losses. A reduction is "none", "sum" or "mean".

struct NllLossOptions {
  std::optional<Value> weight{};
  int64_t ignore_index = -100;
  std::string reduction = "mean";
};

struct CrossEntropyOptions {
  std::optional<Value> weight{};
  int64_t ignore_index = -100;
  std::string reduction = "mean";
  double label_smoothing = 0;
};

struct BinaryCrossEntropyOptions {
  std::optional<Value> weight{};
  std::string reduction = "mean";
  std::optional<Value> pos_weight{};
};

/// `target` holds class indices, or probabilities in x's shape.
Value cross_entropy(Value x, Value target, const CrossEntropyOptions& options = {});
Value nll_loss(Value x, Value target, const NllLossOptions& options = {});
Value binary_cross_entropy_with_logits(Value x, Value target,
                                       const BinaryCrossEntropyOptions& options = {});
Value mse_loss(Value x, Value target, const std::string& reduction = "mean");
/// Also takes the reduction "batchmean".
Value kl_div(Value x, Value target, const std::string& reduction = "mean", bool log_target = false);

// Sizes as values, and values as sizes

/// An i64 scalar that holds `size`.
Value from_size(Graph& graph, Dim size);
/// A new symbol whose value is the one integer in `x`.
Dim to_size(Value x);

#pragma GCC visibility pop

// Operators

template <class A, class B>
concept TensorOperands = std::convertible_to<A, Operand> && std::convertible_to<B, Operand> &&
                         (std::convertible_to<A, Value> || std::convertible_to<B, Value>);

// clang-format off
template <class A, class B> requires TensorOperands<A, B> Value operator+(const A& a, const B& b) { return add(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator-(const A& a, const B& b) { return sub(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator*(const A& a, const B& b) { return mul(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator/(const A& a, const B& b) { return true_divide(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator<(const A& a, const B& b) { return lt(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator<=(const A& a, const B& b) { return le(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator>(const A& a, const B& b) { return gt(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator>=(const A& a, const B& b) { return ge(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator&(const A& a, const B& b) { return bitwise_and(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator|(const A& a, const B& b) { return bitwise_or(a, b); }
template <class A, class B> requires TensorOperands<A, B> Value operator^(const A& a, const B& b) { return bitwise_xor(a, b); }
// clang-format on
inline Value operator-(Value x) { return neg(x); }
inline Value operator~(Value x) { return bitwise_not(x); }

}  // namespace frit
