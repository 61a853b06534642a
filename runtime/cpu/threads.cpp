#include "runtime/cpu/threads.h"

#include <llvm/ADT/ScopeExit.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "frit/embedding.h"
#include "frit/program.h"
#include "runtime/cpu/forks.h"

namespace frit {
namespace {

constexpr int many_threads = 64;
constexpr int64_t pieces_per_share = 8;

struct alignas(64) Cursor {
  std::atomic<int64_t> next;
};

std::atomic<std::shared_ptr<const ParallelFor>> replacement;
std::atomic<bool> replaced = false;
// A replacement's threads are gone from a forked child.
[[maybe_unused]] const int watching_forks =
    pthread_atfork(nullptr, nullptr, [] { replaced = false; });

const int processors = omp_get_num_procs();
// The threads that are in `parallel_for`, for all of its callers. Every caller has a team of its
// own in OpenMP, and a team that lacks processors spends its time waiting.
std::atomic<int> busy = 0;

// For a caller that counts as one so far. Granted if its team fits beside the others, or if most
// processors would be idle without it.
bool claim_team(int threads) {
  int seen = busy;
  const int others = seen - 1;
  return (others + threads <= processors || 2 * others < processors) &&
         busy.compare_exchange_strong(seen, others + threads);
}

thread_local const ForeignThreads::OpenMp* foreign = nullptr;

// Calls `work` on each thread of a team, with its number.
template <class Work>
void on_each_thread(int threads, const Work& work) {
  if (foreign == nullptr) {
    cpu::end_pool_before_forks();
#pragma omp parallel
    work(omp_get_thread_num());
    return;
  }
  auto member = [&work, library = foreign] {
    // Our OpenMP does not know that this thread is in a team, and would let it start another.
    const int allowed = omp_get_max_threads();
    omp_set_num_threads(1);
    work(library->thread_number());
    omp_set_num_threads(allowed);
  };
  foreign->parallel([](void* held) { (*static_cast<decltype(member)*>(held))(); }, &member, threads,
                    0);
}

// Each thread begins with the same share in every kernel, so it finds its own data in its own
// cache. It then helps the others, since cores seldom run at one speed, and OpenMP may grant fewer
// threads than were asked for. The team keeps its full size, since resizing it costs more than an
// idle thread.
void run_on_team(int threads, int64_t first, int64_t count, int64_t piece,
                 const std::function<void(int64_t, int64_t)>& body) {
  std::vector<Cursor> cursors(threads);
  for (int i = 0; i < threads; ++i) cursors[i].next = first + count * i / threads;
  on_each_thread(threads, [&](int thread) {
    for (int turn = 0; turn < threads; ++turn) {
      const int owner = (thread + turn) % threads;
      const int64_t end = first + count * (owner + 1) / threads;
      std::atomic<int64_t>& next = cursors[owner].next;
      while (next.load(std::memory_order_relaxed) < end) {
        const int64_t begin = next.fetch_add(piece, std::memory_order_relaxed);
        if (begin < end) body(begin, std::min(begin + piece, end));
      }
    }
  });
}

}  // namespace

ForeignThreads::ForeignThreads(const OpenMp& library) : outer_(std::exchange(foreign, &library)) {}
ForeignThreads::~ForeignThreads() { foreign = outer_; }

void set_parallel_for(ParallelFor parallel_for) {
  const bool given = parallel_for != nullptr;
  replacement = given ? std::make_shared<const ParallelFor>(std::move(parallel_for)) : nullptr;
  replaced = given;
}

int cpu::thread_count() {
  if (replaced) return many_threads;
  if (in_forked_child() || omp_in_parallel() != 0) return 1;
  return std::min(omp_get_max_threads(), omp_get_thread_limit());
}

int cpu::likely_thread_count() { return replaced ? std::max(processors, 2) : thread_count(); }

void cpu::parallel_for(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  if (const auto custom = replaced ? replacement.load() : nullptr) return (*custom)(count, body);
  const int threads = thread_count();
  if (threads == 1 || count == 1) return body(0, count);

  const int64_t piece = (count - 1) / (threads * pieces_per_share) + 1;
  int claimed = 1;
  ++busy;
  const auto leaving = llvm::make_scope_exit([&] { busy -= claimed; });
  for (int64_t done = 0; done < count; done += piece) {
    if (count - done > piece && claim_team(threads)) {
      claimed = threads;
      return run_on_team(threads, done, count - done, piece, body);
    }
    body(done, std::min(done + piece, count));
  }
}

void cpu::share(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto guarded = [&](int64_t begin, int64_t end) noexcept {
    try {
      body(begin, end);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  parallel_for(count, std::cref(guarded));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace frit
