#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "frit/type.h"

namespace frit {

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>)
    return boolean;
  else if constexpr (std::same_as<T, uint8_t>)
    return u8;
  else if constexpr (std::same_as<T, int8_t>)
    return i8;
  else if constexpr (std::same_as<T, int32_t>)
    return i32;
  else if constexpr (std::same_as<T, int64_t>)
    return i64;
  else if constexpr (std::same_as<T, float>)
    return f32;
  else if constexpr (std::same_as<T, double>)
    return f64;
  else
    static_assert(sizeof(T) == 0, "no dtype has this C++ type");
}

#pragma GCC visibility push(default)

struct Device {
  enum class Kind : uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }

  /// "cpu" or "cuda:0".
  std::string str() const;
  friend bool operator==(const Device&, const Device&) = default;
};

/// A CUstream. Null is the default stream. The CPU ignores it.
using Stream = void*;

/// Strided memory on a device. Copies share the memory.
class Tensor {
 public:
  using Sizes = std::vector<int64_t>;

  /// No tensor.
  Tensor() = default;

  /// Uninitialised and contiguous, from the device's pool.
  static Tensor empty(DType dtype, Sizes shape, Device device = {}, Stream stream = nullptr);

  /// The caller's memory, not copied. Strides count elements and may be zero or negative; none
  /// means contiguous. `owner`, if given, is held for as long as the tensor lives.
  static Tensor borrow(void* data, DType dtype, Sizes shape, Sizes strides = {}, Device device = {},
                       std::shared_ptr<void> owner = nullptr);

  /// A CPU tensor holding `values`, in row-major order, converted to `dtype`.
  static Tensor from(std::span<const double> values, DType dtype, Sizes shape);

  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  const Sizes& shape() const { return shape_; }
  const Sizes& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t numel() const;
  bool is_contiguous() const;
  void* data() const { return data_; }
  /// What keeps the memory alive; null for a plain borrow.
  const std::shared_ptr<void>& owner() const { return owner_; }

  /// The elements of a contiguous CPU tensor of T's dtype. Anything else is an error.
  template <class T>
  std::span<T> elements() const {
    return {static_cast<T*>(host_data(dtype_of<T>())), static_cast<size_t>(numel())};
  }

  /// A row-major copy of the elements, from any device, dtype and strides.
  std::vector<double> values() const;

  /// A contiguous copy, on the same device.
  Tensor clone(Stream stream = nullptr) const;
  /// This tensor if it is contiguous, and otherwise a contiguous copy.
  Tensor contiguous(Stream stream = nullptr) const;
  /// This tensor if it is on `device`, and otherwise a contiguous copy there.
  Tensor to(Device device, Stream stream = nullptr) const;

  /// The dtype and shape: "f32[4, 8]".
  std::string str() const;

 private:
  void* host_data(DType expected) const;

  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  Sizes shape_;
  Sizes strides_;
  Device device_;
  DType dtype_ = f32;
  bool defined_ = false;
};

/// Waits for the stream's work, and raises any bad index or division by zero that it met.
void synchronize(Device device, Stream stream = nullptr);

/// Gives the memory that the device's pool holds for reuse back to the system.
void empty_pool(Device device = {});

#pragma GCC visibility pop

}  // namespace frit
