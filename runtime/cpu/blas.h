#pragma once

#include "runtime/backend.h"

namespace frit::cpu {

/// In pieces, each of which CBLAS does on one thread, unless it is a small product. Half types are
/// widened to f32 first.
void multiply(const MatrixProduct& product);

}  // namespace frit::cpu
