#pragma once

// One variant of a kernel as CUDA source, and how to call it.

#include <string>
#include <vector>

#include "codegen/cuda/nest.h"

namespace frit::cuda {

struct Variant {
  enum class Schedule : uint8_t {
    pointwise,  ///< No thread needs another's values. A long row is cut into chunks.
    resident,   ///< A team keeps its whole row in registers for all passes.
    streamed,   ///< A team loops over its row, or over a chunk of a split row, in each pass.
    transpose,  ///< Pointwise, in 32 x 32 tiles through shared memory.
  };
  Schedule schedule;
  Memory memory;
  /// The steps that a thread has in hand at once.
  int vectors;
  /// The largest block that it may be launched with.
  int most_threads;

  /// "resident4_aligned", "streamed_ragged", "general".
  std::string name() const;
  friend bool operator==(const Variant&, const Variant&) = default;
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

struct Source {
  std::string function;
  std::string text;
  std::vector<Argument> arguments;
  /// A split row takes this many launches, of which the last may need only one block for each row.
  int phases = 1;
  bool ends_unsplit = false;
};

/// For all schedules but `transpose`. A block is (across, members, teams), in whole warps.
Source emit_teams(const Nest& nest, const Variant& variant);

}  // namespace frit::cuda
