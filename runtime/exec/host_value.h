#pragma once

// What host steps and regions pass to each other.

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/copy.h"

namespace frit {

struct HostValue;
/// Only its sole holder may change a value.
using HostValuePtr = std::shared_ptr<HostValue>;

/// A sparse array, as a trie whose nodes its copies share. A copy takes constant time, and a change
/// copies only the nodes on its path that are shared.
class HostArray {
 public:
  /// Null where nothing is.
  HostValuePtr get(int64_t index) const;
  /// A null element removes.
  void set(int64_t index, HostValuePtr element);
  /// One more than the highest index in use.
  int64_t length() const;
  int64_t count() const { return count_; }
  /// In order of index.
  void for_each(const std::function<void(int64_t, const HostValuePtr&)>& visit) const;

 private:
  std::shared_ptr<void> root_;
  int levels_ = 0;
  int64_t count_ = 0;
};

/// A tensor, an array, or the results of a control op.
struct HostValue {
  HostValue() = default;
  explicit HostValue(Tensor tensor) : tensor(std::move(tensor)) {}
  explicit HostValue(HostArray array) : array(std::move(array)) {}
  HostValue(const HostValue&) = delete;
  HostValue& operator=(const HostValue&) = delete;
  ~HostValue() {
    if (released != nullptr) released->fetch_add(counted_bytes, std::memory_order_relaxed);
  }

  Tensor tensor;
  HostArray array;
  std::vector<HostValuePtr> fields;

  /// The memory that a call counts as held until this is gone.
  int64_t counted_bytes = 0;
  std::shared_ptr<std::atomic<int64_t>> released;
};

/// The size of the tensors in it.
int64_t bytes_of(const HostValue& value);

}  // namespace frit
