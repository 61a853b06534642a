#pragma once

// One GPU: its primary context, its memory pool, its cuBLAS and its record of failed checks.

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>

#include "runtime/backend.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/faults.h"
#include "support/mutex.h"

struct cublasContext;

namespace frit::cuda {

/// Lives as long as the process. Any number of threads may use it at once.
class Gpu {
 public:
  /// Starts the device on first use. An Error if there is no such device.
  static Gpu& at(int index);
  /// Null if the device has not been started.
  static Gpu* started(int index);

  /// Makes the primary context current, and then restores the caller's. Meanwhile this thread may
  /// load code or start cuBLAS without spoiling a capture, as no replay has to repeat that.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    ~Current();

   private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  int index() const { return index_; }
  /// 90 for sm_90.
  int capability() const { return capability_; }

  /// The memory is freed in the order of `stream`, which must outlive it.
  std::shared_ptr<void> allocate(size_t bytes, Stream stream);
  void empty_pool();
  /// As Backend's. A capture keeps the values that the host has now.
  void upload(void* to, const void* from, size_t bytes, Stream stream);
  void multiply(const MatrixProduct& product, Stream stream);

  bool is_capturing(Stream stream) const;
  /// An Error, which leaves the capture valid, if the stream is being captured.
  void expect_no_capture(Stream stream) const;
  void wait(Stream stream);

  /// Calls `release` once the host has next waited for these streams, so that no destructor has to.
  void release_after(std::set<Stream> streams, std::function<void()> release);
  /// Waits for the stream if much is held for want of that.
  void limit_leftovers(Stream stream);

  CUdeviceptr fault_record(bool fatal) const { return faults_.record(fatal); }
  void raise_known_fault(Stream stream);

 private:
  explicit Gpu(int index);
  void free(void* data, Stream stream, bool in_graph);
  /// Waits for one stream, or for all, and releases what is then idle.
  void finish(std::optional<Stream> stream);

  struct Leftover {
    uint64_t number;
    std::set<Stream> streams;
    std::function<void()> release;
  };

  int index_;
  int capability_ = 0;
  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  Faults faults_;
  /// The handle holds the current stream, so its users take turns.
  Mutex blas_mutex_;
  cublasContext* blas_ = nullptr;
  Mutex leftovers_mutex_;
  std::list<Leftover> leftovers_;
  std::atomic<uint64_t> next_leftover_ = 0;
};

}  // namespace frit::cuda
