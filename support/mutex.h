#pragma once

// Locks that a forked child never finds taken. A child has only the thread that forked, so whatever
// another thread held would stay locked, and half changed, for ever. Here `fork` waits instead.

#include <mutex>

namespace frit {

/// While one lives, a `fork` in any other thread waits. They nest. Compiling holds one throughout,
/// for the locks within LLVM and those that guard static variables. A thread that has one must not
/// wait for a thread that has none, which may itself be waiting for the fork.
class DelayFork {
 public:
  DelayFork() { enter(); }
  ~DelayFork() { leave(); }
  DelayFork(const DelayFork&) = delete;
  DelayFork& operator=(const DelayFork&) = delete;

 private:
  friend class Mutex;
  static void enter();
  static void leave();
};

/// A mutex whose holder delays forks.
class Mutex {
 public:
  void lock() {
    DelayFork::enter();
    mutex_.lock();
  }
  bool try_lock() {
    DelayFork::enter();
    if (mutex_.try_lock()) return true;
    DelayFork::leave();
    return false;
  }
  void unlock() {
    mutex_.unlock();
    DelayFork::leave();
  }

 private:
  std::mutex mutex_;
};

}  // namespace frit
