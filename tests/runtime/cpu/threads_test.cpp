// How products and kernels are dealt out to threads.

#include "runtime/cpu/threads.h"

#include <gmock/gmock.h>
#include <omp.h>

#include <latch>
#include <thread>

#include "frit/program.h"
#include "runtime/cpu/blas.h"
#include "tests/helpers/processes.h"

namespace frit {
namespace {

// Sets OpenMP's number of threads for this thread.
class Team {
 public:
  explicit Team(int threads) { omp_set_num_threads(threads); }
  ~Team() { omp_set_num_threads(before_); }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

// Matrices of small whole numbers, whose sums are exact in any order. Each has a margin around it.
struct Matrices {
  Matrices(int64_t batch, int64_t rows, int64_t columns, bool transposed)
      : elements(batch * (rows + 1) * (columns + 1)),
        matrix{elements.data(), transposed ? 1 : columns + 1, transposed ? rows + 1 : 1,
               (rows + 1) * (columns + 1)} {
    for (size_t i = 0; i < elements.size(); ++i) elements[i] = static_cast<float>(i * i % 11) - 4;
  }

  float* at(int64_t item, int64_t row, int64_t column) const {
    return static_cast<float*>(matrix.data) + item * matrix.batch_stride + row * matrix.row_stride +
           column * matrix.column_stride;
  }

  std::vector<float> elements;
  Matrix matrix;
};

TEST(Products, AreRightHoweverTheyAreCut) {
  struct Case {
    int64_t batch, m, n, k;
    bool a_transposed, b_transposed, accumulates;
  };
  for (const auto [batch, m, n, k, a_transposed, b_transposed, accumulates] : {
           Case{1, 131, 150, 90, false, false, false},
           Case{1, 1, 1301, 700, false, true, true},
           Case{1, 1301, 1, 700, true, false, false},
           Case{1, 13, 21, 4999, true, false, true},
           Case{3, 9, 35, 2100, false, true, false},
           Case{5, 70, 67, 130, true, true, true},
           Case{4, 5, 6, 7, true, false, true},
           Case{99, 17, 19, 23, false, false, false},
       }) {
    const Matrices a(batch, m, k, a_transposed);
    const Matrices b(batch, k, n, b_transposed);
    const Matrices wanted(batch, m, n, false);
    for (int64_t i = 0; i < batch * m * n; ++i) {
      const float* left = a.at(i / (m * n), i / n % m, 0);
      const float* right = b.at(i / (m * n), 0, i % n);
      float& sum = *wanted.at(i / (m * n), i / n % m, i % n);
      if (!accumulates) sum = 0;
      for (int64_t j = 0; j < k; ++j)
        sum += left[j * a.matrix.column_stride] * right[j * b.matrix.row_stride];
    }
    for (const int threads : {1, 2, 3, 6, 7, 16}) {
      const Team team(threads);
      const Matrices c(batch, m, n, false);
      cpu::multiply({f32, batch, m, n, k, a.matrix, b.matrix, c.matrix, accumulates});
      EXPECT_TRUE(c.elements == wanted.elements) << m << " rows, on " << threads << " threads";
      EXPECT_EQ(omp_get_max_threads(), threads);
    }
  }
}

TEST(Products, RunOnTheThreadsThatTheHostGives) {
  const Matrices a(1, 200, 200, false);
  const Matrices c(1, 200, 200, false);
  const std::vector<float> before = c.elements;
  int64_t pieces = 0;
  set_parallel_for([&](int64_t count, const auto& /*body*/) { pieces += count; });
  cpu::multiply({f32, 1, 200, 200, 200, a.matrix, a.matrix, c.matrix});
  set_parallel_for({});
  EXPECT_GT(pieces, 1);
  EXPECT_TRUE(c.elements == before);
}

TEST(Teams, AreNotFormedWhileOtherCallersFillTheMachine) {
  const auto widest_team = [] {
    const Team team(2);
    std::atomic<bool> shared = false;
    std::atomic<int64_t> covered = 0;
    cpu::parallel_for(100, [&](int64_t begin, int64_t end) {
      covered += end - begin;
      if (omp_in_parallel() != 0) shared = true;
    });
    EXPECT_EQ(covered, 100);
    return shared ? 2 : 1;
  };
  std::latch inside(omp_get_num_procs());
  std::latch leave(1);
  std::vector<std::jthread> others(omp_get_num_procs());
  for (std::jthread& other : others) {
    other = std::jthread([&] {
      const Team team(2);
      std::once_flag arrived;
      cpu::parallel_for(2, [&](int64_t /*begin*/, int64_t /*end*/) {
        std::call_once(arrived, [&] { inside.count_down(); });
        leave.wait();
      });
    });
  }
  inside.wait();
  EXPECT_EQ(widest_team(), 1);
  leave.count_down();
  others.clear();
  EXPECT_EQ(widest_team(), 2);
}

TEST(Fork, LeavesOpenMpToTheHostInAChildAndAGrandchild) {
  const auto host_counts_two = [] {
    std::atomic<int> threads = 0;
#pragma omp parallel num_threads(2)
    ++threads;
    return threads == 2;
  };
  const auto use_and_fork = [&] {
    const Team team(2);
    for (int round = 0; round < 2; ++round) {
      // As with their scratch, the team's threads take a lock of frit's when they end.
      std::latch both(2);
      cpu::parallel_for(2, [&](int64_t /*begin*/, int64_t /*end*/) {
        thread_local const Tensor scratch = Tensor::empty(u8, {1 << 20});
        both.arrive_and_wait();
      });
      EXPECT_TRUE(test::succeeded(test::in_child(
          [&] { return test::succeeded(test::in_child(host_counts_two)) && host_counts_two(); })));
    }
  };
  use_and_fork();
  std::jthread(use_and_fork).join();
}

}  // namespace
}  // namespace frit
