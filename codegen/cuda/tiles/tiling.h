#pragma once

// How a sweep falls on a block's warps, registers and shared memory.
//
// Each warp holds one or two bands of 16 rows, whatever the held axis stands for. In each *step* of
// a pass it takes `swept` places of the other axis, while the next step's lines are being fetched.

#include "fusion/kernel/sweep.h"

namespace frit::cuda {

constexpr AxisSet held_axis = 2;

struct Tiling {
  /// A depth that is not constant is padded to `most_depth`.
  Tiling(const Kernel& sweep, int most_depth);

  struct Pass {
    /// Its reductions and stores, and all that they need at each point.
    std::vector<int> goals, code;
    /// The parameters whose lines it sweeps over.
    std::vector<int> matrices{};
  };

  const Kernel& kernel;
  const std::vector<int> lines = lines_in(kernel);
  int most_depth;
  /// That of the products' operands.
  DType dtype = f32;
  std::vector<int> held_matrices;
  std::vector<Pass> passes;
  int warps = 0, bands = 0, swept = 0;

  int threads() const { return 32 * warps; }
  int held() const { return 16 * bands * warps; }
  /// How many held rows, and how many swept places, each thread has a part in.
  int own_rows() const { return 2 * bands; }
  int own_places() const { return swept / 4; }

  bool is_line(int at) const { return lines[at] != none; }
  bool is_dot(int at) const;
  /// The padded length of a matrix's lines.
  int depth(int matrix) const;
  /// Those of one step, or of the held lines.
  int bytes(std::span<const int> matrices, int count) const;
  int shared_bytes() const;

 private:
  void add_passes(const std::vector<int>& goals);
  int sum_registers(const std::vector<int>& goals) const;
  bool fits_registers() const;
  void choose_sizes();
};

}  // namespace frit::cuda
