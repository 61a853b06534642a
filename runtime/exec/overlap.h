#pragma once

#include <span>
#include <utility>

#include "frit/tensor.h"

namespace frit {

/// Whether two tensors on one device may share a byte. Interleaved slices of one buffer, such as
/// its left and right columns, are told apart; more intricate layouts count as overlapping.
bool may_overlap(const Tensor& a, const Tensor& b);

/// The positions of two tensors that may overlap, the later one first; of all such pairs, the
/// least. Those before `first_written` may overlap each other, and undefined ones overlap nothing.
/// Without a pair, both positions are past the end. Only tensors whose ranges of addresses meet are
/// compared.
std::pair<size_t, size_t> first_overlap(std::span<const Tensor* const> tensors,
                                        size_t first_written);

/// For each tensor, whether it may overlap another.
std::vector<bool> overlapping(std::span<const Tensor* const> tensors);

/// Whether two elements of a tensor may share an address, as after a broadcast.
bool may_overlap_itself(const Tensor& tensor);

}  // namespace frit
