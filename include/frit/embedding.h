#pragma once

// For a host that runs frit inside itself, such as a framework or an interpreter.

#include <functional>
#include <memory>
#include <vector>

#include "frit/tensor.h"

namespace frit {

#pragma GCC visibility push(default)

/// While one lives, the memory that this thread asks of `device` comes from `allocate`, so that two
/// pools do not compete for one device. It must be aligned to 64 bytes, and safe to use and to drop
/// in the order of the call's stream.
class ForeignMemory {
 public:
  /// `count` is at least 1.
  using Allocate = std::function<std::shared_ptr<void>(DType dtype, int64_t count)>;

  ForeignMemory(Device device, Allocate allocate);
  ~ForeignMemory();
  ForeignMemory(const ForeignMemory&) = delete;
  ForeignMemory& operator=(const ForeignMemory&) = delete;

  /// Null if this thread has none for the device.
  static std::shared_ptr<void> allocate(Device device, DType dtype, size_t bytes);

 private:
  Device device_;
  Allocate allocate_;
  const ForeignMemory* outer_;
};

/// While one lives, the kernels that this thread launches run on the threads of the host's own
/// OpenMP library, such as Intel's. Idle threads spin, so two pools in turn slow each other many
/// times over. frit's own OpenMP still says how many threads to use.
class ForeignThreads {
 public:
  /// That library's `GOMP_parallel` and `omp_get_thread_num`.
  struct OpenMp {
    void (*parallel)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
    int (*thread_number)();
  };

  /// `library` must outlive it.
  explicit ForeignThreads(const OpenMp& library);
  ~ForeignThreads();
  ForeignThreads(const ForeignThreads&) = delete;
  ForeignThreads& operator=(const ForeignThreads&) = delete;

 private:
  const OpenMp* outer_;
};

/// Lets the caller of a long call look up from it, and end it. While one lives, the calls that its
/// thread makes ask it often whether to go on. They nest. It may do anything meanwhile, even call
/// frit or fork, since it is asked only where its thread holds no lock.
class Watcher {
 public:
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

  /// Asks this thread's innermost watcher, if it has one. The thread holds no lock.
  static void ask();

  /// Does `work` on another thread, and keeps asking. That suits a compile, which holds locks
  /// throughout. If the watcher throws, any compile in `work` ends, and then the exception goes on.
  static void ask_during(const std::function<void()>& work);

 protected:
  Watcher();
  ~Watcher();

 private:
  /// Throws to end the call. It runs before every kernel, so it must usually cost nanoseconds.
  virtual void look() = 0;

  Watcher* outer_;
};

namespace cuda {
/// The major versions of the CUDA toolkit that frit and the driver can both run, best first. A host
/// with its own NVRTC and cuBLAS loads one of these before it compiles. It starts no GPU.
std::vector<int> toolkit_versions();
}  // namespace cuda

#pragma GCC visibility pop

}  // namespace frit
