#pragma once

// Lets a framework that has its own allocator supply a call's memory, so that two pools do not
// compete for one device.

#include <functional>
#include <memory>

#include "frit/tensor.h"

namespace frit {

/// While one lives, the memory that this thread asks of `device` comes from `allocate`. That must
/// give memory which is safe to use, and to drop, in the order of the call's stream.
class ForeignMemory {
 public:
  /// `count` is at least 1.
  using Allocate = std::function<std::shared_ptr<void>(DType dtype, int64_t count)>;

  ForeignMemory(Device device, Allocate allocate);
  ~ForeignMemory();
  ForeignMemory(const ForeignMemory&) = delete;
  ForeignMemory& operator=(const ForeignMemory&) = delete;

  /// Null if this thread has none for the device.
  static std::shared_ptr<void> allocate(Device device, DType dtype, size_t bytes);

 private:
  Device device_;
  Allocate allocate_;
  const ForeignMemory* outer_;
};

}  // namespace frit
