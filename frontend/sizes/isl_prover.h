#pragma once

// The only door to isl. A product of unknowns becomes one fresh variable, so an answer of "yes" is
// a proof, and "no" may only mean that the question was too hard.

#include <span>

#include "frontend/sizes/condition.h"

namespace frit {

/// Whether every choice of integers that meets `facts` also meets `goal`.
bool isl_implies(std::span<const Condition> facts, const Condition& goal);

/// Whether no choice of integers meets all of `facts`.
bool isl_contradicts(std::span<const Condition> facts);

}  // namespace frit
