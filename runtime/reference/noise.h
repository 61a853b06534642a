#pragma once

// Makes one run of the interpreter err as a correct program might, but a few times as much.
//
// The noise is a function of the seed and of the value that it moves. So, as with real rounding, a
// value that is computed twice comes out the same, and one that recurs errs the same way each time.

#include "runtime/reference/loops.h"

namespace frit::reference {

/// Moves `result` by up to about half of what `node` may lose on `operands` before it is stored,
/// and then as `add_rounding_noise` does. Fails where noise cannot stand for the error: for a
/// product that may overflow midway, or a scatter in which any of several values may win.
void add_noise(const Node& node, const Operands& operands, const SizeValues& sizes, uint64_t seed,
               Array& result);

/// Moves each element that its dtype cannot hold by up to two roundings.
void add_rounding_noise(uint64_t seed, Array& result);

}  // namespace frit::reference
