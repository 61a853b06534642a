#pragma once

// The transpose of `sliding_windows`. Each place gathers from the windows that cover it, so that no
// two writes meet.

#include "frontend/primitives/operands.h"

namespace frit {

/// Where some windows lie along one axis.
struct Sweep {
  Dim count, size;
  int64_t step, dilation;
  Dim before = 0;  ///< How far before the axis the first one begins.

  /// At most so many cover one place. They are its *layers*.
  Dim layers() const;

  struct Cover {
    Value window, element;
    Value exists;
  };
  /// What covers each of `places` in that layer.
  Cover cover(const Value& places, const Value& layer) const;
};

/// Adds each element of `windows`, whose last axis runs along each, to its place on an axis of this
/// length.
Value overlap_add(const Value& windows, int axis, Dim length, const Sweep& sweep);

}  // namespace frit
