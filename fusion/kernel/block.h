#pragma once

// A kernel over the domain [batch, rows, columns] of a tile kernel, cut down to one block.

#include <array>

#include "fusion/kernel/kernel.h"

namespace frit {

/// The kernel's axes that make up each of the three, outermost first. Any other has one point.
struct BlockAxes {
  std::vector<int> batch, rows, columns;
};

/// Some rows and columns of one item of the batch.
template <class Size>
struct Block {
  Size item, row, rows, column, columns;
  Size stride;  ///< Of its rows in scratch memory.

  std::array<Size, 6> listed() const { return {item, row, rows, column, columns, stride}; }
};

AxisSet set_of(const std::vector<int>& axes);

/// The step of a size along axes that it walks as one, in row-major order. With no axes it is 0.
std::optional<Dim> step_along(const Kernel& kernel, Dim size, const std::vector<int>& axes);

/// A size of the kernel, at one point of the domain.
Dim on_domain(const Kernel& kernel, const BlockAxes& axes, Dim size, Dim item, Dim row, Dim column);

/// Its `sizes` begin with those of a Block. The `inner` parameters hold just that block. Unless it
/// `cuts_columns`, a block has them all.
Kernel on_block(const Kernel& kernel, const BlockAxes& axes, const std::vector<bool>& inner,
                bool cuts_columns);

/// Makes each comparison of indices a `test`, which takes narrower lanes.
Kernel with_index_tests(const Kernel& kernel);

}  // namespace frit
