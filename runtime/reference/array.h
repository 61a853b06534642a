#pragma once

// The reference interpreter's tensors.

#include <vector>

#include "frit/tensor.h"
#include "frontend/ir/dtype.h"

namespace frit::reference {

using Sizes = Tensor::Sizes;

/// Row-major elements, held as f64 if the dtype is floating and otherwise as i64.
class Array {
 public:
  Array() = default;
  /// Zeros.
  Array(DType dtype, Sizes shape);
  /// A copy, from any device and strides.
  explicit Array(const Tensor& tensor);

  DType dtype() const { return dtype_; }
  const Sizes& shape() const { return shape_; }
  int64_t count() const { return std::ssize(reals_) + std::ssize(integers_); }

  Number operator[](int64_t at) const {
    return is_floating(dtype_) ? Number(reals_[at]) : Number(integers_[at]);
  }
  double real(int64_t at) const {
    return is_floating(dtype_) ? reals_[at] : static_cast<double>(integers_[at]);
  }
  int64_t integer(int64_t at) const { return integers_[at]; }
  /// Does not round.
  void set(int64_t at, Number value) {
    if (is_floating(dtype_)) {
      reals_[at] = std::get<double>(value);
    } else {
      integers_[at] = std::get<int64_t>(value);
    }
  }

  /// A contiguous CPU tensor of the elements, converted to `dtype`.
  Tensor tensor(DType dtype) const;

 private:
  DType dtype_ = f64;
  Sizes shape_;
  std::vector<double> reals_;
  std::vector<int64_t> integers_;
};

int64_t count_of(const Sizes& shape);
Sizes row_major_strides(const Sizes& shape);

/// Steps through the positions of a shape in row-major order, and keeps their offset in an array.
class Cursor {
 public:
  Cursor(Sizes shape, Sizes strides, int64_t start = 0);
  /// Through `shape`, over a row-major array of shape `of`, which broadcasts to it.
  static Cursor broadcasting(const Sizes& of, const Sizes& shape);

  /// The current offset; then moves on.
  int64_t next() {
    const int64_t current = offset_;
    for (size_t axis = shape_.size(); axis-- > 0;) {
      if (++position_[axis] < shape_[axis]) {
        offset_ += strides_[axis];
        break;
      }
      offset_ -= (shape_[axis] - 1) * strides_[axis];
      position_[axis] = 0;
    }
    return current;
  }

 private:
  Sizes shape_, strides_, position_;
  int64_t offset_;
};

}  // namespace frit::reference
