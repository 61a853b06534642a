#pragma once

// What the executor needs from a device. Everything here may be called from many threads at once.

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "codegen/arguments.h"
#include "frit/tensor.h"
#include "fusion/kernel/kernel.h"

namespace frit {

struct Launch {
  /// The kernel as this step knows it. Kernels with one fingerprint share code, but not messages.
  const std::shared_ptr<const Kernel>& kernel;
  /// As in Arguments.
  std::span<const int64_t> sizes;
  std::span<const BufferArgument> buffers;
  bool dense;
  Stream stream;
  /// If set, receives the name of the variant that ran.
  std::string* variant;
  /// As in RunOptions.
  bool deterministic = false;
  bool fatal_faults = false;
  /// Called first if the variant is not compiled yet, so that others can be compiled beside it.
  std::function<void()> before_compiling{};
  bool is_block = false;

  Arguments arguments() const { return {sizes, buffers, dense, is_block}; }
};

/// File contents by file name.
using Files = std::map<std::string, std::string>;

/// A kernel's variants, each compiled when a launch first needs it.
class KernelVariants {
 public:
  virtual ~KernelVariants() = default;

  /// The number of the variant that a launch would take, or `none` if it would have nothing to do.
  /// Only the alignment of the buffers' addresses matters.
  virtual int find(const Arguments& arguments) = 0;
  virtual bool is_ready(int variant) const = 0;
  /// Makes a variant ready, unless it is. Threads can compile different ones side by side.
  virtual void compile(int variant, Stream stream) = 0;
  /// Does both, and runs the variant. Any extent may be 0. A failed check is an Error, now or, on
  /// an asynchronous device, later.
  virtual void launch(const Launch& launch) = 0;
  /// Each variant's condition and code.
  virtual Files dump() = 0;
};

/// One matrix of a batch, in elements. One of its two strides is 1, and the other is at least 1 and
/// at least the extent that goes with the first.
struct Matrix {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
  int64_t batch_stride;  ///< May be anything for an operand.
  /// If set, element [i, j] lies at the sum of these two, and the strides are those of a copy. Only
  /// the CPU is given such an operand.
  const int64_t* row_offsets = nullptr;
  const int64_t* column_offsets = nullptr;

  bool is_gathered() const { return row_offsets != nullptr; }
};

/// `c = a * b`, for `batch` matrices of [m, k] and [k, n]. All four are positive. `c` has a column
/// stride of 1. Half types accumulate in f32.
struct MatrixProduct {
  DType dtype;
  int64_t batch, m, n, k;
  Matrix a, b, c;
  bool accumulates = false;  ///< Makes it `c += a * b`. Never set if `c` has a half type.
  DType result = dtype;      ///< That of `c`, which may be f32 for a half type.
  /// As in RunOptions.
  bool deterministic = false;
  bool allow_tf32 = false;
};

/// For each dense row of `keys`, the first `count` positions in sorted order, as `Order` defines
/// it. All three sizes are positive.
struct Sorting {
  DType dtype;
  int64_t rows, length, count;
  bool descending;
  void* keys;
  int64_t* positions;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // These work without the device, given an `arch`.

  /// Fails with one clear sentence if `arch` is unknown, or if it is empty and there is no device.
  virtual void check_target(const std::string& arch) = 0;
  /// Into how many parts a kernel's column accumulators divide its rows.
  virtual Dim parts(Dim rows, Dim columns) const = 0;
  /// Cheap: compiles nothing yet. Each variant compiled later adds 1 to `compiles`.
  virtual std::unique_ptr<KernelVariants> prepare(const std::shared_ptr<const Kernel>& kernel,
                                                  const std::string& arch,
                                                  std::atomic<int64_t>& compiles) = 0;

  /// At least 64-byte aligned. The memory may be dropped while work on `stream` still uses it.
  /// Running out is an Error, after which everything still works.
  virtual std::shared_ptr<void> allocate(size_t bytes, Stream stream) = 0;
  virtual void empty_pool() = 0;

  /// The host's side may be reused at once.
  virtual void upload(void* to, const void* from, size_t bytes, Stream stream) = 0;
  /// Waits, and raises any fault.
  virtual void download(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual void zero(void* data, size_t bytes, Stream stream) = 0;
  virtual void multiply(const MatrixProduct& product, Stream stream) = 0;
  virtual void sort(const Sorting& sorting, Stream stream) = 0;

  /// Whether the stream's work goes into a CUDA graph. Waiting for it is then an Error.
  virtual bool is_capturing(Stream /*stream*/) { return false; }
  /// Waits, and raises any fault.
  virtual void synchronize(Stream stream) = 0;
  /// Raises a fault that earlier work is already known to have met. Each call of a program begins
  /// with this.
  virtual void raise_known_fault(Stream stream) = 0;
};

/// Lives as long as the process. Getting one does not touch the device.
Backend& backend_for(Device device);

namespace cpu {
Backend& backend();
}
namespace cuda {
Backend& backend(int index);
}

}  // namespace frit
