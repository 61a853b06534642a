#pragma once

// Lets the caller of a long call look up from it, and end it. Python runs its signal handlers here.
//
// The caller may do anything meanwhile, even call frit or fork, so it is asked only where its
// thread holds no lock. A compile holds several throughout, and therefore moves to a thread of its
// own.

#include <functional>

namespace frit {

/// While one lives, the calls that its thread makes ask it often whether to go on. They nest.
class Watcher {
 public:
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

  /// Asks this thread's innermost watcher, if it has one. The thread holds no lock.
  static void ask();

  /// Does `work`, which may hold locks, and keeps asking meanwhile. If the watcher throws, the work
  /// ends at its next `stop_if_abandoned`, and then the watcher's exception goes on.
  static void ask_during(const std::function<void()>& work);

 protected:
  Watcher();
  ~Watcher();

 private:
  /// Throws to end the call. It runs before every kernel, so it must usually cost nanoseconds.
  virtual void look() = 0;

  Watcher* outer_;
};

/// Every long loop of the compiler passes through this. What it throws is no `std::exception`.
void stop_if_abandoned();

}  // namespace frit
