#pragma once

// Transformations of functions. They compose with each other, with `gradients` and with control
// flow. As in control.h, a function is called while the graph is built, perhaps more than once.

#include "frit/control.h"

namespace frit {

#pragma GCC visibility push(default)

/// `body` on each slice of the first axis of `xs`, with its results stacked along a new first axis.
/// All slices are computed at once, unless a size, an index into an array or a condition differs
/// among them. `varies`, if given, is told which results depend on the slices.
Values vmap(Graph& graph, const Body& body, const Values& xs, std::optional<Dim> length = {},
            std::vector<bool>* varies = nullptr);

/// The Jacobian-vector product: how `results` change as `sources` move along `tangents`.
Values jvp(const Values& results, const Values& sources, const Values& tangents);

/// `body(operands)`, whose gradient by its operands is the rule's. The rule takes the operands and
/// a cotangent for each floating result, and gives a gradient for each operand, undefined for zero.
Values custom_vjp(
    const Body& body,
    const std::function<Values(const Values& operands, const Values& cotangents)>& rule,
    const Values& operands);

#pragma GCC visibility pop

}  // namespace frit
