// Tensor-core products that NVIDIA wrote. A fragment layout that the emulator and a kernel of ours
// had both misread would pass every other test, but CUTLASS's is known to be the hardware's.
#include <cstdlib>
#include <random>

#include "tests/standin/half.h"
#include "tests/standin/self_test/harness.h"

namespace standin_test {
namespace {

// Quarters up to 4 are exact in every format, and so are the sums of their products in f32.
struct Matrix {
  Matrix(int rows, int columns, unsigned seed)
      : rows(rows), columns(columns), values(size_t{1} * rows * columns) {
    std::mt19937 random(seed);
    for (float& value : values) value = static_cast<float>(random() % 33) / 4 - 4;
  }

  float at(int row, int column) const { return values[row * columns + column]; }

  auto stored(bool by_rows, auto encode) const {
    std::vector<decltype(encode(0.0f))> all(values.size());
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j)
        all[by_rows ? i * columns + j : j * rows + i] = encode(at(i, j));
    }
    return all;
  }

  int rows;
  int columns;
  std::vector<float> values;
};

Matrix plus_product(Matrix c, const Matrix& a, const Matrix& b) {
  for (int i = 0; i < c.rows; ++i) {
    for (int j = 0; j < c.columns; ++j) {
      for (int k = 0; k < a.columns; ++k) c.values[i * c.columns + j] += a.at(i, k) * b.at(k, j);
    }
  }
  return c;
}

uint16_t as_f16(float x) { return standin::Half::encode(x); }
uint16_t as_bf16(float x) { return standin::BFloat::encode(x); }
float as_f32(float x) { return x; }

TEST_P(KernelTest, WmmaProduct) {
  Program program(compile(R"(
    #include <mma.h>
    using namespace nvcuda::wmma;
    // C[32, 48] += A[32, 64] B[64, 48], with B through shared memory.
    template <bool by_rows, class Layout>
    __device__ void product(const half* a, const half* b, float* c) {
      __shared__ __align__(32) half staged[64 * 48];
      for (int i = tid; i < 64 * 48; i += 32) staged[i] = b[i];
      __syncthreads();
      int i = 16 * blockIdx.x, j = 16 * blockIdx.y;
      auto order = by_rows ? mem_row_major : mem_col_major;
      c += by_rows ? i * 48 + j : j * 32 + i;
      fragment<matrix_a, 16, 16, 16, half, Layout> left;
      fragment<matrix_b, 16, 16, 16, half, Layout> right;
      fragment<accumulator, 16, 16, 16, float> sum;
      load_matrix_sync(sum, c, by_rows ? 48 : 32, order);
      for (int k = 0; k < 64; k += 16) {
        load_matrix_sync(left, a + (by_rows ? i * 64 + k : k * 32 + i), by_rows ? 64 : 32);
        load_matrix_sync(right, staged + (by_rows ? k * 48 + j : j * 64 + k), by_rows ? 48 : 64);
        mma_sync(sum, left, right, sum);
      }
      store_matrix_sync(c, sum, by_rows ? 48 : 32, order);
    }
    KERNEL rows(half* a, half* b, float* c) { product<true, row_major>(a, b, c); }
    KERNEL columns(half* a, half* b, float* c) { product<false, col_major>(a, b, c); })",
                          GetParam()));
  const Matrix a(32, 64, 1), b(64, 48, 2), c(32, 48, 3);
  for (bool by_rows : {true, false}) {
    Buffer sum(c.stored(by_rows, as_f32));
    ok(program.run(by_rows ? "rows" : "columns", {.blocks = 2, .blocks_y = 3},
                   Buffer(a.stored(by_rows, as_f16)), Buffer(b.stored(by_rows, as_f16)), sum));
    EXPECT_EQ(sum.read(), plus_product(c, a, b).stored(by_rows, as_f32));
    EXPECT_EQ(last_counters().matrix_instructions, 2 * 3 * 4 * 2);
  }
}

// The main loop of CUTLASS's sm_80 product: three stages of cp.async into swizzled tiles, then
// ldmatrix and mma. Its iterators also store the result, so no layout here is ours.
constexpr const char* cutlass_source = R"(
  #undef tid
  #include <cutlass/gemm/threadblock/default_mma.h>
  using namespace cutlass;
  using gemm::GemmShape;
  using layout::ColumnMajor;
  using layout::RowMajor;

  template <class T, class LayoutB, int instruction_k>
  __device__ void product(T* a, T* b, float* c, int m, int n, int k) {
    constexpr int vector = 16 / sizeof(T), tile_k = 8 * vector;
    using Mma = typename gemm::threadblock::DefaultMma<
        T, RowMajor, vector, T, LayoutB, vector, float, RowMajor, arch::OpClassTensorOp, arch::Sm80,
        GemmShape<128, 64, tile_k>, GemmShape<64, 32, tile_k>, GemmShape<16, 8, instruction_k>, 3,
        arch::OpMultiplyAdd, false, gemm::SharedMemoryClearOption::kZfill>::ThreadblockMma;
    extern __shared__ int4 storage[];
    int thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
    int row = 128 * blockIdx.x, column = 64 * blockIdx.y;
    typename Mma::IteratorA left({RowMajor(k)}, a, {m, k}, thread, {row, 0});
    typename Mma::IteratorB right({LayoutB::packed({k, n})}, b, {k, n}, thread, {0, column});
    typename Mma::Operator::IteratorC result({c + row * n + column, RowMajor(n)}, lane);
    result.add_tile_offset({warp % 2, warp / 2});
    typename Mma::FragmentC sum;
    result.load(sum);
    Mma mma(*reinterpret_cast<typename Mma::SharedStorage*>(storage), thread, warp, lane);
    mma((k + tile_k - 1) / tile_k, sum, left, right, sum);
    result.store(sum);
  }

  #define PRODUCT(name, T, LayoutB, instruction_k)                  \
    KERNEL name(T* a, T* b, float* c, int m, int n, int k) {        \
      product<T, LayoutB, instruction_k>(a, b, c, m, n, k);         \
    }
  PRODUCT(bf16_rows, bfloat16_t, RowMajor, 16)
  PRODUCT(f16_columns, half_t, ColumnMajor, 16)
  PRODUCT(f16_k8_rows, half_t, RowMajor, 8)
  PRODUCT(tf32_columns, float, ColumnMajor, 8))";

TEST_P(KernelTest, CutlassProducts) {
  const char* headers = std::getenv("FRIT_TEST_CUTLASS");
  if (!headers)
    GTEST_SKIP() << "FRIT_TEST_CUTLASS must name CUTLASS's headers, as ./dev test has it";
  Program program(
      compile(cutlass_source, GetParam(), {std::string("-I") + headers, "-default-device"}));
  // The tiles do not divide k, so some copies fill with zeros.
  constexpr int m = 256, n = 128, k = 296;
  const Matrix a(m, k, 1), b(k, n, 2), c(m, n, 3);
  const Matrix expected = plus_product(c, a, b);
  auto check = [&](const char* name, bool by_rows, auto encode, int tile_k, int instruction_k) {
    SCOPED_TRACE(name);
    constexpr unsigned shared_bytes = 3 * (128 + 64) * 128;
    ok(cuFuncSetAttribute(program.function(name), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          shared_bytes));
    Buffer sum(c.values);
    ok(program.run(name, {m / 128, 128, shared_bytes, n / 64}, Buffer(a.stored(true, encode)),
                   Buffer(b.stored(by_rows, encode)), sum, m, n, k));
    EXPECT_EQ(sum.read(), expected.values);
    const int padded_k = (k + tile_k - 1) / tile_k * tile_k;
    EXPECT_EQ(last_counters().matrix_instructions, m / 16 * (n / 8) * (padded_k / instruction_k));
    EXPECT_EQ(last_counters().bank_conflicts, 0);
  };
  check("bf16_rows", true, as_bf16, 64, 16);
  check("f16_columns", false, as_f16, 64, 16);
  check("f16_k8_rows", true, as_f16, 64, 8);
  check("tf32_columns", false, as_f32, 32, 8);
}

}  // namespace
}  // namespace standin_test
