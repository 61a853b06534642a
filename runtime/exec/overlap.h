#pragma once

#include "frit/tensor.h"

namespace frit {

/// Whether two tensors on one device may share a byte. Interleaved slices of one buffer, such as
/// its left and right columns, are told apart; more intricate layouts count as overlapping.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Whether two elements of a tensor may share an address, as after a broadcast.
bool may_overlap_itself(const Tensor& tensor);

}  // namespace frit
