#include "support/interruption.h"

#include <atomic>
#include <chrono>
#include <future>
#include <utility>

#include "frit/embedding.h"

namespace frit {
namespace {

constexpr std::chrono::milliseconds between_looks{10};

struct Abandoned {};

thread_local Watcher* innermost = nullptr;
thread_local const std::atomic<bool>* abandonment = nullptr;

}  // namespace

Watcher::Watcher() : outer_(std::exchange(innermost, this)) {}
Watcher::~Watcher() { innermost = outer_; }

void Watcher::ask() {
  if (innermost != nullptr) innermost->look();
}

void Watcher::ask_during(const std::function<void()>& work) {
  if (innermost == nullptr) return work();
  std::atomic<bool> abandoned = false;
  // If no thread can be started, `get` does the work. The future's destructor waits for it.
  std::future<void> done = std::async(std::launch::async | std::launch::deferred, [&] {
    struct Restore {
      const std::atomic<bool>* outer;
      ~Restore() { abandonment = outer; }
    } const restore{std::exchange(abandonment, &abandoned)};
    work();
  });
  try {
    while (done.wait_for(between_looks) == std::future_status::timeout) ask();
  } catch (...) {
    abandoned = true;
    throw;
  }
  done.get();
}

void stop_if_abandoned() {
  if (abandonment != nullptr && abandonment->load(std::memory_order_relaxed)) throw Abandoned();
}

}  // namespace frit
