#include <algorithm>
#include <utility>

#include "frit/embedding.h"

namespace frit {
namespace {

thread_local const ForeignMemory* innermost = nullptr;

}  // namespace

ForeignMemory::ForeignMemory(Device device, Allocate allocate)
    : device_(device), allocate_(std::move(allocate)), outer_(std::exchange(innermost, this)) {}

ForeignMemory::~ForeignMemory() { innermost = outer_; }

std::shared_ptr<void> ForeignMemory::allocate(Device device, DType dtype, size_t bytes) {
  const ForeignMemory* memory = innermost;
  while (memory != nullptr && memory->device_ != device) memory = memory->outer_;
  if (memory == nullptr) return nullptr;
  return memory->allocate_(dtype,
                           std::max<int64_t>(static_cast<int64_t>(bytes / size_of(dtype)), 1));
}

}  // namespace frit
