// Matrix products through cuBLAS, which is loaded for the first of them.

#include <cublas_v2.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "runtime/backend.h"
#include "runtime/cuda/gpu.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

struct Cublas {
  Library library;

  FRIT_IMPORT(cublasCreate);
  FRIT_IMPORT(cublasSetStream);
  FRIT_IMPORT(cublasSetWorkspace);
  FRIT_IMPORT(cublasSetMathMode);
  FRIT_IMPORT(cublasGetStatusString);

  // The header overloads this name for C++. The cast picks the exported one, and checks its type.
  using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void*, cudaDataType, int, long long,
                                  const void*, cudaDataType, int, long long, const void*, void*,
                                  cudaDataType, int, long long, int, cublasComputeType_t,
                                  cublasGemmAlgo_t);
  decltype(static_cast<Gemm>(&::cublasGemmStridedBatchedEx)) gemm =
      reinterpret_cast<Gemm>(library.symbol("cublasGemmStridedBatchedEx"));

  void check(cublasStatus_t status, std::string_view action) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      fail("cuBLAS could not {}: {}", action, cublasGetStatusString(status));
  }
};

const Cublas& cublas() {
  static const Cublas* const api = [] {
    const Library library(toolkit_names("cublas", toolkit_versions()));
    if (!library.loaded()) {
      fail("matrix products on CUDA need cuBLAS {} ({})", fmt::join(toolkit_versions(), " or "),
           library.problem());
    }
    return new Cublas{library};
  }();
  return *api;
}

cudaDataType type_of(DType dtype) {
  ensure(is_floating(dtype), "a product is floating");
  return dtype == f16    ? CUDA_R_16F
         : dtype == bf16 ? CUDA_R_16BF
         : dtype == f32  ? CUDA_R_32F
                         : CUDA_R_64F;
}

int narrowed(int64_t size) {
  if (size > std::numeric_limits<int>::max())
    fail("a matrix product on CUDA takes sizes and strides below 2^31, got {}", size);
  return static_cast<int>(size);
}

// cuBLAS is column-major, so it sees a row-major matrix as its transpose.
struct Transposed {
  cublasOperation_t operation;
  int leading;
};

Transposed transposed(const Matrix& matrix, int64_t columns) {
  if (matrix.column_stride == 1 && matrix.row_stride >= columns)
    return {CUBLAS_OP_N, narrowed(matrix.row_stride)};
  return {CUBLAS_OP_T, narrowed(matrix.column_stride)};
}

}  // namespace

// Computes the transpose of c as the transpose of b times the transpose of a.
void Gpu::multiply(const MatrixProduct& product, Stream stream) {
  const Cublas& api = cublas();
  // Left to itself, cuBLAS gives each graph memory of its own, and lets streams that run at once
  // change its choice of algorithm. The sizes are those that NVIDIA recommends.
  const size_t workspace_bytes = size_t{capability_ >= 90 ? 32U : 4U} << 20;
  const std::shared_ptr<void> workspace =
      product.deterministic || (stream != nullptr && is_capturing(stream))
          ? allocate(workspace_bytes, stream)
          : nullptr;
  const Current current(*this);
  const std::scoped_lock lock(blas_mutex_);
  if (blas_ == nullptr) {
    cublasHandle_t created = nullptr;
    api.check(api.cublasCreate(&created), "start");
    blas_ = created;
    // Without this, partial sums of half products may be merged in the half type.
    api.check(api.cublasSetMathMode(blas_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
              "set its precision");
  }
  api.check(api.cublasSetStream(blas_, static_cast<cudaStream_t>(stream)), "use the stream");
  if (workspace != nullptr)
    api.check(api.cublasSetWorkspace(blas_, workspace.get(), workspace_bytes), "take a workspace");

  static constexpr double doubles[] = {1, 0};
  static constexpr float floats[] = {1, 0};
  const auto& [dtype, batch, m, n, k, a, b, c, accumulates, result, deterministic, allow_tf32] =
      product;
  const bool wide = dtype == f64;
  const void* one = wide ? static_cast<const void*>(doubles) : floats;
  const void* zero = wide ? static_cast<const void*>(doubles + 1) : floats + 1;
  const Transposed left = transposed(b, n);
  const Transposed right = transposed(a, k);
  const cudaDataType type = type_of(dtype);
  const cublasComputeType_t compute = wide                         ? CUBLAS_COMPUTE_64F
                                      : dtype == f32 && allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                   : CUBLAS_COMPUTE_32F;
  api.check(api.gemm(blas_, left.operation, right.operation, narrowed(n), narrowed(m), narrowed(k),
                     one, b.data, type, left.leading, b.batch_stride, a.data, type, right.leading,
                     a.batch_stride, accumulates ? one : zero, c.data, type_of(result),
                     narrowed(std::max(c.row_stride, n)), c.batch_stride, narrowed(batch), compute,
                     CUBLAS_GEMM_DEFAULT),
            "multiply matrices");
}

}  // namespace frit::cuda
