#include "tests/helpers/allocator.h"

#include <atomic>

namespace frit::test {
namespace {

std::atomic<Allocator> replacement = nullptr;

}  // namespace

// The linker's `--wrap` gives these names their meaning.
std::shared_ptr<void> from_pool(size_t bytes) asm("__real_" FRIT_ALLOCATE_SYMBOL);
std::shared_ptr<void> intercept(size_t bytes) asm("__wrap_" FRIT_ALLOCATE_SYMBOL);

std::shared_ptr<void> intercept(size_t bytes) {
  const Allocator other = replacement.load(std::memory_order_relaxed);
  return other != nullptr ? other(bytes) : from_pool(bytes);
}

void replace_allocator(Allocator allocator) { replacement = allocator; }

}  // namespace frit::test
