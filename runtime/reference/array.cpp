#include "runtime/reference/array.h"

#include <algorithm>

#include "frontend/sizes/polynomial.h"
#include "support/fail.h"

namespace frit::reference {

Array::Array(DType dtype, Sizes shape) : dtype_(dtype), shape_(std::move(shape)) {
  const int64_t count = count_of(shape_);
  try {
    is_floating(dtype) ? reals_.resize(count) : integers_.resize(count);
  } catch (const std::exception&) {
    fail("the reference interpreter has no memory for {}", to_string(dtype, shape_));
  }
}

Array::Array(const Tensor& tensor) : Array(tensor.dtype(), tensor.shape()) {
  const Tensor host = tensor.to(Device::cpu());
  const auto* bytes = static_cast<const char*>(host.data());
  const auto width = static_cast<int64_t>(size_of(dtype_));
  Cursor from(shape_, host.strides());
  for (int64_t at = 0; at < count(); ++at)
    set(at, read_number(bytes + from.next() * width, dtype_));
}

Tensor Array::tensor(DType dtype) const {
  Tensor result = Tensor::empty(dtype, shape_);
  auto* bytes = static_cast<char*>(result.data());
  const size_t width = size_of(dtype);
  for (int64_t at = 0; at < count(); ++at) write_number(bytes + at * width, dtype, (*this)[at]);
  return result;
}

int64_t count_of(const Sizes& shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t count = 1;
  for (const int64_t size : shape) count = checked_mul(count, size);
  return count;
}

Sizes row_major_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = checked_mul(strides[axis], shape[axis]);
  }
  return strides;
}

Cursor::Cursor(Sizes shape, Sizes strides, int64_t start)
    : shape_(std::move(shape)),
      strides_(std::move(strides)),
      position_(shape_.size()),
      offset_(start) {}

Cursor Cursor::broadcasting(const Sizes& of, const Sizes& shape) {
  ensure(of.size() <= shape.size(), "broadcasting only adds axes");
  const size_t added = shape.size() - of.size();
  Sizes strides = row_major_strides(of);
  for (size_t axis = 0; axis < of.size(); ++axis) {
    ensure(of[axis] == 1 || of[axis] == shape[added + axis], "an operand broadcasts to its result");
    if (of[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), added, 0);
  return {shape, strides};
}

}  // namespace frit::reference
