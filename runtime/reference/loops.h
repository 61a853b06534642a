#pragma once

// What each primitive computes, as plain loops.

#include "frontend/primitives/primitives.h"
#include "runtime/reference/array.h"
#include "runtime/reference/sizes.h"

namespace frit::reference {

/// In the order of `Node::operands`.
using Operands = std::vector<const Array*>;

/// The value of a primitive node other than an input. Except for a Map, the result has the dtype
/// of the first operand, whatever the node says.
Array compute(const Node& node, const Operands& operands, const SizeValues& sizes);

/// The shape that they all broadcast to.
Sizes joint_shape(std::span<const Array* const> arrays);
Array reduce(const Array& x, const Sizes& shape, Combiner combiner);
Array put(const Operands& operands, std::optional<Combiner> combiner);

}  // namespace frit::reference
