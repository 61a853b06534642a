#pragma once

// Fits a kernel's loops to the memory that it will run on.

#include "fusion/kernel/kernel.h"

namespace frit {

enum class Layout : uint8_t {
  dense,    ///< Every buffer is row-major.
  sliced,   ///< External buffers have any strides, but that of the last axis is 1.
  strided,  ///< External buffers have any strides, which may be zero or negative.
};

/// The kernel that a back end emits.
///
/// - Accesses have only their offset. Unless it is `dense`, the strides of each external buffer, in
///   order, are appended to `sizes`.
/// - An axis that is divided by one of its factors is split there, and axes that every access walks
///   as one are joined. With `joins_tests`, so are those that a concat joins pieces along.
/// - The axes are ordered outer, reduced, inner, and the last is the one along which the most
///   memory is contiguous. A kernel with a `total` has no inner axes.
/// - There is always a kept axis, if only of extent 1, and a kernel that had reduced axes has one.
Kernel lay_out(const Kernel& kernel, Layout layout, bool joins_tests = false);

}  // namespace frit
