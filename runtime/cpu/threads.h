#pragma once

#include <cstdint>
#include <functional>

namespace frit::cpu {

/// Runs `body` over ranges that cover [0, count): as `set_parallel_for` says, or else on OpenMP, or
/// serially in a forked child, whose OpenMP threads are gone. `body` must not throw.
void parallel_for(int64_t count, const std::function<void(int64_t, int64_t)>& body);

/// How many threads `parallel_for` may use; many, if it was replaced. No result may depend on it.
int thread_count();

/// Whether OpenMP must not be used, since this process is a forked child.
bool in_forked_child();

}  // namespace frit::cpu
