#pragma once

// One variant of a kernel as CUDA source, and how to call it.

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <vector>

#include "codegen/cuda/nest.h"
#include "codegen/cuda/tuning.h"
#include "codegen/size_list.h"

namespace frit::cuda {

/// How an emitter lays a kernel on threads.
struct Strategy {
  enum class Kind : uint8_t {
    pointwise,  ///< No thread needs another's values. A long row is cut into chunks.
    resident,   ///< A team keeps its whole row in registers for all passes.
    streamed,   ///< A team loops over its row, or over a chunk of a split row, in each pass.
    transpose,  ///< Pointwise, in 32 x 32 tiles through shared memory.
    sweep,      ///< On tensor cores. See tiles/tiling.h.
  };
  Kind kind;
  Memory memory;
  /// The steps that a thread has in hand at once. Of a sweep: the depth that it pads to, or 0.
  int vectors;
  /// The largest block that it may be launched with.
  int most_threads;

  /// "resident4_aligned", "streamed_ragged", "general".
  std::string name() const;
};

/// An `Index` is 64 bits wide in the general variant and 32 in the others.
struct Argument {
  enum class Kind : uint8_t {
    buffer,    ///< The address of buffer `number`.
    scalar,    ///< The one element of buffer `number`, if its address is null.
    size,      ///< `size`, as an Index.
    divisor,   ///< `size`, as a Divisor.
    chunks,    ///< The blocks along a row in this launch, as a Divisor.
    blocks,    ///< The blocks of work in this launch, as an Index. The grid may be smaller.
    span,      ///< The steps in a chunk, as an Index.
    splits,    ///< The chunks in a split row, as an Index.
    phase,     ///< Which launch of a split row this is, or -1 if it is not split, as an Index.
    partials,  ///< The address of `number` bytes for each chunk of each split row.
    fault,     ///< The address of the device's fault record.
    kernel,    ///< 64 bits that a failed check writes to that record.
  };
  Kind kind;
  int number = 0;
  Dim size = 0;
};

inline std::vector<Dim> sizes_of(const std::vector<Argument>& arguments) {
  std::vector<Dim> sizes(arguments.size());
  std::ranges::transform(arguments, sizes.begin(), &Argument::size);
  return sizes;
}

/// The blocks of one launch.
struct Grid {
  std::array<int, 3> block;
  /// There are `chunks` blocks for each group of rows, and each takes `span` steps of them.
  int64_t groups = 1;
  int64_t chunks = 1;
  int64_t span = 0;
  /// If the chunks of a row must merge their results: how many rows there are.
  int64_t split_rows = 0;
};

/// Gives the grid of a launch that has work.
using Grids = std::function<Grid(const Arguments&)>;

struct Source {
  std::string function;
  std::string text;
  std::vector<Argument> arguments;
  /// The `size` of each argument.
  SizeList sizes;
  /// Whether an Index has 64 bits.
  bool wide;
  int most_threads;
  Grids grid{};
  /// A split row takes this many launches, of which the last may need only one block for each row.
  int phases = 1;
  bool ends_unsplit = false;
  /// The dynamic shared memory of a block.
  int shared_bytes = 0;
};

// These serve all strategies but `transpose`. A block is (across, members, teams), in whole warps.
Source emit_teams(const Nest& nest, const Strategy& strategy);
Grids grids_for(const Nest& nest, const Strategy& strategy, const Tuning& tuning);

}  // namespace frit::cuda
