// How products and kernels are dealt out to threads.

#include "runtime/cpu/threads.h"

#include <gmock/gmock.h>
#include <omp.h>

#include <latch>
#include <thread>

#include "frit/program.h"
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
