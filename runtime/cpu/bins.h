#pragma once

// Private copies of a scatter's buffer, with which threads share a scatter whose writes may
// collide.

#include <memory>

#include "fusion/kernel/kernel.h"

namespace frit::cpu {

class Bins {
 public:
  /// `store` merges into the `count` elements at `buffer`, which serve the first group.
  Bins(const Instruction& store, void* buffer, int64_t count, int64_t groups);

  /// Makes a group's bins empty, and gives them.
  void* start(int64_t group) const;
  /// Merges the others into the first, in order.
  void merge() const;

 private:
  void* of(int64_t group) const;

  DType dtype_;
  Combiner combiner_;
  void* buffer_;
  int64_t count_, groups_;
  /// Of each copy. No two share a cache line.
  int64_t bytes_;
  std::shared_ptr<void> copies_;
};

}  // namespace frit::cpu
