#pragma once

// Views of strided tensors, and copies between them.

#include "frit/tensor.h"

namespace frit {

/// The size of its elements.
int64_t bytes_of(const Tensor& tensor);

/// Other elements of the same memory, from `offset` elements on. No strides means row-major.
Tensor view_of(const Tensor& tensor, Tensor::Sizes shape, Tensor::Sizes strides = {},
               int64_t offset = 0);

/// Copies between tensors of one shape and device, with any strides, casting if the dtypes differ.
void copy_strided(const Tensor& to, const Tensor& from, Stream stream);

/// A contiguous tensor of that dtype, which is `tensor` itself if it is one.
Tensor converted(const Tensor& tensor, DType dtype);

/// `to = a + b`, likewise.
void add_strided(const Tensor& to, const Tensor& a, const Tensor& b, Stream stream);

}  // namespace frit
