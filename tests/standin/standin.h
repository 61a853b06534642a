// What a test can ask the stand-in driver. Find these with dlsym on libcuda.so.1: the real driver
// has none of them. No call here runs pending work, so synchronise before reading counters.
#pragma once

// NOLINTBEGIN(modernize-use-using): this header is C.
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Global memory traffic in one direction. A request is one instruction of one warp.
typedef struct StandinTraffic {
  uint64_t requests;
  uint64_t bytes;              // Distinct bytes of each request, so a broadcast counts once.
  uint64_t sectors;            // Distinct 32-byte sectors of each request. No cache is modelled.
  uint64_t bytes_by_width[6];  // `bytes` by access width: 1, 2, 4, 8, 16 and 32 bytes.
} StandinTraffic;

typedef struct StandinCounters {
  StandinTraffic loads;   // Not counting tables and other variables of the module itself.
  StandinTraffic stores;  // Atomics count as stores.
  uint64_t atomics;       // Atomic operations of single threads.
  uint64_t shared_requests;
  uint64_t bank_conflicts;  // Passes over the banks beyond the fewest that the width needs.
  uint64_t local_bytes;     // Bytes loaded from and stored to PTX local memory.
  uint64_t instructions;    // PTX instructions, counted once for a warp.
  uint64_t blocks;
  uint64_t matrix_instructions;  // mma instructions, counted once for a warp. A wmma.mma is two.
} StandinCounters;

typedef struct StandinLaunch {
  char kernel[128];
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t shared_bytes;  // Static and dynamic.
  StandinCounters counters;
} StandinLaunch;

typedef struct StandinStats {
  // Since standin_reset().
  StandinCounters total;
  uint64_t launches;  // Kernels that have run to their end.
  uint64_t gemms;
  uint64_t faults;
  uint64_t host_waits;       // Calls that block the host, whether or not work was pending.
  uint64_t pageable_copies;  // Asynchronous copies of pageable memory, which a driver may block on.
  uint64_t allocations;
  uint64_t peak_bytes;
  // Now.
  uint64_t pending;  // Stream operations that nothing has waited for.
  uint64_t live_allocations;
  uint64_t live_bytes;
  uint64_t live_host_allocations;
  uint64_t live_modules;
  uint64_t live_streams;
  uint64_t live_events;
} StandinStats;

void standin_stats(StandinStats* stats);

// Clears the counters, the launch log and the last fault.
void standin_reset(void);

// The launch numbered `index` since the reset, or the latest for -1. Returns 0 if there is no such
// launch among the latest 4,096.
int standin_launch(int64_t index, StandinLaunch* launch);

// Kernel traffic, since the reset, of the live allocation holding `address`. Returns 0 if none
// does.
int standin_buffer_traffic(uint64_t address, StandinTraffic* loads, StandinTraffic* stores);

// The text of the last fault, or "". It lasts until this thread asks again.
const char* standin_last_fault(void);

// Sets the memory of each device. 0 restores the default of 80 GiB.
void standin_set_memory_limit(uint64_t bytes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-use-using)
