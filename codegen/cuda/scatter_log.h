#pragma once

// Scatters that give the same bits in every run. The kernel writes each value and its place to a
// *log*, the places are sorted, and one thread *replays* all the writes to an element in order.

#include "codegen/cuda/source.h"

namespace frit::cuda {

/// Whether a store's result depends on the order in which threads reach it.
bool depends_on_order(const Instruction& in);

/// An *entry* is a run of values that go to neighbouring elements, such as a row of an embedding.
/// Two entries go to the same elements or have none in common.
struct ScatterLog {
  int buffer;
  std::optional<Combiner> combiner;
  Dim entries, width;
};

struct LoggingKernel {
  /// It has two more buffers for each log: the entries' dense offsets as i64, with -1 for those
  /// that are skipped, and their values.
  Kernel kernel;
  std::vector<ScatterLog> logs;
};

/// Sends every store that `depends_on_order` to a log.
LoggingKernel log_scatters(const Kernel& kernel);

// The kernels below take their buffers, and their sizes as those of a launch.

constexpr int sort_threads = 1024;

/// Steps of a bitonic sort, with a thread for each pair of offsets. The sizes are the entries, the
/// bits that number them, the length of the runs being made, and the gap within a pair. A gap of up
/// to `sort_threads` also takes all the later steps that stay within a block. The first step, for
/// runs of 2, puts each entry's number below its offset.
Source emit_sort();

/// Takes the sorted offsets, the values and the target, with a thread for each value. The sizes are
/// the entries, their bits, their width, whether the target has strides, and then the extent and
/// the stride of each of its axes.
Source emit_replay(const Parameter& target, std::optional<Combiner> combiner);

}  // namespace frit::cuda
