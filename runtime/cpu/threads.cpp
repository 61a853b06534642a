#include "runtime/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "frit/program.h"

namespace frit {
namespace {

constexpr int many_threads = 64;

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
  if (thread_count() == 1 || count == 1) return body(0, count);

  // Each thread takes the same range in every kernel, so it finds its own data in its own cache.
  // The team keeps its full size, since resizing it costs more than an idle thread.
#pragma omp parallel
  {
    const int64_t team = omp_get_num_threads();
    const int64_t me = omp_get_thread_num();
    const int64_t begin = count * me / team;
    const int64_t end = count * (me + 1) / team;
    if (begin < end) body(begin, end);
  }
}

}  // namespace frit
