#pragma once

// Runs a tile kernel: each thread takes one block at a time through all the stages.

#include <variant>

#include "fusion/group/group.h"
#include "runtime/backend.h"
#include "runtime/cpu/product/grid.h"

namespace frit::cpu {

struct Blocks {
  struct Operand {
    DType dtype;
    /// The first matrix and the steps along the batch's axes, unless it is in a room.
    Matrix matrix{};
    Tensor::Sizes steps{};
    int room = none;
  };
  struct Dot {
    std::array<int64_t, 3> sizes;  ///< m, n and k.
    std::array<Along, 3> along;
    Tensor::Sizes batch;
    Operand a, b, c;  ///< `c` is dense.
  };
  struct Body {
    KernelVariants* code;
    std::shared_ptr<const Kernel> kernel;
    Tensor::Sizes sizes;  ///< Those after the block's own.
    std::vector<BufferArgument> buffers{};
    std::vector<int> rooms{};  ///< By buffer.
    bool dense = true;
    /// If set, it says here for each row of the domain whether columns could be skipped.
    const bool* within = nullptr;
  };
  using Stage = std::variant<Dot, Body>;
  /// As in `step::Tile::Mask`, with what the probe found.
  struct Mask {
    const int64_t* ranges;
    Tensor::Sizes extents, steps;
    int64_t row_step;
  };

  Grid grid;
  std::span<const DType> rooms;
  std::vector<Stage> stages{};
  std::optional<Mask> mask{};
};

/// Gives the most bytes of scratch memory that it held.
int64_t run_blocks(Blocks& blocks);

}  // namespace frit::cpu
