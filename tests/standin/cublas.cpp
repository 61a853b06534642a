// The stand-in cuBLAS: column-major matrix products, in stream order.
#include "tests/standin/driver/library.h"

#pragma GCC visibility push(default)
#include <cublas_v2.h>
#pragma GCC visibility pop

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>
#include <vector>

#include "tests/standin/half.h"

// NOLINTNEXTLINE(readability-identifier-naming): cublas_api.h names it.
struct cublasContext {
  CUcontext context = nullptr;
  CUdevice device = 0;
  CUstream stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  uint64_t workspace = 0;
};

namespace standin {
namespace {

template <class... Args>
cublasStatus_t refuse(cublasStatus_t status, const char* call, fmt::format_string<Args...> format,
                      Args&&... args) {
  report_misuse(call, fmt::format(format, std::forward<Args>(args)...));
  return status;
}

template <class F>
cublasStatus_t with_handle(const char* call, cublasHandle_t handle, F&& body) {
  if (!handle) return refuse(CUBLAS_STATUS_NOT_INITIALIZED, call, "the handle is null");
  body();
  return CUBLAS_STATUS_SUCCESS;
}

int64_t size_of(cudaDataType type) { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

template <class T>
T load(const std::byte* column, int64_t row) {
  T value;
  std::memcpy(&value, column + row * sizeof value, sizeof value);
  return value;
}

double element(const void* data, int64_t row, cudaDataType type) {
  const auto* column = static_cast<const std::byte*>(data);
  if (type == CUDA_R_32F) return load<float>(column, row);
  if (type == CUDA_R_64F) return load<double>(column, row);
  auto bits = load<uint16_t>(column, row);
  return type == CUDA_R_16F ? Half::decode(bits) : BFloat::decode(bits);
}

void set_element(std::byte* column, int64_t row, cudaDataType type, double value) {
  auto store = [&](auto typed) { std::memcpy(column + row * sizeof typed, &typed, sizeof typed); };
  if (type == CUDA_R_32F) return store(static_cast<float>(value));
  if (type == CUDA_R_64F) return store(value);
  store(static_cast<uint16_t>(type == CUDA_R_16F ? Half::encode(value) : BFloat::encode(value)));
}

struct Matrix {
  uint64_t column(int64_t batch, int64_t index) const {
    return reinterpret_cast<uint64_t>(data) + (batch * stride + index * leading) * size_of(type);
  }

  const void* data;
  cudaDataType type;
  int leading;
  int64_t stride = 0;
  cublasOperation_t operation = CUBLAS_OP_N;
};

struct Gemm {
  int m, n, k;
  Matrix a, b, c;
  cublasComputeType_t compute;
  int batches = 1;
  double alpha = 0;
  double beta = 0;
  int device = 0;
};

// op(matrix) as a dense column-major array of `rows` by `columns`.
std::vector<double> gather(const Matrix& matrix, int batch, int64_t rows, int64_t columns,
                           int device) {
  std::vector<double> dense(rows * columns);
  bool plain = matrix.operation == CUBLAS_OP_N;
  int64_t length = plain ? rows : columns;
  for (int64_t j = 0; j < (plain ? columns : rows); ++j) {
    const std::byte* stored =
        bytes_to_read(matrix.column(batch, j), length * size_of(matrix.type), device);
    for (int64_t i = 0; i < length; ++i) {
      dense[plain ? j * rows + i : i * rows + j] = element(stored, i, matrix.type);
    }
  }
  return dense;
}

// Keeps 10 bits of the fraction.
void round_to_tf32(std::vector<double>& values) {
  for (double& value : values) {
    if (!std::isfinite(value)) continue;
    auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    value = std::bit_cast<float>((bits + 0x1000) & ~uint32_t{0x1fff});
  }
}

// Sums in f64 whatever the compute type. As documented, C is not read when beta is 0, nor A and B
// when alpha is 0.
void multiply(const Gemm& g) {
  int64_t depth = g.alpha == 0 ? 0 : g.k;
  uint64_t bytes = g.m * size_of(g.c.type);
  std::vector<double> a, b, sums;
  for (int batch = 0; batch < g.batches; ++batch) {
    if (depth > 0) {
      a = gather(g.a, batch, g.m, depth, g.device);
      b = gather(g.b, batch, depth, g.n, g.device);
    }
    if (g.compute == CUBLAS_COMPUTE_32F_FAST_TF32) {
      round_to_tf32(a);
      round_to_tf32(b);
    }
    for (int64_t j = 0; j < g.n; ++j) {
      sums.assign(g.m, 0);
      for (int64_t p = 0; p < depth; ++p) {
        double factor = b[j * depth + p];
        for (int64_t i = 0; i < g.m; ++i) sums[i] += a[p * g.m + i] * factor;
      }
      if (g.beta != 0) bytes_to_read(g.c.column(batch, j), bytes, g.device);
      std::byte* column = bytes_to_write(g.c.column(batch, j), bytes, g.device);
      for (int64_t i = 0; i < g.m; ++i) {
        double kept = g.beta == 0 ? 0 : g.beta * element(column, i, g.c.type);
        set_element(column, i, g.c.type, g.alpha * sums[i] + kept);
      }
    }
  }
}

// The real rows of the table under cublasGemmEx. Sets the type of alpha and beta.
bool supported(const Gemm& g, cudaDataType& scale) {
  cudaDataType in = g.a.type;
  cudaDataType out = g.c.type;
  if (g.b.type != in) return false;
  scale = in;
  switch (static_cast<int>(g.compute)) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC: return in == CUDA_R_16F && out == in;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return in == CUDA_R_64F && out == in;
    case CUBLAS_COMPUTE_32F_FAST_16F:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32: return in == CUDA_R_32F && out == in;
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      scale = CUDA_R_32F;
      return (in == CUDA_R_16F || in == CUDA_R_16BF || in == CUDA_R_32F) &&
             (out == in || out == CUDA_R_32F);
    default: return false;
  }
}

cublasStatus_t gemm(const char* call, cublasHandle_t handle, const void* alpha, const void* beta,
                    Gemm g) {
  constexpr cublasStatus_t invalid = CUBLAS_STATUS_INVALID_VALUE;
  if (!handle) return refuse(CUBLAS_STATUS_NOT_INITIALIZED, call, "the handle is null");
  if (g.m < 0 || g.n < 0 || g.k < 0 || g.batches < 0) {
    return refuse(invalid, call, "negative size: m {}, n {}, k {}, batches {}", g.m, g.n, g.k,
                  g.batches);
  }
  for (auto [name, matrix, rows, columns] :
       {std::tuple{'a', g.a, g.m, g.k}, {'b', g.b, g.k, g.n}, {'c', g.c, g.m, g.n}}) {
    if (static_cast<unsigned>(matrix.operation) > CUBLAS_OP_C) {
      return refuse(invalid, call, "trans{} is not N, T or C", name);
    }
    int least = std::max(1, matrix.operation == CUBLAS_OP_N ? rows : columns);
    if (matrix.leading < least) {
      return refuse(invalid, call, "ld{} is {}, less than {}", name, matrix.leading, least);
    }
    if (matrix.column(0, 0) % size_of(matrix.type)) {
      return refuse(invalid, call, "misaligned: {} is at {}", name, matrix.data);
    }
  }
  if (!alpha || !beta) return refuse(invalid, call, "alpha or beta is null");
  cudaDataType scale;
  if (!supported(g, scale)) {
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, call,
                  "no product of types {} and {} to {} with compute type {}", int{g.a.type},
                  int{g.b.type}, int{g.c.type}, int{g.compute});
  }
  if (g.m == 0 || g.n == 0 || g.batches == 0) return CUBLAS_STATUS_SUCCESS;
  if (g.batches > 1 && std::abs(g.c.stride) < g.m) {
    return refuse(invalid, call, "the results overlap: strideC is {} and m is {}", g.c.stride, g.m);
  }
  g.alpha = element(alpha, 0, scale);
  g.beta = element(beta, 0, scale);
  g.device = handle->device;
  auto work = [g, workspace = handle->workspace] {
    if (workspace) bytes_to_write(workspace, 1, g.device);
    multiply(g);
  };
  return submit_gemm(call, handle->context, handle->stream, handle->workspace != 0, work) ==
                 CUDA_SUCCESS
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header has another style.

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  cublasContext made;
  if (start_library(__func__, 13) != CUDA_SUCCESS || cuCtxGetDevice(&made.device) != CUDA_SUCCESS ||
      cuCtxGetCurrent(&made.context) != CUDA_SUCCESS) {
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  if (!handle) return refuse(CUBLAS_STATUS_INVALID_VALUE, __func__, "the pointer is null");
  *handle = new cublasContext(made);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return with_handle(__func__, handle, [&] { delete handle; });
}

cublasStatus_t cublasGetVersion(cublasHandle_t, int* version) {
  if (!version) return CUBLAS_STATUS_INVALID_VALUE;
  *version = CUBLAS_VERSION;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return with_handle(__func__, handle, [&] {
    handle->stream = stream;
    handle->workspace = 0;
  });
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  return with_handle(__func__, handle, [&] { *stream = handle->stream; });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return with_handle(__func__, handle, [&] { handle->math = mode; });
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  return with_handle(__func__, handle, [&] { *mode = handle->math; });
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  if (mode != CUBLAS_POINTER_MODE_HOST) {
    return refuse(CUBLAS_STATUS_NOT_SUPPORTED, __func__, "only host scalars are modelled");
  }
  return with_handle(__func__, handle, [] {});
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t) {
  if (reinterpret_cast<uintptr_t>(workspace) % 256) {
    return refuse(CUBLAS_STATUS_INVALID_VALUE, __func__, "{} is not aligned to 256 bytes",
                  workspace);
  }
  return with_handle(__func__, handle,
                     [&] { handle->workspace = reinterpret_cast<uintptr_t>(workspace); });
}

const char* cublasGetStatusName(cublasStatus_t status) {
  switch (status) {
#define STATUS(name) \
  case name: return #name;
    STATUS(CUBLAS_STATUS_SUCCESS)
    STATUS(CUBLAS_STATUS_NOT_INITIALIZED)
    STATUS(CUBLAS_STATUS_ALLOC_FAILED)
    STATUS(CUBLAS_STATUS_INVALID_VALUE)
    STATUS(CUBLAS_STATUS_ARCH_MISMATCH)
    STATUS(CUBLAS_STATUS_MAPPING_ERROR)
    STATUS(CUBLAS_STATUS_EXECUTION_FAILED)
    STATUS(CUBLAS_STATUS_INTERNAL_ERROR)
    STATUS(CUBLAS_STATUS_NOT_SUPPORTED)
    STATUS(CUBLAS_STATUS_LICENSE_ERROR)
#undef STATUS
  }
  return "an unknown cuBLAS status";
}

const char* cublasGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long stride_a, const void* b,
                                          cudaDataType b_type, int ldb, long long stride_b,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long stride_c, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  return gemm(__func__, handle, alpha, beta,
              {m,
               n,
               k,
               {a, a_type, lda, stride_a, op_a},
               {b, b_type, ldb, stride_b, op_b},
               {c, c_type, ldc, stride_c},
               compute,
               batches});
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t) {
  return gemm(
      __func__, handle, alpha, beta,
      {m, n, k, {a, a_type, lda, 0, op_a}, {b, b_type, ldb, 0, op_b}, {c, c_type, ldc}, compute});
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int batches) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, CUDA_R_32F, lda,
                                    stride_a, b, CUDA_R_32F, ldb, stride_b, beta, c, CUDA_R_32F,
                                    ldc, stride_c, batches, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const double* alpha, const double* a, int lda,
                                         long long stride_a, const double* b, int ldb,
                                         long long stride_b, const double* beta, double* c, int ldc,
                                         long long stride_c, int batches) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, CUDA_R_64F, lda,
                                    stride_a, b, CUDA_R_64F, ldb, stride_b, beta, c, CUDA_R_64F,
                                    ldc, stride_c, batches, CUBLAS_COMPUTE_64F,
                                    CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float* alpha, const float* a, int lda,
                           const float* b, int ldb, const float* beta, float* c, int ldc) {
  return cublasSgemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                                   c, ldc, 0, 1);
}

cublasStatus_t cublasDgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const double* alpha, const double* a, int lda,
                           const double* b, int ldb, const double* beta, double* c, int ldc) {
  return cublasDgemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                                   c, ldc, 0, 1);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
