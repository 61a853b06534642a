#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace frit {

/// Calls `job` with each number below `count`, which is positive. The threads are not OpenMP's,
/// which ends the process if it cannot start one.
void side_by_side(size_t count, size_t threads, const auto& job) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t at = next++; at < count; at = next++) job(at);
  };
  std::vector<std::future<void>> helpers(std::min(threads, count) - 1);
  for (std::future<void>& helper : helpers)
    helper = std::async(std::launch::async | std::launch::deferred, work);
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace frit
