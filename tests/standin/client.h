#pragma once

// For programs that use frit: chooses the driver that it will load, and reaches the counters.

#include "tests/standin/machine_controls.h"
#include "tests/standin/standin.h"

namespace standin {

/// Unless this machine has a GPU, makes the stand-in the driver of this process and its children.
/// FRIT_TEST_EMULATE=1 does so even beside a GPU. Call it before anything uses CUDA.
void stand_in_for_missing_gpu();

/// The calls of standin.h and machine_controls.h.
struct Probe {
  decltype(&standin_stats) stats;
  decltype(&standin_reset) reset;
  decltype(&standin_launch) launch;
  decltype(&standin_buffer_traffic) buffer_traffic;
  decltype(&standin_set_memory_limit) set_memory_limit;
  decltype(&standin_count_lines) count_lines;
  decltype(&standin_line_runs) line_runs;
  decltype(&standin_reverse_order) reverse_order;

  StandinStats now() const {
    StandinStats result;
    stats(&result);
    return result;
  }
};

/// Null if the driver is a real one.
const Probe* probe();

}  // namespace standin
