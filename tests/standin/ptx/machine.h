// Runs a launch: block after block, and in a block each warp in turn up to the next barrier.
#pragma once

#include <bit>
#include <cstddef>
#include <span>

#include "tests/standin/memory.h"
#include "tests/standin/ptx/kernel.h"

namespace standin {

struct Launch {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t dynamic_shared_bytes;
  std::vector<std::byte> params;
  int device;
};

// Throws a Fault that names the kernel, the thread and the line. One launch may run at a time.
StandinCounters execute(const Kernel& kernel, const Launch& launch, Memory& memory);

// The cp.async writes that one thread has not waited for, oldest first.
struct CopyQueue {
  struct Copy {
    Extent destination;  // In the block's shared memory.
    uint32_t group;
  };

  std::vector<Copy> copies;
  uint32_t open_group = 0;
};

// What the threads of the running block share.
struct Block {
  const Kernel& kernel;
  const Launch& launch;
  Memory& memory;
  std::vector<Extent> regions;
  std::vector<std::byte> shared;
  Shadow shared_shadow;
  std::vector<std::byte> frames;
  std::vector<uint8_t> frames_written;
  Clock clock;
  StandinCounters counters{};
  std::vector<CopyQueue> copy_queues;  // One for each thread, once the block has used any.
};

struct Warp {
  template <class T>
  T* lanes(uint32_t offset) const {
    return reinterpret_cast<T*>(registers + offset);
  }

  // The lanes in which a predicate is true.
  Mask ballot(uint32_t offset) const {
    Mask mask = 0;
    for (int i = 0; i < warp_size; ++i) mask |= lanes<Mask>(offset)[i] & Mask{1} << i;
    return mask;
  }

  std::byte* registers;
  Block* block;
  unsigned first_thread;
  Mask present;  // The last warp of a block may lack some lanes.
  int lane = 0;  // The lane to blame for a fault.
};

template <class F>
void for_each_lane(Mask mask, F&& visit) {
  for (; mask; mask &= mask - 1) visit(std::countr_zero(mask));
}

// Checks and counts a memory step, whose last operand is the address, and finds each lane's bytes.
using Places = std::array<std::byte*, warp_size>;
void locate(Warp& warp, const Step& step, Mask mask, Places& places);

// The same for the global source of a cp.async, which is aligned to `width` but of which each lane
// reads only its first `lengths` bytes, at least one.
void locate_source(Warp& warp, uint8_t width, Mask mask, const uint64_t* addresses,
                   const uint32_t* lengths, Places& places);

}  // namespace standin
