// Convolutions as PyTorch spells them.

#include "frontend/ir/op.h"
#include "frontend/ops/convolve.h"
#include "frontend/ops/windows.h"

namespace frit {
namespace {

struct Layer {
  int rank;
  Value x, weight;
  std::optional<Value> bias;
  Argument stride, padding, dilation;
  Dim groups;
  std::optional<Argument> output_padding;  // Makes it transposed.

  // All the padding of each axis, of which the lesser half comes before it.
  Shape total_padding(Module& module, const Convolve& op) const {
    const auto* named = output_padding ? nullptr : padding.get<std::string>();
    Shape total =
        named != nullptr ? Shape(rank, 0) : for_each_axis(module, "padding", padding, rank, 0);
    if (named != nullptr) check_choice("padding", *named, {"valid", "same"});
    for (int i = 0; i < rank; ++i) {
      const bool keeps_size = named != nullptr && *named == "same";
      if (keeps_size && op.stride[i] != 1)
        fail("padding=\"same\" needs a stride of 1, got {}", op.stride[i]);
      total[i] = keeps_size ? span_of(weight.size(i + 2), op.dilation[i]) - 1 : 2 * total[i];
    }
    return total;
  }

  Value expand(Module& module) const {
    const bool has_batch = x.rank() == rank + 2;
    if (!has_batch && x.rank() != rank + 1)
      fail("expected an input with {} axes, or {} with no batch, got {}", rank + 2, rank + 1, x);
    if (weight.rank() != rank + 2) fail("expected a weight with {} axes, got {}", rank + 2, weight);
    check_same_dtype("weight", weight, x);
    Convolve op{.a = has_batch ? x : unsqueeze(x, 0),
                .b = weight,
                .gives = output_padding ? "input" : "output",
                .stride = fixed_for_each_axis(module, "stride", stride, rank),
                .dilation = fixed_for_each_axis(module, "dilation", dilation, rank),
                .groups = groups};
    const Shape total = total_padding(module, op);
    const Shape extra =
        for_each_axis(module, "output_padding", output_padding.value_or(pack(0)), rank, 0);
    for (int i = 0; i < rank; ++i) {
      const int axis = x.rank() - rank + i;
      module.require(at_least(weight.size(i + 2), 1), "the kernel of {} is empty", weight);
      const Dim span = span_of(weight.size(i + 2), op.dilation[i]);
      op.padding.push_back(total[i] / 2);
      if (!output_padding) {
        require_kernel_fits(x, axis, total[i], span);
        op.sizes.push_back((x.size(axis) + total[i] - span) / op.stride[i] + 1);
        continue;
      }
      module.require(below(extra[i], std::max(op.stride[i], op.dilation[i])),
                     "output_padding {} must be below the stride or the dilation", extra[i]);
      op.sizes.push_back((x.size(axis) - 1) * op.stride[i] + span - total[i] + extra[i]);
      module.require(at_least(op.sizes[i], 1), "the padding leaves {} of axis {} of {}",
                     op.sizes[i], axis, x);
    }
    Value y = convolve(op);
    if (bias) {
      check_same_dtype("bias", *bias, x);
      require_shape("bias", *bias, {y.size(1)}, weight);
      y = y + reshape(*bias, with_size(Shape(rank + 1, 1), 0, y.size(1)));
    }
    return has_batch ? y : squeeze(y, 0);
  }
};

template <int Rank, Text Signature, Text Summary>
struct Conv {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x, weight;
  std::optional<Value> bias;
  Argument stride, padding, dilation;
  Dim groups;

  static Value with(Value x, Value weight, const ConvOptions& o) {
    return build(
        Conv{x, weight, o.bias, pack(o.stride), pack(o.padding), pack(o.dilation), o.groups});
  }
  Value expand(Module& module) const {
    return Layer{Rank, x, weight, bias, stride, padding, dilation, groups}.expand(module);
  }
};

template <int Rank, Text Signature, Text Summary>
struct Transposed {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x, weight;
  std::optional<Value> bias;
  Argument stride, padding, output_padding;
  Dim groups;
  Argument dilation;

  static Value with(Value x, Value weight, const ConvOptions& o) {
    return build(Transposed{x, weight, o.bias, pack(o.stride), pack(o.padding),
                            pack(o.output_padding), o.groups, pack(o.dilation)});
  }
  Value expand(Module& module) const {
    return Layer{Rank, x, weight, bias, stride, padding, dilation, groups, output_padding}.expand(
        module);
  }
};

}  // namespace

// clang-format off
Value conv1d(Value x, Value weight, const ConvOptions& options) { return Conv<1, "conv1d(x, weight, bias=none, stride=1, padding=0, dilation=1, groups=1)", "Correlates x[n, in, length] with weight[out, in / groups, k]; padding may be \"same\".">::with(x, weight, options); }
Value conv2d(Value x, Value weight, const ConvOptions& options) { return Conv<2, "conv2d(x, weight, bias=none, stride=1, padding=0, dilation=1, groups=1)", "As conv1d, for x[n, in, height, width].">::with(x, weight, options); }
Value conv_transpose1d(Value x, Value weight, const ConvOptions& options) { return Transposed<1, "conv_transpose1d(x, weight, bias=none, stride=1, padding=0, output_padding=0, groups=1, dilation=1)", "The transpose of conv1d, with weight[in, out / groups, k].">::with(x, weight, options); }
Value conv_transpose2d(Value x, Value weight, const ConvOptions& options) { return Transposed<2, "conv_transpose2d(x, weight, bias=none, stride=1, padding=0, output_padding=0, groups=1, dilation=1)", "The transpose of conv2d.">::with(x, weight, options); }
// clang-format on

}  // namespace frit
