#include "runtime/cpu/blas.h"

#include <cblas.h>
#include <omp.h>
#include <semaphore.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>

#include "runtime/copy.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/small_product.h"
#include "runtime/cpu/threads.h"
#include "support/fail.h"
#include "support/mutex.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

// Below this many multiplications, threads cost a product more than they save.
constexpr double least_shared = 1 << 18;
// Packing an element of an operand takes about as long as this many multiplications.
constexpr int64_t packing_cost = 16;
// Pieces begin at multiples of these, which suit BLAS's register tiles and the cache's lines.
constexpr int64_t row_step = 4;
constexpr int64_t column_step = 16;

int narrow(int64_t size) {
  if (size > std::numeric_limits<int>::max())
    fail("matmul: the size or stride {} exceeds what BLAS can index", size);
  return static_cast<int>(size);
}

// OpenBLAS has buffers for as many callers at once as it was built to have threads.
sem_t& free_buffers() {
  static sem_t* const buffers = [] {
    static sem_t semaphore;
    constexpr const char* key = "MAX_THREADS=";
    const char* const at = std::strstr(openblas_get_config(), key);
    sem_init(&semaphore, 0, at != nullptr ? std::strtoul(at + std::strlen(key), nullptr, 10) : 1);
    return &semaphore;
  }();
  return *buffers;
}

// While one lives, this thread may call OpenBLAS, which then uses no other. Its own threads wait
// for each other in a spin, so they stall on a busy machine and hang if OpenMP grants too few.
class SerialBlas {
 public:
  SerialBlas() {
    while (sem_wait(&free_buffers()) != 0) continue;
    omp_set_num_threads(1);
  }
  ~SerialBlas() {
    omp_set_num_threads(threads_);
    sem_post(&free_buffers());
  }
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;

 private:
  // A child would find its buffers, and their locks, taken for ever.
  DelayFork multiplying_;
  int threads_ = omp_get_max_threads();
};

// One axis of a product, in pieces of one length but for the last.
struct Cut {
  Cut(int64_t extent, int64_t most_pieces, int64_t step)
      : extent(extent),
        length(std::min(round_up(divide_up(extent, most_pieces), step), extent)),
        pieces(divide_up(extent, length)) {}

  int length_of(int64_t piece) const {
    return static_cast<int>(std::min(length, extent - piece * length));
  }

  int64_t extent, length, pieces;
};

// Long sums are cut into parts, which costs less than packing an operand again for each piece of a
// small result. This decides the order of the sums, so it goes by sizes alone.
Cut cut_sums(const MatrixProduct& p) {
  constexpr int64_t most_partial_sums = 1 << 22;
  const int64_t least_length = std::max<int64_t>(4 * std::max(p.m, p.n), 512);
  const int64_t parts =
      std::min({p.k / least_length, 64 / p.batch, most_partial_sums / (p.batch * p.m * p.n)});
  return {p.k, static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(parts, 1))),
          column_step};
}

// The rows and columns of a result, for `threads` that share `items` products of its size. Each
// piece packs its own operands, so there are no more than it takes to give all threads equal work.
std::pair<Cut, Cut> cut_result(const MatrixProduct& p, double work, int64_t items, int threads) {
  const int64_t even = items >= int64_t{8} * threads ? 1 : threads / std::gcd(items, threads);
  const auto pieces = static_cast<int64_t>(
      std::clamp(2 * work / static_cast<double>(items) / least_shared, 1.0, 1.0 * even));
  const auto grid = [&](int64_t down) {
    return std::pair(Cut(p.m, down, row_step), Cut(p.n, pieces / down, column_step));
  };
  const auto cost = [](const std::pair<Cut, Cut>& cuts) {
    const auto& [rows, columns] = cuts;
    return rows.length * columns.length + packing_cost * (rows.length + columns.length);
  };
  std::pair best = grid(1);
  for (int64_t down = 2; down <= pieces; ++down) {
    if (cost(grid(down)) < cost(best)) best = grid(down);
  }
  return best;
}

void share_if(bool is_large, int64_t count, const auto& body) {
  is_large ? parallel_for(count, std::cref(body)) : body(0, count);
}

// Adds `parts` dense matrices for each of the batch to the result.
template <class T>
void add_parts(const MatrixProduct& p, const T* partials, int64_t parts) {
  const auto add_rows = [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t item = row / p.m;
      T* const to =
          static_cast<T*>(p.c.data) + item * p.c.batch_stride + row % p.m * p.c.row_stride;
      for (int64_t part = 0; part < parts; ++part) {
        const T* const from = partials + ((item * parts + part) * p.m + row % p.m) * p.n;
#pragma omp simd
        for (int64_t column = 0; column < p.n; ++column) to[column] += from[column];
      }
    }
  };
  share_if(p.batch * p.m * p.n * parts > 1 << 16, p.batch * p.m, add_rows);
}

template <class T, class Gemm>
void multiply_as(const MatrixProduct& p, Gemm gemm) {
  const auto is_transposed = [](const Matrix& x, int64_t columns) {
    return x.column_stride != 1 || x.row_stride < columns;
  };
  const bool a_transposed = is_transposed(p.a, p.k);
  const bool b_transposed = is_transposed(p.b, p.n);
  const int lda = narrow(a_transposed ? p.a.column_stride : p.a.row_stride);
  const int ldb = narrow(b_transposed ? p.b.column_stride : p.b.row_stride);
  const int ldc = narrow(p.c.row_stride);
  const double work = static_cast<double>(p.batch) * narrow(p.m) * narrow(p.n) * narrow(p.k);
  const auto at = [](const Matrix& x, int64_t item, int64_t row, int64_t column) {
    return static_cast<T*>(x.data) + item * x.batch_stride + row * x.row_stride +
           column * x.column_stride;
  };
  const auto call = [&](int m, int n, int k, const T* a, const T* b, bool adds, T* c, int c_down) {
    gemm(CblasRowMajor, a_transposed ? CblasTrans : CblasNoTrans,
         b_transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, a, lda, b, ldb, adds ? 1 : 0, c,
         c_down);
  };
  if (work <= least_shared) {
    const SerialBlas serial;
    for (int64_t item = 0; item < p.batch; ++item) {
      call(p.m, p.n, p.k, at(p.a, item, 0, 0), at(p.b, item, 0, 0), p.accumulates,
           at(p.c, item, 0, 0), ldc);
    }
    return;
  }

  const Cut sums = cut_sums(p);
  const auto [rows, columns] = cut_result(p, work, p.batch * sums.pieces, likely_thread_count());
  // The first part of each sum goes to the result, and the others here.
  const int64_t others = sums.pieces - 1;
  const std::shared_ptr<void> memory =
      others > 0 ? allocate(p.batch * others * p.m * p.n * sizeof(T)) : nullptr;
  T* const partials = static_cast<T*>(memory.get());

  const auto run = [&](int64_t begin, int64_t end) {
    const SerialBlas serial;
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t across = piece % columns.pieces;
      const int64_t down = piece / columns.pieces % rows.pieces;
      const int64_t part = piece / (columns.pieces * rows.pieces) % sums.pieces;
      const int64_t item = piece / (columns.pieces * rows.pieces * sums.pieces);
      const int64_t i = down * rows.length;
      const int64_t j = across * columns.length;
      const int64_t k = part * sums.length;
      const Matrix c =
          part == 0 ? p.c : Matrix{partials + (part - 1) * p.m * p.n, p.n, 1, others * p.m * p.n};
      call(rows.length_of(down), columns.length_of(across), sums.length_of(part),
           at(p.a, item, i, k), at(p.b, item, k, j), p.accumulates && part == 0, at(c, item, i, j),
           c.row_stride);
    }
  };
  parallel_for(p.batch * sums.pieces * rows.pieces * columns.pieces, std::cref(run));
  if (others > 0) add_parts(p, partials, others);
}

// Threads share the rows of all the matrices.
void multiply_directly(const MatrixProduct& p) {
  const auto run = [&p](int64_t begin, int64_t end) {
    for (int64_t item = begin / p.m; item * p.m < end; ++item) {
      multiply_small(p, item, std::max<int64_t>(begin - item * p.m, 0),
                     std::min(end - item * p.m, p.m));
    }
  };
  const int64_t rows = p.batch * p.m;
  share_if(static_cast<double>(rows) * static_cast<double>(p.n * p.k) > least_shared, rows, run);
}

Tensor view(const Matrix& x, DType dtype, int64_t batch, int64_t rows, int64_t columns) {
  return Tensor::borrow(x.data, dtype, {batch, rows, columns},
                        {x.batch_stride, x.row_stride, x.column_stride});
}

void multiply_widened(const MatrixProduct& p) {
  const auto matrix = [](const Tensor& x) {
    return Matrix{x.data(), x.strides()[1], 1, x.strides()[0]};
  };
  const Tensor a = Tensor::empty(f32, {p.batch, p.m, p.k});
  const Tensor b = Tensor::empty(f32, {p.batch, p.k, p.n});
  const Tensor c = Tensor::empty(f32, {p.batch, p.m, p.n});
  copy_strided(a, view(p.a, p.dtype, p.batch, p.m, p.k), nullptr);
  copy_strided(b, view(p.b, p.dtype, p.batch, p.k, p.n), nullptr);
  multiply({f32, p.batch, p.m, p.n, p.k, matrix(a), matrix(b), matrix(c)});
  copy_strided(view(p.c, p.dtype, p.batch, p.m, p.n), c, nullptr);
}

}  // namespace

void multiply(const MatrixProduct& product) {
  if (is_half(product.dtype)) return multiply_widened(product);
  if (is_small_product(product)) return multiply_directly(product);
  if (is_long_sum(product)) return multiply_long_sum(product);
  if (product.dtype == f32) return multiply_as<float>(product, cblas_sgemm);
  multiply_as<double>(product, cblas_dgemm);
}

}  // namespace frit::cpu
