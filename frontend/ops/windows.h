#pragma once

// What convolutions and pools share.

#include "frontend/primitives/operands.h"

namespace frit {

/// A list of one is that one size.
Argument pack(const Extents& x);

/// The option `name` for each of `count` axes, given one size or a list. Each is `least` or more.
Shape for_each_axis(Module& module, std::string_view name, const Argument& given, int count,
                    int least);
/// The same for a stride or a dilation, which must be known while compiling.
std::vector<int64_t> fixed_for_each_axis(Module& module, std::string_view name,
                                         const Argument& given, int count);

/// How much of its axis a kernel covers.
inline Dim span_of(Dim kernel, int64_t dilation) { return (kernel - 1) * dilation + 1; }

/// Requires that a kernel which covers `span` fits in an axis of `x`, with that much padding in
/// all.
void require_kernel_fits(const Value& x, int axis, Dim padding, Dim span);

}  // namespace frit
