// Products against plain loops. Their elements are small whole numbers, so every order of summing
// gives the same result.

#include <gtest/gtest.h>
#include <omp.h>

#include <cmath>
#include <limits>
#include <random>

#include "frit/program.h"
#include "runtime/cpu/product/multiply.h"
#include "runtime/cpu/product/zeros.h"

namespace frit {
namespace {

// Each has a margin around it, which a product must neither read into a sum nor write.
struct Matrices {
  Matrices(DType dtype, int64_t batch, int64_t rows, int64_t columns, bool transposed,
           int64_t margin = 1)
      : dtype(dtype),
        matrix{nullptr, transposed ? 1 : columns + margin, transposed ? rows + margin : 1,
               (rows + margin) * (columns + margin)},
        values(batch * matrix.batch_stride, std::numeric_limits<double>::quiet_NaN()) {
    std::minstd_rand random(batch + 3 * rows + 7 * columns);
    for (int64_t i = 0; i < batch * rows * columns; ++i)
      at(i / (rows * columns), i / columns % rows, i % columns) =
          static_cast<int>(random() % 5) - 2;
  }

  double& at(int64_t item, int64_t row, int64_t column) {
    return values[item * matrix.batch_stride + row * matrix.row_stride +
                  column * matrix.column_stride];
  }
  std::string encoded() const {
    std::string encoding(values.size() * size_of(dtype), 0);
    for (size_t i = 0; i < values.size(); ++i)
      write_number(&encoding[i * size_of(dtype)], dtype, values[i]);
    return encoding;
  }
  Matrix stored() {
    bytes = encoded();
    matrix.data = bytes.data();
    return matrix;
  }

  DType dtype;
  Matrix matrix;
  std::vector<double> values;
  std::string bytes;
};

struct Problem {
  DType dtype;
  int64_t batch, m, n, k;
  bool a_transposed = false, b_transposed = false, accumulates = false;
  int64_t margin = 1;
  DType result = dtype;
  Matrices a{dtype, batch, m, k, a_transposed, margin};
  Matrices b{dtype, batch, k, n, b_transposed, margin};
  Matrices c{result, batch, m, n, false, margin};

  MatrixProduct product() {
    return {dtype, batch, m, n, k, a.stored(), b.stored(), c.stored(), accumulates, result};
  }
  std::string on(int threads, cpu::Library& library = cpu::Library::host()) {
    const int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    cpu::multiply(product(), library);
    omp_set_num_threads(before);
    return c.bytes;
  }
  std::string by_loops() {
    Matrices wanted = c;
    for (int64_t i = 0; i < batch * m * n; ++i) {
      const double* left = &a.at(i / (m * n), i / n % m, 0);
      const double* right = &b.at(i / (m * n), 0, i % n);
      double& sum = wanted.at(i / (m * n), i / n % m, i % n);
      if (!accumulates) sum = 0;
      for (int64_t j = 0; j < k; ++j)
        sum += left[j * a.matrix.column_stride] * right[j * b.matrix.row_stride];
    }
    return wanted.encoded();
  }
};

// Batch, m, n and k, that reach each method and each way of cutting.
constexpr std::array<std::array<int64_t, 4>, 16> shapes = {{{1, 1, 1, 1},
                                                            {1, 131, 150, 90},
                                                            {1, 790, 19, 410},
                                                            {1, 20, 530, 400},
                                                            {1, 1, 301, 1100},
                                                            {1, 7, 270, 203},
                                                            {1, 301, 1, 700},
                                                            {1, 403, 5, 77},
                                                            {1, 2, 3, 9001},
                                                            {1, 13, 21, 4999},
                                                            {3, 9, 35, 2100},
                                                            {5, 70, 67, 130},
                                                            {4, 5, 6, 7},
                                                            {99, 17, 19, 23},
                                                            {1000, 3, 3, 3},
                                                            {131, 4, 1, 5}}};

TEST(Products, AreRightForEveryDtypeAndTranspose) {
  int turn = 0;
  for (const auto [batch, m, n, k] : shapes) {
    for (const DType dtype : {f32, f64, bf16, f16}) {
      for (int turned = 0; turned < 4; ++turned, ++turn) {
        Problem p{dtype,
                  batch,
                  m,
                  n,
                  k,
                  turned % 2 == 1,
                  turned >= 2,
                  !is_half(dtype) && turn % 3 == 0,
                  batch > 100 ? 0 : 1};
        EXPECT_TRUE(p.on(1 + turn % 3) == p.by_loops())
            << name_of(dtype) << ' ' << batch << ' ' << m << ' ' << n << ' ' << k << ' ' << turned;
      }
    }
  }
}

TEST(Products, OfHalvesGiveTheirSumsUnrounded) {
  int turn = 0;
  for (const auto [batch, m, n, k] : shapes) {
    for (const DType dtype : {bf16, f16, bf16}) {
      ++turn;
      Problem p{dtype, batch, m, n, k, turn % 2 == 1, turn % 4 >= 2, turn % 5 == 0, turn % 3, f32};
      EXPECT_TRUE(p.on(2) == p.by_loops()) << name_of(dtype) << ' ' << m << ' ' << n << ' ' << k;
    }
  }
}

TEST(Products, AreRightAtOtherVectorWidths) {
  for (const char* name : {"native/128", "native/512"}) {
    cpu::Library library(cpu::Target::named(name));
    int turn = 0;
    for (const auto [batch, m, n, k] : shapes) {
      for (const DType dtype : {f32, f64, bf16}) {
        ++turn;
        Problem p{dtype, batch, m, n, k, turn % 2 == 1, turn % 4 >= 2, false, batch > 100 ? 0 : 1};
        EXPECT_TRUE(p.on(2, library) == p.by_loops())
            << name << ' ' << name_of(dtype) << ' ' << m << ' ' << n << ' ' << k;
      }
    }
  }
}

TEST(Products, HaveTheSameBitsOnAnyNumberOfThreads) {
  int turn = 0;
  for (const auto [batch, m, n, k] : shapes) {
    for (int twice = 0; twice < 2; ++twice) {
      ++turn;
      Problem p{f32, batch, m, n, k, turn % 4 >= 2, turn % 2 == 1};
      for (size_t i = 0; i < p.a.values.size(); ++i) p.a.values[i] *= std::sqrt(i % 97 + 2);
      const std::string alone = p.on(1);
      for (const int threads : {2, 3, 7, 16})
        EXPECT_TRUE(p.on(threads) == alone) << m << " rows, on " << threads << " threads";
    }
  }
}

TEST(Products, LeaveOutLinesOfZeros) {
  using Kind = cpu::Lines::Kind;
  for (const DType dtype : {f32, f64, bf16, f16}) {
    for (const int64_t kept_every : {3, 1000}) {
      Problem rows{dtype, 1, 70, 261, 259, false, dtype == f64, dtype == f32};
      for (int64_t i = 0; i < rows.m * rows.k; ++i)
        rows.a.at(0, i / rows.k, i % rows.k) *= (i / rows.k + 1) % kept_every == 0 ? 1 : 0;
      EXPECT_EQ(cpu::lines_that_count(rows.product()).kind, Kind::rows);
      EXPECT_TRUE(rows.on(2) == rows.by_loops());

      Problem terms{dtype, 1, 259, 261, 70, true, false, dtype == f32};
      Matrices& sparse = dtype == f64 ? terms.a : terms.b;
      for (size_t i = 0; i < sparse.values.size(); ++i) {
        const int64_t line = std::max(sparse.matrix.row_stride, sparse.matrix.column_stride);
        sparse.values[i] *= (i / line + 1) % kept_every == 0 ? 1 : 0;
      }
      EXPECT_EQ(cpu::lines_that_count(terms.product()).kind, Kind::terms);
      EXPECT_TRUE(terms.on(2) == terms.by_loops());
    }
  }
}

TEST(Products, KeepTheNanOfZeroTimesInfinity) {
  for (const DType dtype : {f32, f64, bf16, f16}) {
    Problem p{dtype, 1, 70, 261, 259};
    for (double& value : p.a.values) value *= 0;
    p.a.at(0, 5, 258) = 1;
    EXPECT_EQ(cpu::lines_that_count(p.product()).kept, std::vector<int64_t>{5});
    p.b.at(0, 100, 260) = -std::numeric_limits<double>::infinity();
    const std::string result = p.on(2);
    EXPECT_TRUE(std::isnan(to_double(read_number(&result[260 * size_of(dtype)], dtype))));
    EXPECT_EQ(to_double(read_number(&result[259 * size_of(dtype)], dtype)), 0);
  }
}

TEST(Products, RunOnTheThreadsThatTheHostGives) {
  Problem p{f32, 1, 200, 200, 200};
  int64_t pieces = 0;
  set_parallel_for([&](int64_t count, const auto& /*body*/) { pieces += count; });
  const std::string result = p.on(2);
  set_parallel_for({});
  EXPECT_GT(pieces, 1);
  EXPECT_TRUE(result == p.c.encoded());
}

}  // namespace
}  // namespace frit
