#pragma once

// Host memory. Fresh pages cost more to fault in than a kernel takes to fill them, so large blocks
// are huge-page mappings that are kept for reuse. Small ones come from malloc.

#include <chrono>
#include <cstddef>
#include <list>
#include <map>
#include <memory>

#include "support/mutex.h"

namespace frit::cpu {

/// 64-byte aligned. Running out is an Error.
std::shared_ptr<void> allocate(size_t bytes);

/// Keeps large blocks. Whenever it maps a new one, the idle ones are cut down to the most that has
/// been in use at once, so it never holds more than twice that. It must outlive its blocks.
class Pool {
 public:
  using Clock = std::chrono::steady_clock;

  /// The one behind `allocate`.
  static Pool& shared();

  /// A block that has been idle for `patience` is unmapped by a later `take`.
  explicit Pool(Clock::duration patience) : patience_(patience) {}
  ~Pool() { release_idle_blocks(); }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  /// Null if the system has no more.
  std::shared_ptr<void> take(size_t bytes);
  void release_idle_blocks();

 private:
  struct Block {
    void* data;
    size_t bytes;
    Clock::time_point idle_since;
  };
  using Blocks = std::list<Block>;

  /// Each puts a block at the front of `used_`, or gives false.
  bool reuse(size_t bytes);
  bool map(size_t bytes);
  void give_back(Blocks::iterator block);
  /// Unmaps the blocks that have been idle longest, until `allowed` bytes are left, and none that
  /// was idle at the time `expired`.
  void trim(size_t allowed, Clock::time_point expired = Clock::time_point::min());

  Clock::duration patience_;
  Mutex mutex_;
  // A block moves between these by splicing, since giving one back must not need memory.
  Blocks used_;
  std::map<size_t, Blocks> idle_;  ///< By size, oldest first.
  size_t used_bytes_ = 0;
  size_t idle_bytes_ = 0;
  size_t peak_bytes_ = 0;
  Clock::time_point next_expiry_;
};

}  // namespace frit::cpu
