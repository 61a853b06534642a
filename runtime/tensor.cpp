#include "frit/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "frit/embedding.h"
#include "runtime/backend.h"
#include "runtime/copy.h"
#include "support/fail.h"

namespace frit {
namespace {

// Gives the size of the elements.
int64_t check_shape(DType dtype, const Tensor::Sizes& shape) {
  auto bytes = static_cast<int64_t>(size_of(dtype));
  for (const int64_t size : shape) {
    if (size < 0) fail("the tensor {} has a negative size", to_string(dtype, shape));
    if (__builtin_mul_overflow(bytes, size, &bytes)) {
      fail("the tensor {} is too large: its bytes exceed 64 bits", to_string(dtype, shape));
    }
  }
  return bytes;
}

Tensor::Sizes row_major(const Tensor::Sizes& shape) {
  Tensor::Sizes strides(shape.size());
  uint64_t stride = 1;  // It can wrap only if the tensor is empty.
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

// Kernels add up offsets in 64 bits, unchecked.
void check_reach(const Tensor& tensor) {
  int64_t reach = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t stride = tensor.strides()[axis];
    int64_t bytes = 0;
    if (__builtin_mul_overflow(tensor.shape()[axis] - 1, stride, &bytes) ||
        __builtin_mul_overflow(bytes, size_of(tensor.dtype()), &bytes) ||
        (stride < 0 ? __builtin_sub_overflow(reach, bytes, &reach)
                    : __builtin_add_overflow(reach, bytes, &reach))) {
      fail("the tensor {} is too large: with strides [{}], its offsets exceed 64 bits",
           tensor.str(), fmt::join(tensor.strides(), ", "));
    }
  }
}

void check_defined(const Tensor& tensor) {
  if (!tensor.defined()) fail("a Tensor is used before anything was assigned to it");
}

}  // namespace

std::string Device::str() const {
  return kind == Kind::cpu ? "cpu" : fmt::format("cuda:{}", index);
}

Tensor Tensor::empty(DType dtype, Sizes shape, Device device, Stream stream) {
  const int64_t bytes = check_shape(dtype, shape);
  std::shared_ptr<void> memory = ForeignMemory::allocate(device, dtype, bytes);
  if (memory == nullptr) memory = backend_for(device).allocate(bytes, stream);
  void* const data = memory.get();
  return borrow(data, dtype, std::move(shape), {}, device, std::move(memory));
}

Tensor Tensor::borrow(void* data, DType dtype, Sizes shape, Sizes strides, Device device,
                      std::shared_ptr<void> owner) {
  const bool has_elements = check_shape(dtype, shape) > 0;
  const bool is_strided = !strides.empty();
  if (is_strided && strides.size() != shape.size()) {
    fail("the tensor {} needs {} strides, got {}", to_string(dtype, shape), shape.size(),
         strides.size());
  }
  Tensor tensor;
  tensor.strides_ = is_strided ? std::move(strides) : row_major(shape);
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = dtype;
  tensor.device_ = device;
  tensor.defined_ = true;
  tensor.owner_ = std::move(owner);
  tensor.data_ = data;
  if (!has_elements) return tensor;
  if (data == nullptr) fail("the tensor {} has a null data pointer", tensor.str());
  if ((reinterpret_cast<uintptr_t>(data) & (size_of(dtype) - 1)) != 0) {
    fail("the tensor {} starts at {}, which is not a multiple of its element size", tensor.str(),
         data);
  }
  if (is_strided) check_reach(tensor);
  return tensor;
}

Tensor Tensor::from(std::span<const double> values, DType dtype, Sizes shape) {
  Tensor tensor = empty(dtype, std::move(shape));
  if (tensor.numel() != values.size()) {
    fail("the tensor {} needs {} values, got {}", tensor.str(), tensor.numel(), values.size());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    write_number(static_cast<char*>(tensor.data_) + i * size_of(dtype), dtype, values[i]);
  }
  return tensor;
}

int64_t Tensor::numel() const {
  int64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return count;
}

bool Tensor::is_contiguous() const {
  uint64_t expected = 1;
  bool contiguous = true;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    contiguous &= shape_[axis] == 1 || strides_[axis] == expected;
    expected *= shape_[axis];
  }
  return contiguous || expected == 0;
}

void* Tensor::host_data(DType expected) const {
  check_defined(*this);
  if (dtype_ != expected) fail("cannot read {} as {}", str(), name_of(expected));
  if (device_ != Device::cpu())
    fail("{} is on {}: copy it with to(Device::cpu())", str(), device_.str());
  if (!is_contiguous()) fail("{} is strided: copy it with contiguous()", str());
  return data_;
}

std::vector<double> Tensor::values() const {
  const Tensor host = to(Device::cpu());
  const auto width = static_cast<int64_t>(size_of(dtype_));
  std::vector<double> result(numel());
  Sizes position(shape_.size());
  int64_t offset = 0;
  for (double& value : result) {
    value = to_double(read_number(static_cast<const char*>(host.data_) + offset * width, dtype_));
    for (size_t axis = shape_.size(); axis-- > 0;) {
      offset += host.strides_[axis];
      if (++position[axis] < shape_[axis]) break;
      offset -= position[axis] * host.strides_[axis];
      position[axis] = 0;
    }
  }
  return result;
}

Tensor Tensor::contiguous(Stream stream) const {
  return defined_ && is_contiguous() ? *this : clone(stream);
}

Tensor Tensor::clone(Stream stream) const {
  check_defined(*this);
  Tensor result = empty(dtype_, shape_, device_, stream);
  copy_strided(result, *this, stream);
  return result;
}

Tensor Tensor::to(Device device, Stream stream) const {
  check_defined(*this);
  if (device == device_) return *this;
  // A stream belongs to one device, so between two of them only the source's is known.
  if (device != Device::cpu() && device_ != Device::cpu())
    return to(Device::cpu(), stream).to(device);
  const Tensor source = contiguous(stream);
  Tensor result = empty(dtype_, shape_, device, stream);
  if (device == Device::cpu()) {
    backend_for(device_).download(result.data_, source.data_, bytes_of(source), stream);
  } else {
    backend_for(device).upload(result.data_, source.data_, bytes_of(source), stream);
  }
  return result;
}

std::string Tensor::str() const { return defined_ ? to_string(dtype_, shape_) : "no tensor"; }

void synchronize(Device device, Stream stream) { backend_for(device).synchronize(stream); }
void empty_pool(Device device) { backend_for(device).empty_pool(); }

}  // namespace frit
