#pragma once

// Test programs are linked so that the library's calls of `cpu::allocate` pass through here.

#include <cstddef>
#include <memory>

namespace frit::test {

/// Makes every thread take its CPU memory from something else, such as an allocator with guard
/// pages. Null restores the pool.
using Allocator = std::shared_ptr<void> (*)(size_t bytes);
void replace_allocator(Allocator allocator);

}  // namespace frit::test
