#include "runtime/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "frit/program.h"

namespace frit {
namespace {

constexpr int many_threads = 64;
constexpr int64_t pieces_per_share = 8;

struct alignas(64) Cursor {
  std::atomic<int64_t> next;
};

std::atomic<std::shared_ptr<const ParallelFor>> replacement;
std::atomic<bool> replaced = false;
std::atomic<bool> forked = false;
// Set when the library loads, since OpenMP's threads may be started by others. A replacement's
// threads are gone from a child too.
const int watching_forks =
    pthread_atfork(nullptr, nullptr, [] { forked = true, replaced = false; });

}  // namespace

void set_parallel_for(ParallelFor parallel_for) {
  const bool given = parallel_for != nullptr;
  replacement = given ? std::make_shared<const ParallelFor>(std::move(parallel_for)) : nullptr;
  replaced = given;
}

bool cpu::in_forked_child() { return forked || watching_forks != 0; }

int cpu::thread_count() {
  if (replaced) return many_threads;
  return in_forked_child() || omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
}

void cpu::parallel_for(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  if (const auto custom = replaced ? replacement.load() : nullptr) return (*custom)(count, body);
  const int threads = thread_count();
  if (threads == 1 || count == 1) return body(0, count);

  // Each thread begins with the same share in every kernel, so it finds its own data in its own
  // cache. It then helps the others, since cores seldom run at one speed. The team keeps its full
  // size, since resizing it costs more than an idle thread.
  std::vector<Cursor> cursors(threads);
  const int64_t piece = (count - 1) / (threads * pieces_per_share) + 1;
  for (int i = 0; i < threads; ++i) cursors[i].next = count * i / threads;
#pragma omp parallel
  for (int turn = 0; turn < threads; ++turn) {
    const int owner = (omp_get_thread_num() + turn) % threads;
    const int64_t end = count * (owner + 1) / threads;
    std::atomic<int64_t>& next = cursors[owner].next;
    while (next.load(std::memory_order_relaxed) < end) {
      const int64_t begin = next.fetch_add(piece, std::memory_order_relaxed);
      if (begin < end) body(begin, std::min(begin + piece, end));
    }
  }
}

}  // namespace frit
