#pragma once

// Products whose right operand fits in the nearest cache. BLAS spends longer on clearing the result
// and packing the operands than on multiplying these.

#include "runtime/backend.h"

namespace frit::cpu {

bool is_small_product(const MatrixProduct& product);

/// Rows [begin, end) of one matrix of the batch. A row's bits do not depend on the range.
void multiply_small(const MatrixProduct& product, int64_t item, int64_t begin, int64_t end);

/// Whether the result is small and each of its elements is a long sum, as in a weight's gradient.
bool is_long_sum(const MatrixProduct& product);
/// Threads share the terms of the sums.
void multiply_long_sum(const MatrixProduct& product);

}  // namespace frit::cpu
