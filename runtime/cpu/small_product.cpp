#include "runtime/cpu/small_product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "runtime/cpu/threads.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

constexpr int lanes = 8;
// Of the right operand: 16 kB, or half of a small L1 cache.
constexpr int64_t most_elements = 4096;
constexpr int64_t longest_sum = 256;
// Of a long sum's result, so that each part's partial result stays in L1 too.
constexpr int64_t most_sums = 1024;
constexpr int64_t most_parts = 64;
constexpr int64_t least_parallel_terms = 1 << 18;
// With fewer rows, transposing the right operand would take longer than the product.
constexpr int64_t least_rows_to_transpose = 64;

using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

struct Operands {
  const float* a;
  const float* b;
  float* c;
  int64_t a_down, a_right, b_down, c_down, n, k;
  bool accumulates;
};

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void multiply_block(const Operands& x, int64_t row, int64_t column) {
  Vector sums[Rows][Vectors] = {};
  for (int64_t i = 0; i < x.k; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      Vector right;
      std::memcpy(&right, x.b + i * x.b_down + column + int64_t{v} * lanes, sizeof right);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r)
        sums[r][v] += x.a[(row + r) * x.a_down + i * x.a_right] * right;
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      float* const place = x.c + (row + r) * x.c_down + column + int64_t{v} * lanes;
      Vector sum = sums[r][v];
      if (x.accumulates) {
        Vector earlier;
        std::memcpy(&earlier, place, sizeof earlier);
        sum += earlier;
      }
      std::memcpy(place, &sum, sizeof sum);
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

[[gnu::always_inline]] inline void multiply_blocks(const Operands& x, int64_t begin, int64_t end) {
  // It takes eight sums to hide the latency of a multiply-add.
  for (; x.n == lanes && end - begin >= 8; begin += 8) multiply_block<8, 1>(x, begin, 0);
  for (; end - begin >= 4; begin += 4) multiply_rows<4>(x, begin);
  for (; begin < end; ++begin) multiply_rows<1>(x, begin);
}

#ifdef __x86_64__
[[gnu::target("fma")]] void multiply_with_fma(const Operands& x, int64_t begin, int64_t end) {
  multiply_blocks(x, begin, end);
}
#endif

// `target_clones` would choose while the library loads, which is too early for ThreadSanitizer.
void multiply_range(const Operands& x, int64_t begin, int64_t end) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) return multiply_with_fma(x, begin, end);
#endif
  multiply_blocks(x, begin, end);
}

}  // namespace

bool is_small_product(const MatrixProduct& p) {
  return p.dtype == f32 && p.n % lanes == 0 && p.k <= longest_sum && p.n <= most_elements / p.k &&
         (p.b.column_stride == 1 || p.m >= least_rows_to_transpose);
}

void multiply_small(const MatrixProduct& p, int64_t item, int64_t begin, int64_t end) {
  const auto at = [item](const Matrix& x) {
    return static_cast<float*>(x.data) + item * x.batch_stride;
  };
  Operands x{at(p.a),        at(p.b), at(p.c), p.a.row_stride, p.a.column_stride, p.b.row_stride,
             p.c.row_stride, p.n,     p.k,     p.accumulates};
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

bool is_long_sum(const MatrixProduct& p) {
  return p.dtype == f32 && p.batch == 1 && p.n % lanes == 0 && p.b.column_stride == 1 &&
         p.k > longest_sum && p.n <= most_sums / p.m;
}

void multiply_long_sum(const MatrixProduct& p) {
  const int64_t sums = p.m * p.n;
  const int64_t runs = divide_up(p.k, longest_sum);
  const int64_t parts = std::min(runs, most_parts);
  std::vector<float> partials(parts * sums);
  const auto add_parts = [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      for (int64_t run = runs * part / parts; run < runs * (part + 1) / parts; ++run) {
        const int64_t first = run * longest_sum;
        multiply_range({static_cast<float*>(p.a.data) + first * p.a.column_stride,
                        static_cast<float*>(p.b.data) + first * p.b.row_stride,
                        &partials[part * sums], p.a.row_stride, p.a.column_stride, p.b.row_stride,
                        p.n, p.n, std::min(longest_sum, p.k - first), true},
                       0, p.m);
      }
    }
  };
  const bool is_large = p.k * sums > least_parallel_terms;
  is_large ? parallel_for(parts, add_parts) : add_parts(0, parts);
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t at = 0; at < sums; ++at) partials[at] += partials[part * sums + at];
  }
  for (int64_t at = 0; at < sums; ++at) {
    float& result = static_cast<float*>(p.c.data)[at / p.n * p.c.row_stride + at % p.n];
    result = p.accumulates ? result + partials[at] : partials[at];
  }
}

}  // namespace frit::cpu
