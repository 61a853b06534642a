#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "tests/helpers/programs.h"
#include "tests/standin/client.h"

namespace frit::test {

/// The GPU, or the stand-in driver's first device.
Device gpu();

/// A program that runs on the GPU and is judged by the reference.
class OnGpu {
 public:
  /// `text` has no version line.
  explicit OnGpu(const std::string& text);

  /// Random inputs of these shapes, in order. Integers are in [0, index_limit).
  std::vector<Tensor> inputs(const std::vector<Tensor::Sizes>& shapes, int64_t index_limit = 5);

  /// The variants that ran, separated by spaces. A wrong result fails the test. Input i begins
  /// `skews[i]` elements past an aligned address, and the outputs `output_skew` past one.
  std::string run(const std::vector<Tensor>& inputs, const std::vector<int>& skews = {},
                  int output_skew = 0);
  std::string at(const std::vector<Tensor::Sizes>& shapes) { return run(inputs(shapes)); }

  Random random{7};  // NOLINT(bugprone-random-generator-seed): tests must be repeatable.
  const Graph graph;
  const Program program;
};

}  // namespace frit::test
