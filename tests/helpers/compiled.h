#pragma once

#include "tests/helpers/programs.h"

namespace frit::test {

/// Whether the reference must be able to judge most elements of each output.
enum class Conditioning : uint8_t { good, any };

/// A graph compiled for one device, and run on CPU tensors, which keep their strides on the way.
class Compiled {
 public:
  Compiled(const Graph& graph, const CompileOptions& options);

  const Program& program() const { return program_; }
  /// The results, on the CPU. A bad index or division throws here on every device.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
  /// Whether every output has its declared dtype and lies within the reference's error bounds.
  testing::AssertionResult matches_reference(const std::vector<Tensor>& inputs,
                                             Conditioning conditioning = Conditioning::good) const;

 private:
  Graph graph_;
  Device device_;
  Program program_;
};

}  // namespace frit::test
