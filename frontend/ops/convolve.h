#pragma once

#include "frontend/primitives/operands.h"

namespace frit {

/// A convolution relates three tensors by the sum, over all their indices, of
///
///     input[n, c, i * stride + t * dilation - padding] * weight[o, c, t] * output[n, o, i]
///
/// where the input is 0 beyond its edges, and c and o are of one group. Given two of them, in that
/// order, this op is the derivative of the sum by the third. So its gradients are the same op.
struct Convolve {
  static constexpr auto signature =
      "convolve(a, b, gives, sizes, stride, padding, dilation, groups)";
  static constexpr auto summary =
      "The \"input\", \"weight\" or \"output\" of a convolution, from the other two.";
  Value a, b;
  std::string gives;
  Shape sizes;  ///< Of the result, after its first two axes.
  std::vector<int64_t> stride;
  Shape padding;  ///< Before each axis.
  std::vector<int64_t> dilation;
  Dim groups;

  Type type(Module& module) const;
  Value decompose() const;
  Gradients gradient(Value dy, Value y) const;
};

Value convolve(const Convolve& op);

}  // namespace frit
