// A kernel decoded for execution. Device functions are inlined, and each PTX instruction becomes a
// few simple steps, each of which works on all 32 lanes of a warp.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace standin {

struct Step;
struct Warp;

constexpr int warp_size = 32;
using Mask = uint32_t;  // One bit for each lane.
constexpr Mask all_lanes = ~Mask{0};

using Handler = void (*)(Warp&, const Step&, Mask);

// `call` holds the arguments of device functions. It lies in the thread's local memory.
enum class Space : uint8_t { generic, global, shared, local, param, call };

// Where a state space appears among generic addresses.
constexpr int window_shift = 56;
constexpr uint64_t window(Space space) {
  return space <= Space::global ? 0 : static_cast<uint64_t>(space) << window_shift;
}

// Shared variable i starts at (i + 1) << region_shift, so an overrun never lands in a neighbour.
constexpr int region_shift = 20;

enum class Flow : uint8_t {
  compute,  // Touches only registers, each lane its own.
  effect,
  branch,
  exit,
  warp_sync,  // Waits for the lanes that its last operand names.
  barrier,    // Waits for the block, and counts the threads whose predicate is true.
};

// A register has 4 or 8 bytes a lane. A narrower value leaves the high bits undefined, and a
// predicate is all ones or all zeros. The first registers are these, with 4 bytes a lane.
enum Special : uint32_t {
  no_register,
  tid,
  ntid = tid + 3,
  ctaid = ntid + 3,
  nctaid = ctaid + 3,
  laneid = nctaid + 3,
  warpid,
  dynamic_smem_size,
  carry,
  special_count
};

struct Access {
  Space space = Space::generic;
  uint8_t width = 0;  // Bytes for each lane.
  bool reads = false;
  bool writes = false;
  bool strong = false;  // Atomic or volatile.
  bool non_coherent = false;
  bool collective = false;    // The whole warp reads what each lane names.
  bool asynchronous = false;  // A write that lasts until its thread waits for it.
};

struct Step {
  Handler run = nullptr;
  Flow flow = Flow::compute;
  bool counted = false;  // The first step of its instruction.
  bool guard_negated = false;
  uint8_t results = 0;
  uint8_t operands = 0;  // Results included.
  Access access;
  uint32_t guard = no_register;
  uint32_t rank = 0;  // Of divergent lanes, those at the lowest rank run first.
  // Results, then sources: register numbers while building, then offsets in the register file.
  std::array<uint32_t, 14> operand{};
  uint32_t line = 0;
  int64_t immediate = 0;  // An address offset, a branch target or a rounding mode.
  union {
    Handler rounded = nullptr;
    uint64_t (*combine)(uint64_t old, uint64_t b, uint64_t c);
  };
};

struct Extent {
  uint32_t offset = 0;
  uint32_t size = 0;
};

struct Constant {
  uint32_t reg;
  uint32_t bytes;
  uint64_t bits;
};

struct Kernel {
  std::string name;
  std::vector<Step> steps;
  std::vector<Constant> constants;
  uint32_t register_bytes = 0;  // For a warp.
  std::vector<Extent> params;
  uint32_t param_bytes = 0;
  std::vector<Extent> shared{1};  // The first is the dynamic one, whose size the launch gives.
  uint32_t static_shared_bytes = 0;
  uint32_t frame_bytes = 0;  // Local variables and call arguments of a thread.
  uint32_t local_bytes = 0;
  uint32_t max_threads = 1024;
  std::array<uint32_t, 3> required_block{};
  int target = 0;
};

}  // namespace standin
