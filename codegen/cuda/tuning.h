#pragma once

// The launch parameters that only a measurement can settle. docs/cuda.md describes them for users.

#include <limits>

namespace frit::cuda {

/// Grids are sized for a GPU with this many multiprocessors, whatever the device, so that the order
/// of a sum does not depend on the model.
constexpr int multiprocessors = 132;
constexpr int warp = 32;

struct Tuning {
  /// The block that small teams fill, and the largest team of a row that is not resident.
  int threads = 256;
  /// The steps that a thread has in hand, where registers allow. With 0, a row's length decides.
  int vectors = 0;
  /// The most elements of a row that may stay in registers.
  int resident = std::numeric_limits<int>::max();
  /// A streamed kernel with fewer blocks than this splits its rows, to make twice as many.
  int split = 4 * multiprocessors;

  /// The defaults, but for what FRIT_CUDA_LAUNCH sets, as in "threads=512,vectors=2". Anything
  /// else in it is an Error.
  static Tuning from_environment();
};

}  // namespace frit::cuda
