#pragma once

// Hands strided operands to BLAS: in place where it can take them, and otherwise as a copy.

#include "fusion/plan/plan.h"
#include "runtime/backend.h"

namespace frit {

/// The step as one product, if it has no batch and BLAS can take its row-major buffers as they are.
/// This costs far less than the general way.
std::optional<MatrixProduct> as_one_product(const step::Multiply& step, const int64_t* registers,
                                            DType dtype, std::span<void* const, 3> data,
                                            const RunOptions& options);

/// `buffers` are those of the step's a, b and result.
void run_multiply(const step::Multiply& step, const int64_t* registers,
                  std::span<const Tensor, 3> buffers, const RunOptions& options);

}  // namespace frit
