#include "tests/runtime/cuda/harness.h"

#include <cstring>

#include "runtime/reference/compare.h"

namespace frit::test {
namespace {

// The end of an allocation, so that nothing beyond the tensor can be touched unnoticed.
Tensor tail_of(const Tensor& memory, const Tensor& like, int skew) {
  return Tensor::borrow(static_cast<char*>(memory.data()) + skew * size_of(like.dtype()),
                        like.dtype(), like.shape(), {}, memory.device(), memory.owner());
}

Tensor skewed_copy(const Tensor& tensor, int skew) {
  const size_t width = size_of(tensor.dtype());
  const Tensor host = Tensor::empty(tensor.dtype(), {tensor.numel() + skew});
  std::memset(host.data(), 0xff, skew * width);
  std::memcpy(tail_of(host, tensor, skew).data(), tensor.data(), tensor.numel() * width);
  return tail_of(host.to(gpu()), tensor, skew);
}

}  // namespace

Device gpu() {
  standin::stand_in_for_missing_gpu();
  return Device::cuda();
}

OnGpu::OnGpu(const std::string& text)
    : graph(parse("frit 1\n" + text)), program(compile(graph, {.device = gpu()})) {}

std::vector<Tensor> OnGpu::inputs(const std::vector<Tensor::Sizes>& shapes, int64_t index_limit) {
  std::vector<Tensor> tensors;
  for (const Port& port : graph.inputs()) {
    std::optional<Interval> interval;
    if (is_integer(port.type.dtype)) interval = Interval{0, static_cast<double>(index_limit)};
    tensors.push_back(random_tensor(random, port.type.dtype, shapes.at(tensors.size()), interval));
  }
  return tensors;
}

std::string OnGpu::run(const std::vector<Tensor>& inputs, const std::vector<int>& skews,
                       int output_skew) {
  std::vector<Tensor> placed;
  std::string description;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool skewed = i < skews.size() && skews[i] != 0;
    placed.push_back(skewed ? skewed_copy(inputs[i], skews[i]) : placed_on(gpu(), inputs[i]));
    description += inputs[i].str() + " ";
  }
  std::vector<StepTime> profile;
  RunOptions options{.profile = &profile};
  if (output_skew != 0) {
    for (const Tensor& like : reference_outputs(graph, inputs)) {
      const Tensor memory = Tensor::empty(like.dtype(), {like.numel() + output_skew}, gpu());
      options.outputs.push_back(tail_of(memory, like, output_skew));
    }
  }
  const Outputs outputs = program.run(placed, options);

  std::string variants;
  for (const StepTime& step : profile) {
    if (!step.variant.empty()) variants += (variants.empty() ? "" : " ") + step.variant;
  }
  for (const reference::Comparison& comparison : reference::check(graph, inputs, outputs))
    EXPECT_TRUE(comparison.passes()) << description << variants << ": " << comparison.summary;
  return variants;
}

}  // namespace frit::test
