#pragma once

#include <span>
#include <vector>

namespace frit {

/// Room for one call's use, on the stack unless it is large. Plain types start uninitialised.
template <class T, size_t Inline = 64>
class SmallBuffer {
 public:
  explicit SmallBuffer(size_t size) : spill_(size > Inline ? size : 0), size_(size) {}

  T* data() { return spill_.empty() ? local_ : spill_.data(); }
  const T* data() const { return spill_.empty() ? local_ : spill_.data(); }
  T& operator[](size_t i) { return data()[i]; }
  const T& operator[](size_t i) const { return data()[i]; }
  std::span<T> span() { return {data(), size_}; }

 private:
  T local_[Inline];
  std::vector<T> spill_;
  size_t size_;
};

}  // namespace frit
