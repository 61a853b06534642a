#pragma once

#include "runtime/cpu/product/piece.h"

namespace frit::cpu {

/// Shares a product among the threads. Its result does not depend on their number.
void multiply(const MatrixProduct& product, Library& library = Library::host());

/// `c = c + sums` or, unless the product `accumulates`, `c = sums`. `sums` has, for each of the
/// batch, `parts` dense matrices of full precision, and is used up.
void merge_parts(const Product& p, void* sums, int64_t parts, Library& library);

}  // namespace frit::cpu
