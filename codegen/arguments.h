#pragma once

// What one launch gives a kernel. Its variant and the division of its work follow from this alone.

#include <cstdint>
#include <span>

namespace frit {

struct BufferArgument {
  void* data;
  /// One for each axis, in elements. Set for external buffers only.
  const int64_t* strides;
  /// Whether it is a 0-d input in the host's memory, whose value a GPU takes as an argument.
  bool on_host = false;
};

struct Arguments {
  /// A value for each of the kernel's `sizes`.
  std::span<const int64_t> sizes;
  std::span<const BufferArgument> buffers;
  /// Whether every buffer is row-major.
  bool dense;
  /// Whether it is one block of a tile kernel, which has one thread and stays in its cache.
  bool is_block = false;
};

}  // namespace frit
