#pragma once

// The only door to isl. A product of unknowns becomes one fresh variable, so an answer of "yes" is
// a proof, and "no" may only mean that the question was too hard.

#include <span>

#include "frontend/sizes/condition.h"

namespace frit {

/// Visits the unknowns of `d` as isl sees them: leaves, and the terms that it cannot look into.
void for_each_variable(Dim d, const std::function<void(Dim)>& visit);

/// Whether no choice of integers meets `facts` while `goal` holds or fails as `outcome` says. The
/// work is taken from `budget`, of which one question gets half at most. The first facts come
/// first.
bool isl_excludes(std::span<const Condition> facts, const Condition& goal, bool outcome,
                  int& budget);

}  // namespace frit
