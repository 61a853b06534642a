#pragma once

// How a kernel's loops fall on threads.
//
// A thread handles a *vector* of neighbouring elements along the last axis. A *step* is one such
// vector at one place along the reduced axes, and a *team* of threads shares the steps of a row. If
// the last axis is kept, a row here is a vector of the kernel's rows, which are called columns.
// A kernel with no reduced axis takes its last axis for one.

#include "fusion/kernel/kernel.h"

namespace frit::cuda {

/// What a variant assumes about its buffers.
enum class Memory : uint8_t {
  aligned,  ///< Dense, with 32-bit indices, and every vector whole and aligned.
  ragged,   ///< Dense, with 32-bit indices.
  general,  ///< Nothing. It takes one element at a time.
};

struct Nest {
  /// `laid_out` comes from lay_out, with the layout that `memory` needs.
  Nest(const Kernel& laid_out, Memory memory);
  /// A rewritten kernel with the rows, steps and vectors of `like`, so that one grid serves both.
  Nest(const Kernel& rewritten, const Nest& like);

  Kernel kernel;
  Memory memory;
  Schedule order;
  /// The elements in a vector, and the bytes in one of the access that moves the most.
  int width = 1;
  int vector_bytes = 4;
  /// In a ragged row, the access to whose alignment the vectors are shifted.
  int lead = none;

  const Axis& last() const { return kernel.axes.back(); }
  AxisSet last_axis() const { return AxisSet{1} << (kernel.axes.size() - 1); }
  bool has_columns() const { return !last().reduced; }
  bool has_totals() const { return kernel.has(Opcode::total); }
  /// Whether the threads of a team exchange values, for a reduction or a scan.
  bool cooperates() const;
  /// Whether some of a vector's elements may lie outside the row.
  bool has_partial_vectors() const { return memory == Memory::ragged && width > 1; }
  /// The most threads of a team that stand side by side along the columns: a cache line of them.
  int most_across() const;

  /// Whether an access moves whole vectors.
  bool is_contiguous(const Instruction& in) const;

  /// How many values each axis takes, with the last counted in vectors.
  Dim count(size_t axis) const;
  Dim rows() const { return count_among(kernel.kept_axes()); }
  Dim steps() const { return count_among(kernel.reduced_axes()); }

 private:
  Dim count_among(AxisSet axes) const;
  void choose_width();
  void choose_lead();
};

}  // namespace frit::cuda
