#include "runtime/cpu/small_product.h"

#include <array>
#include <cstring>

namespace frit::cpu {
namespace {

constexpr int lanes = 8;
constexpr int64_t most_elements = 4096;
constexpr int64_t longest_sum = 256;
// With fewer rows, transposing the right operand would take longer than the product.
constexpr int64_t least_rows_to_transpose = 64;

using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

struct Operands {
  const float* a;
  const float* b;
  float* c;
  int64_t a_down, a_right, b_down, c_down, n, k;
};

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_block(const Operands& x, int64_t row, int64_t column) {
  Vector sums[Rows][Vectors] = {};
  for (int64_t i = 0; i < x.k; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      Vector right;
      std::memcpy(&right, x.b + i * x.b_down + column + int64_t{v} * lanes, sizeof right);
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r)
        sums[r][v] += x.a[(row + r) * x.a_down + i * x.a_right] * right;
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      const Vector sum = sums[r][v];
      std::memcpy(x.c + (row + r) * x.c_down + column + int64_t{v} * lanes, &sum, sizeof sum);
    }
  }
}

template <int Rows>
[[gnu::always_inline]] inline void multiply_rows(const Operands& x, int64_t row) {
  int64_t column = 0;
  for (; x.n - column > lanes; column += int64_t{2} * lanes)
    multiply_block<Rows, 2>(x, row, column);
  if (column < x.n) multiply_block<Rows, 1>(x, row, column);
}

#ifdef __x86_64__
[[gnu::target_clones("fma", "default")]]
#endif
void multiply_range(const Operands& x, int64_t begin, int64_t end) {
  for (; end - begin >= 4; begin += 4) multiply_rows<4>(x, begin);
  for (; begin < end; ++begin) multiply_rows<1>(x, begin);
}

}  // namespace

bool is_small_product(const MatrixProduct& p) {
  return p.dtype == f32 && !p.accumulates && p.n % lanes == 0 && p.k <= longest_sum &&
         p.n <= most_elements / p.k && (p.b.column_stride == 1 || p.m >= least_rows_to_transpose);
}

void multiply_small(const MatrixProduct& p, int64_t item, int64_t begin, int64_t end) {
  const auto at = [item](const Matrix& x) {
    return static_cast<float*>(x.data) + item * x.batch_stride;
  };
  Operands x{at(p.a),        at(p.b), at(p.c), p.a.row_stride, p.a.column_stride, p.b.row_stride,
             p.c.row_stride, p.n,     p.k};
  alignas(64) std::array<float, most_elements> transposed;
  if (p.b.column_stride != 1) {
    for (int64_t j = 0; j < p.n; ++j) {
      for (int64_t i = 0; i < p.k; ++i)
        transposed[i * p.n + j] = x.b[i * p.b.row_stride + j * p.b.column_stride];
    }
    x.b = transposed.data();
    x.b_down = p.n;
  }
  multiply_range(x, begin, end);
}

}  // namespace frit::cpu
