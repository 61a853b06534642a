#pragma once

#include <cstdint>
#include <functional>

namespace frit::cpu {

/// Runs `body` over ranges that cover [0, count): as `set_parallel_for` says, or else on OpenMP,
/// which may be that of `ForeignThreads`. The caller works alone in a forked child, and while other
/// callers keep the machine busy. `body` must not throw.
void parallel_for(int64_t count, const std::function<void(int64_t, int64_t)>& body);

/// The same for a body that may throw. One of its exceptions is thrown once all ranges are done.
void share(int64_t count, const std::function<void(int64_t, int64_t)>& body);

/// How many threads `parallel_for` may use; many, if it was replaced. No result may depend on it.
int thread_count();

/// How many it is likely to use, for work that grows with the number of its pieces.
int likely_thread_count();

}  // namespace frit::cpu
